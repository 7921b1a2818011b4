"""A packed model's Python interface."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import PATH_FLAGS, DecodingOptions
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Replier
from fairseq_mmi_nat.runtime import chain, graph
from fairseq_mmi_nat.runtime.archive import as_damage
from fairseq_mmi_nat.runtime.flags import as_options, parse, settled
from fairseq_mmi_nat.runtime.pack import Pack
from fairseq_mmi_nat.runtime.parts import Parts
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.arpa import EOS, UNK
from fairseq_mmi_nat.text import warn_of_cuts

PROPOSERS = {"graph": graph, "chain": chain}


class PackedModel(Replier):
    """Made by `fairseq_mmi_nat.load`. Any number of threads may call it at once.

    Each line is decoded alone, since int8 scales its inputs by their range: in a batch, a reply
    would depend on the other lines.
    """

    def __init__(
        self, path: Path, system: str | None = None, flags: Sequence[str] = (), threads: int = 1
    ) -> None:
        given, pack = parse(flags), Pack.read(path)
        self.about, self.threads = pack.about, threads
        if system not in (None, self.about.system):
            raise UserError(
                f"{path} holds {self.about.system} and no other system: "
                "drop --system, or use the run"
            )
        with as_damage(path):
            # The n-grams go before the networks open, which lowers the peak of memory.
            lm, pack = NgramModel.of(pack.lm, len(pack.symbols)), replace(pack, lm=[])
            self.parts, self._proposer = Parts(pack, lm, threads), PROPOSERS[pack.about.kind]
            self.codec, self.symbols = self.parts.codec, pack.symbols
            self.kind, self.limit = pack.about.kind, pack.about.longest + 1
            self._ids = {symbol: index for index, symbol in enumerate(pack.symbols)}
            self._source_ids = self._ids
            if pack.inputs is not None:
                self._source_ids = {pack.symbols[index]: index for index in pack.inputs.tolist()}
            self.codec.encode("")  # reads the sub-word model
            if not pack.networks.keys() >= self._proposer.NETWORKS:
                raise ValueError("a network is missing")
            # A stranger's file must not name others to be read.
            stored = DecodingOptions(
                **{k: v for k, v in pack.about.flags.items() if k not in PATH_FLAGS}
            )
        given = as_options(self.about, given)
        self.loaded_options = replace(replace(stored, backward_model=None), **given)
        self._settled = self.settle(self.loaded_options)

    def token_ids(self, text: str) -> list[int]:
        return [self._source_ids.get(piece, UNK) for piece in self.codec.encode(text)]

    def reply_ids(self, text: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.codec.encode(text)]

    def settle(self, options: DecodingOptions) -> DecodingOptions:
        options = settled(self.about, options)
        self.parts.language_model(options)
        self.parts.table(options)
        return options

    def candidates(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> NBest:
        options = self.settle(self.options(**flags)) if flags else self._settled
        self._warn_of_cuts(sources, first_line)
        decode = partial(self._decode, options=options)
        if min(self.threads, len(sources)) <= 1:
            return list(map(decode, sources))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(decode, sources))

    def rescore(
        self, source: Sequence[int], replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        self._warn_of_cuts(replies)
        cut = [tuple(reply[: self.about.longest]) for reply in replies]
        return self._proposer.score(self.parts, self._fit(source), cut, self.settle(options))

    def _decode(self, source: Sequence[int], options: DecodingOptions) -> list[Candidate]:
        if len(source) == 0:
            return [Candidate(())]
        return self._proposer.propose(self.parts, self._fit(source), options)[: options.nbest]

    def _fit(self, source: Sequence[int]) -> np.ndarray:
        ids = np.array(source[: self.about.longest] if len(source) else [EOS], np.int64)
        self.parts.lm.check_tokens(ids)
        return ids

    def _warn_of_cuts(self, lines: Sequence[Sequence[int]], first_line: int = 1) -> None:
        if max(map(len, lines), default=0) >= self.limit:
            warn_of_cuts(np.array([len(x) + 1 for x in lines]), self.limit, "input", first_line)
