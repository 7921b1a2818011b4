"""Sequence-level distillation, in blocks that several processes share and a kill cannot lose."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from fairseq.data import indexed_dataset

from fairseq_mmi_nat.common.files import read_lines, refuse_overwrite, staged, write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.options import COUNTS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run, digest
from fairseq_mmi_nat.run.loading import open_hub
from fairseq_mmi_nat.run.migrate import restamp_distillation
from fairseq_mmi_nat.run.systems import as_arguments, find_system, flag_values, system_flags

logger = logging.getLogger(__name__)

# They say how to run the teacher, and not what it writes, so unlike machines can share the work.
MACHINE_FLAGS = ("cpu", "fp16", "memory_", "batch_size", "max_tokens", "num_workers", "user_dir")
FILE_FLAGS = ("path", "ngram_lm", "source_orders", "ban_words")  # the endings of their names


def teacher_stamp(run: Run, system: str, flags: Sequence[str]) -> str:
    """Hash the teacher's flags, the content of the files that they name, and the sources."""
    values = flag_values([*as_arguments(system_flags(run, find_system(system))), *flags])
    weighted = any(
        float(x) for name in ("mmi_lambda", "token_mmi_weight") for x in values.get(name, ())
    )
    if run.counts.exists() and (weighted or [COUNTS] in values.values()):
        values.setdefault("counts_path", [str(run.counts)])
    sources = run.data_bin / f"{run.binarised_prefix('train', run.langs[0])}.bin"
    teacher = {
        name: [_normalised(name, word) for word in words]
        for name, words in (values | {"sources_path": [str(sources)]}).items()
        if not name.startswith(MACHINE_FLAGS)
    }
    return hashlib.sha256(json.dumps(teacher, sort_keys=True).encode()).hexdigest()[:20]


def _normalised(name: str, word: str) -> str | float:
    if name.endswith(FILE_FLAGS):
        return digest(Path(path) for path in word.split(os.pathsep) if path)
    with suppress(ValueError):
        return float(word)
    return word


class Distillation:
    """One teacher's work on a run. Its stamp keeps another teacher's blocks from being used."""

    def __init__(self, run: Run, system: str, flags: Sequence[str], block_size: int) -> None:
        self.run = run
        self.system = system
        self.block_size = block_size
        self.hub = open_hub(run, system, flags)
        self.sources = run.binarised("train", run.langs[0])
        self.starts = range(0, len(self.sources), block_size)
        self.stamp = teacher_stamp(run, system, flags)
        self.folder = run.folder / "distilling" / f"{self.stamp}-{block_size}"

    def perform(self, shard: int, shards: int, overwrite: bool) -> None:
        """One of several shards only writes its blocks. An unsharded call fills gaps, and joins."""
        restamp_distillation(self.run, self.stamp, self.folder, self._decode_block)
        if read_record(self.run.teacher).get("stamp") == self.stamp:
            logger.info(f"{self.run.distilled_bin} is this teacher's already")
            return
        refuse_overwrite(self.run.distilled_bin, overwrite=overwrite)
        self._decode(self.starts[shard::shards])
        if shards == 1:
            self._join()
        else:
            logger.info(
                "when all shards have ended, run the command without --num-shards to join them"
            )

    def _block(self, start: int) -> Path:
        return self.folder / f"{start:012}.txt"

    def _rows(self, start: int) -> range:
        return range(len(self.sources))[start : start + self.block_size]

    def _decode_block(self, start: int) -> list[str]:
        """Return the teacher's targets, as lines of token ids."""
        sources = [self.sources[row][:-1].tolist() for row in self._rows(start)]
        return [" ".join(map(str, ids)) for ids in self.hub.best_tokens(sources, start + 1)]

    def _decode(self, starts: Sequence[int]) -> None:
        missing = [start for start in starts if not self._block(start).exists()]
        logger.info(f"distilling {len(missing)} blocks; {len(starts) - len(missing)} are done")
        total = sum(len(self._rows(start)) for start in missing)
        with progress(None, "distilling", "lines", total) as bar:
            for start in missing:
                write_lines(self._block(start), self._decode_block(start))
                bar.update(len(self._rows(start)))

    def _targets(self) -> Iterator[list[int]]:
        for start in self.starts:
            lines = list(read_lines(self._block(start)))
            if len(lines) != len(self._rows(start)):
                raise UserError(f"{self._block(start)} has lost lines: delete it and run again")
            yield from ([*map(int, line.split()), EOS] for line in lines)

    def _join(self) -> None:
        """Write a copy of the data-bin in which only the training targets differ."""
        run = self.run
        target = run.binarised_prefix("train", run.langs[1])
        with staged(run.distilled_bin) as folder:
            shutil.copytree(run.data_bin, folder, ignore=shutil.ignore_patterns(f"{target}.*"))
            builder = indexed_dataset.make_builder(
                str(folder / f"{target}.bin"), "mmap", len(run.dictionary)
            )
            for tokens in self._targets():
                builder.add_item(torch.tensor(tokens))
            builder.finalize(str(folder / f"{target}.idx"))
            write_record(folder / run.teacher.name, {"system": self.system, "stamp": self.stamp})
        shutil.rmtree(self.folder.parent)
        logger.info(f"wrote {run.distilled_bin}")
