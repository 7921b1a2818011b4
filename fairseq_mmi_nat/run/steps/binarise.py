"""Writing the .bin and .idx files of fairseq-preprocess, but in blocks, which is much faster."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.run.steps.blocks import EncodedBlock

INDEX_ROWS = 2**20


def build_dictionary(counts: Mapping[str, int]) -> Any:
    from fairseq.data import Dictionary

    dictionary = Dictionary()
    for symbol, count in counts.items():
        dictionary.add_symbol(symbol, count)
    dictionary.finalize()
    return dictionary


def binarise(
    blocks: Iterable[EncodedBlock], dictionaries: list[Any], prefixes: list[Path]
) -> float:
    """Write each side's .bin and .idx, and return the share of unknown tokens."""
    from fairseq.data.indexed_dataset import best_fitting_int_dtype

    dtype = best_fitting_int_dtype(max(map(len, dictionaries)))
    unknown = total = 0
    with ExitStack() as stack:
        data, sizes = (
            [stack.enter_context(Path(f"{prefix}.{kind}").open("wb")) for prefix in prefixes]
            for kind in ("bin", "sizes")
        )
        for block in blocks:
            for side, dictionary in enumerate(dictionaries):
                if side == 0 or dictionary is not dictionaries[side - 1]:
                    index = np.array(list(map(dictionary.index, block.symbols)), dtype)
                ids = index[block.ids[side]]
                data[side].write(ids.tobytes())
                sizes[side].write(block.sizes[side].tobytes())
                unknown += int(np.count_nonzero(ids == dictionary.unk()))
                total += len(ids) - len(block.sizes[side])
    for prefix in prefixes:
        _write_index(Path(f"{prefix}.sizes"), Path(f"{prefix}.idx"), dtype)
    return unknown / max(total, 1)


def _write_index(sizes: Path, path: Path, dtype: Any) -> None:
    """fairseq writes only the header: for the rest it would hold a Python number for each line."""
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    with MMapIndexedDataset.Index.writer(path, dtype):
        pass
    row = np.dtype(np.int32).itemsize
    with sizes.open("rb") as rows, path.open("ab") as index:
        index.write((sizes.stat().st_size // row).to_bytes(8, "little"))
        shutil.copyfileobj(rows, index)
        rows.seek(0)
        end = 0
        while data := rows.read(INDEX_ROWS * row):
            lengths = np.frombuffer(data, np.int32).astype(np.int64) * np.dtype(dtype).itemsize
            ends = end + np.cumsum(lengths)
            index.write((ends - lengths).tobytes())
            end = ends[-1]
    sizes.unlink()
