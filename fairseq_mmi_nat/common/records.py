"""The small JSON files of a run, each with the version of its format."""

import json
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.errors import UserError

RECORD_FORMAT = 1


def read_record(path: Path, newest: int = RECORD_FORMAT) -> dict[str, Any]:
    """The file's entries, or none where it does not exist."""
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        newer = record.pop("format") > newest
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: restore it, or delete it and redo its step") from error
    if newer:
        raise UserError(f"{path} was written by a newer release: upgrade fairseq_mmi_nat")
    return record


def write_record(path: Path, record: dict[str, Any], version: int = RECORD_FORMAT) -> None:
    with write_text(path) as stream:
        json.dump({"format": version, **record}, stream, indent=2, ensure_ascii=False)
        stream.write("\n")
