"""The key, which alone knows whose reply each row of the sheets is."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.common.records import check_format, from_record
from fairseq_mmi_nat.errors import UserError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Origin:
    line: int
    """In the test set, from 1."""
    systems: list[str]
    """All that gave this reply: equal replies are rated once."""


@dataclass(frozen=True)
class Key:
    systems: list[str]
    rows: dict[str, Origin]
    """By the id that the row has in its sheet."""

    def save(self, path: Path) -> None:
        with write_text(path) as stream:
            json.dump({"format_version": FORMAT_VERSION, **asdict(self)}, stream)

    @classmethod
    def load(cls, path: Path) -> "Key":
        try:
            stored = json.loads(path.read_bytes())
            check_format(path, stored["format_version"], FORMAT_VERSION)
            return from_record(cls, stored, path)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is not a key: give the file that `ratings write --key` wrote"
            ) from error
