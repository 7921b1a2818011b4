"""Stored JSON is read by name, and its format's version is checked."""

from dataclasses import dataclass

import pytest

from fairseq_mmi_nat.common.records import check_format, from_record
from fairseq_mmi_nat.errors import UserError


@dataclass
class Inner:
    rate: float


@dataclass
class Outer:
    sizes: dict[str, Inner]
    name: str | None = "old"


def test_a_field_may_be_added_or_dropped():
    stored = {"sizes": {"tiny": {"rate": 1, "dropped": True}}}
    assert from_record(Outer, stored, "file") == Outer({"tiny": Inner(1)}, "old")


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        ({}, "sizes"),
        ({"sizes": []}, "sizes"),
        ({"sizes": {"tiny": {"rate": "1"}}}, "rate"),
        ({"sizes": {}, "name": 3}, "name"),
    ],
)
def test_damage_is_named(stored, key):
    with pytest.raises(UserError, match=f"file is damaged, having no valid '{key}'"):
        from_record(Outer, stored, "file")


@pytest.mark.parametrize(("version", "cause"), [(3, "upgrade"), (0, "damaged"), ("2", "damaged")])
def test_only_known_formats_are_read(version, cause):
    for known in (1, 2):
        check_format("file", known, 2)
    with pytest.raises(UserError, match=cause):
        check_format("file", version, 2)
