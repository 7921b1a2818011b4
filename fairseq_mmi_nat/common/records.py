"""Stored formats: the check of a format's version, and the small JSON files of a run."""

import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.errors import UserError

Stored = TypeVar("Stored")


def check_format(name: object, version: object, newest: int) -> None:
    """Refuse the file called `name` unless its format's version is from 1 to `newest`."""
    if not isinstance(version, int) or version < 1:
        raise _damaged(name, "format")
    if version > newest:
        raise UserError(
            f"{name} has format version {version}, which a newer release wrote: "
            "upgrade fairseq_mmi_nat"
        )


def read_record(path: Path, newest: int = 1) -> dict[str, Any]:
    """Return the entries of a JSON file with a `format` key, or none if it does not exist."""
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        check_format(path, record.pop("format"), newest)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: restore it, or delete it and redo its step") from error
    return record


def write_record(path: Path, record: dict[str, Any], version: int = 1) -> None:
    with write_text(path) as stream:
        json.dump({"format": version, **record}, stream, indent=2, ensure_ascii=False)
        stream.write("\n")


def from_record(kind: type[Stored], record: object, name: object) -> Stored:
    """Build a dataclass from the JSON object in the file called `name`, checking each field's type.

    A field that the record lacks takes its default, and entries without a field are passed over,
    so a later release may add a field that has a default, or drop one.
    """
    entries = record if isinstance(record, dict) else {}
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name in entries:
            values[field.name] = _typed(field.type, entries[field.name], name, field.name)
        elif field.default is MISSING and field.default_factory is MISSING:
            raise _damaged(name, field.name)
    return kind(**values)


def _typed(kind: Any, value: Any, name: object, key: str) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return from_record(kind, value, name)
    if get_origin(kind) is dict and isinstance(value, dict):
        return {item: _typed(get_args(kind)[1], value[item], name, item) for item in value}
    choices = get_args(kind) if isinstance(kind, UnionType) else [kind]
    allowed = [int | float if one is float else get_origin(one) or one for one in choices]
    if kind is not Any and not isinstance(value, tuple(allowed)):
        raise _damaged(name, key)
    return value


def _damaged(name: object, key: str) -> UserError:
    return UserError(f"{name} is damaged, having no valid {key!r}: restore it, or make it again")
