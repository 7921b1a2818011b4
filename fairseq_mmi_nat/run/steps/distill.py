"""Sequence-level distillation, in blocks that several processes share and a kill cannot lose."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from fairseq.data import indexed_dataset

from fairseq_mmi_nat.common.files import read_lines, refuse_overwrite, staged, write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.options import (
    APPLICATION_FLAGS,
    CPU_MEMORY_BUDGET,
    LENGTH_LIMITS,
    PATH_FLAGS,
    SAMPLING_FLAGS,
)
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run

logger = logging.getLogger(__name__)

TEACHER_RECORD = "teacher.json"
IN_FAIRSEQS_CONFIG = (*LENGTH_LIMITS, *SAMPLING_FLAGS)
# Left out of a stamp while they are unused, so that stamps of earlier releases still match.
LATER_FLAGS = (
    *("echo_discount", "length_weight", "proposal_weight", "match_source_len"),
    *APPLICATION_FLAGS,
    *IN_FAIRSEQS_CONFIG,
)


class Distillation:
    def __init__(self, run: Run, hub: MmiHub, block_size: int) -> None:
        self.run, self.hub, self.block_size = run, hub, block_size
        self.sources = run.binarised("train", run.langs[0])
        self.starts = range(0, len(self.sources), block_size)
        self.stamp = self._stamp()
        self.folder = run.folder / "distilling" / f"{self.stamp}-{block_size}"

    def _stamp(self) -> str:
        """Of the teacher's weights, its flags and the sources: blocks of another are not reused."""
        options, cfg = asdict(self.hub.options()), self.hub.cfg
        settled = self.hub.generator.decoder.ensemble.settle(self.hub.options())
        options["counts_path"] = settled.counts_path
        # The same on every device, so that unlike machines can share the work.
        options["memory_budget"] = options["memory_budget"] or CPU_MEMORY_BUDGET
        for name in LATER_FLAGS:
            if name in IN_FAIRSEQS_CONFIG or not options[name]:
                del options[name]
        lists = [cfg.common_eval.path, *(options.pop(name) for name in PATH_FLAGS)]
        source = self.run.binarised_prefix("train", self.run.langs[0])
        files = [path for paths in lists if paths for path in paths.split(os.pathsep)]
        digest = hashlib.sha256(repr((options, cfg.generation)).encode())
        for path in (*map(Path, files), self.run.data_bin / f"{source}.bin"):
            with path.open("rb") as stream:
                while data := stream.read(2**24):
                    digest.update(data)
        return digest.hexdigest()[:16]

    def is_done(self) -> bool:
        return read_record(self.run.distilled_bin / TEACHER_RECORD).get("stamp") == self.stamp

    def _block(self, start: int) -> Path:
        return self.folder / f"{start:012}.txt"

    def decode(self, starts: Sequence[int]) -> None:
        """Write the blocks that are missing, as lines of token ids."""
        missing = [start for start in starts if not self._block(start).exists()]
        logger.info(f"distilling {len(missing)} blocks; {len(starts) - len(missing)} are done")
        blocks = [range(len(self.sources))[at : at + self.block_size] for at in missing]
        with progress(None, "distilling", "lines", sum(map(len, blocks))) as bar:
            for rows in blocks:
                sources = [self.sources[row][:-1].tolist() for row in rows]
                found = self.hub.best_tokens(sources, rows.start + 1)
                write_lines(self._block(rows.start), (" ".join(map(str, ids)) for ids in found))
                bar.update(len(rows))

    def _targets(self) -> Iterator[list[int]]:
        for start in self.starts:
            lines = list(read_lines(self._block(start)))
            if len(lines) != min(self.block_size, len(self.sources) - start):
                raise UserError(f"{self._block(start)} has lost lines: delete it and run again")
            yield from ([*map(int, line.split()), EOS] for line in lines)

    def join(self, system: str) -> None:
        """A copy of the data-bin in which only the training targets differ."""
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
            write_record(folder / TEACHER_RECORD, {"system": system, "stamp": self.stamp})
        shutil.rmtree(self.folder.parent)
        logger.info(f"wrote {run.distilled_bin}")


def distill(
    run: Run, hub: MmiHub, system: str, shard: int, shards: int, block_size: int, overwrite: bool
) -> None:
    """One of several shards only writes its blocks. An unsharded call fills gaps, and joins."""
    work = Distillation(run, hub, block_size)
    if work.is_done():
        logger.info(f"{run.distilled_bin} is this teacher's already")
        return
    refuse_overwrite(run.distilled_bin, overwrite=overwrite)
    work.decode(work.starts[shard::shards])
    if shards == 1:
        work.join(system)
    else:
        logger.info("when all shards have ended, run the command without --num-shards to join them")
