"""A packed model's Python interface."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.backends.onnx import chain, graph
from fairseq_mmi_nat.backends.onnx.archive import as_damage
from fairseq_mmi_nat.backends.onnx.flags import as_options, parse, settled
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.backends.onnx.parts import Parts
from fairseq_mmi_nat.common.flags import checked_seed
from fairseq_mmi_nat.common.symbols import EOS, UNK
from fairseq_mmi_nat.decoding.answers import answer, placed_tokens, with_specificity
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import Controller
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import PATH_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.decoding.varied import varied
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Replier
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.model1.table import Model1Gains
from fairseq_mmi_nat.text.codec import warn_of_cuts
from fairseq_mmi_nat.text.history import newest_pieces, newest_turns, turn_marks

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
            own = {k: v for k, v in pack.about.flags.items() if k not in PATH_FLAGS}
            own["ban_words"] = as_phrases("ban_words", own.get("ban_words") or (), from_file=False)
            stored = DecodingOptions(**own)
            self.context_turns, self._marks = (
                pack.about.facts.context_turns,
                turn_marks(pack.symbols),
            )
        self._controller = Controller(self.symbols, self.codec)
        self._random = np.random.default_rng(checked_seed(given.pop("seed", None)))
        given = as_options(self.about, given)
        self.loaded_options = replace(replace(stored, backward_model=None), **given)
        self._settled = self.settle(self.loaded_options)

    def token_ids(self, text: str) -> list[int]:
        pieces: Sequence[str] = self.codec.encode(text)
        if self.context_turns:
            pieces = newest_pieces(pieces, self.about.longest)
        return [self._source_ids.get(piece, UNK) for piece in pieces]

    def reply_ids(self, text: str) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in self.codec.encode(text)]

    def settle(self, options: DecodingOptions) -> DecodingOptions:
        options = settled(self.about, options)
        self.parts.language_model(options)
        self.parts.table(options)
        return options

    def keep(self, **flags: Any) -> None:
        super().keep(**flags)
        self._settled = self.settle(self.loaded_options)

    def candidates(
        self,
        sources: Sequence[Sequence[int]],
        first_line: int = 1,
        *,
        specific: bool = False,
        seed: int | None = None,
        **flags: Any,
    ) -> NBest:
        options = self.settle(self.options(**flags)) if flags else self._settled
        sources = [newest_turns(source, self.about.longest, self._marks) for source in sources]
        if max(map(len, sources), default=0) >= self.limit:
            warn_of_cuts(np.array([len(x) + 1 for x in sources]), self.limit, "input", first_line)
        control, seeds = self._controller.control(options), [None] * len(sources)
        if options.sampling:  # drawn here, so that the order in which threads work does not count
            random = self._random if seed is None else np.random.default_rng([seed, first_line])
            seeds = random.integers(2**62, size=len(sources)).tolist()
        courses = [Course.of(control, options, own) for own in seeds]
        return self._each(partial(self._decode, options, specific), sources, courses)

    def rescore_all(
        self,
        sources: Sequence[Sequence[int]],
        groups: Sequence[Sequence[Sequence[int]]],
        options: DecodingOptions,
    ) -> NBest:
        return self._each(partial(self._score, self.settle(options)), sources, groups)

    def _each(self, work: Callable[..., list[Candidate]], *columns: Sequence[Any]) -> NBest:
        if min(self.threads, len(columns[0])) <= 1:
            return list(map(work, *columns))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, *columns))

    def _decode(
        self, options: DecodingOptions, specific: bool, source: Sequence[int], course: Course
    ) -> list[Candidate]:
        if len(source) == 0:
            return [Candidate(())]
        ids, control = self._fit(source), course.control
        if control.problem:
            return answer([], control, options)
        search = self._proposer.searcher(self.parts, ids, options, control)
        if options.varied:
            (found,) = varied(
                lambda own, courses: [search(own, *courses)],
                options,
                [course],
                self.text,
                len(self.symbols),
            )
        else:
            found = search(options, course)[: options.nbest]
        if specific or options.min_specificity is not None:
            found = self._with_specificity(ids, found, options)
        return answer(found, control, options)

    def _score(
        self, options: DecodingOptions, source: Sequence[int], replies: Sequence[Sequence[int]]
    ) -> list[Candidate]:
        ids, cut = self._fit(source), [tuple(reply[: self.about.longest]) for reply in replies]
        return self._with_specificity(
            ids, self._proposer.score(self.parts, ids, cut, options), options
        )

    def _with_specificity(
        self, source: np.ndarray, found: list[Candidate], options: DecodingOptions
    ) -> list[Candidate]:
        backward = self.parts.gains(source, options)
        if backward is None:
            return found
        if isinstance(backward, Model1Gains):
            backward = backward._replace(echo_discount=0.0)
        return with_specificity(found, backward.placed(*placed_tokens(found)), len(source))

    def _fit(self, source: Sequence[int]) -> np.ndarray:
        kept = newest_turns(source, self.about.longest, self._marks)[: self.about.longest]
        ids = np.array(kept if len(kept) else [EOS], np.int64)
        self.parts.lm.check_tokens(ids)
        return ids
