"""Parquet, whose rows are read like the records of JSON lines, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import open_bytes
from fairseq_mmi_nat.corpora.chats.log import Item
from fairseq_mmi_nat.corpora.chats.records import read_records
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading
from fairseq_mmi_nat.errors import import_extra

ROWS_A_BATCH = 1000
BUFFER = 2**20  # bytes; without one, a whole row group is read at once


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    with open_bytes(path) as stream:
        try:
            file = parquet.ParquetFile(stream, buffer_size=BUFFER, pre_buffer=False)
            for batch in file.iter_batches(ROWS_A_BATCH, use_threads=False):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise DamagedFile(
                f"{path} cannot be read as Parquet ({str(error).splitlines()[0]}): "
                "fetch it again, or check --format"
            ) from error


def read(path: Path, reading: Reading) -> Iterator[Item]:
    rows = ((f"row {number}", row) for number, row in enumerate(_rows(path), 1))
    return read_records(path, reading.records(rows), reading)
