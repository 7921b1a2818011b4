"""Sequence-level distillation, in blocks that several processes share and a kill cannot lose."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from fairseq.data import indexed_dataset

from fairseq_mmi_nat.common.files import read_lines, refuse_overwrite, staged, write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import COUNTS, MACHINE_FLAGS, SPECS, Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run, digest
from fairseq_mmi_nat.run.loading import open_run
from fairseq_mmi_nat.run.migrate import restamp_distillation

logger = logging.getLogger(__name__)


def teacher_stamp(run: Run, teacher: Decoder) -> str:
    """Hash the teacher's flags, the content of the files that they name, and the sources.

    Flags that only say how to run it are left out, so that unlike machines can share the work.
    """
    flags = {
        name: value
        for name, value in teacher.flags.items()
        if name not in MACHINE_FLAGS and value != SPECS[name].default
    }
    if not (teacher.options.sampling or teacher.options.retain_dropout):
        flags.pop("seed", None)
    if teacher.options.backward_model == COUNTS:
        flags.setdefault("counts_path", str(run.counts))
    sources = run.data_bin / f"{run.binarised_prefix('train', run.langs[0])}.bin"
    described = {"sources": digest([sources])}
    for name, value in flags.items():
        if value and SPECS[name].is_path:
            described[name] = digest(map(Path, value.split(os.pathsep)))
        else:
            described[name] = repr(float(value) if SPECS[name].kind is float else value)
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:20]


class Distillation:
    """One teacher's work on a run. Its stamp keeps another teacher's blocks from being used."""

    def __init__(self, run: Run, system: str, flags: Flags, block_size: int) -> None:
        self.run = run
        self.system = system
        self.block_size = block_size
        self.hub = open_run(run, system, flags)
        self.sources = run.binarised("train", run.langs[0])
        self.starts = range(0, len(self.sources), block_size)
        self.stamp = teacher_stamp(run, self.hub.decoder)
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
