"""The one decoder. Runs and packed models, in Python and through fairseq, all go through it.

It splits the sources into batches. Each is searched under the constraints, or answered from a reply
set. An AR pair, if there is one, reranks the candidates. Those that pass the thresholds are the
N-best list.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.decoding import chain, contrastive, graph
from fairseq_mmi_nat.decoding.backend import Backend, Batch
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens, best_first
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, ConstraintCompiler, Constraints
from fairseq_mmi_nat.decoding.diverse import diverse_nbest
from fairseq_mmi_nat.decoding.grounding import grounded_nbest
from fairseq_mmi_nat.decoding.options import (
    CONTRASTIVE,
    SPECS,
    DecodingOptions,
    Flags,
    checked_flags,
)
from fairseq_mmi_nat.decoding.reply_set import REPLIES_AT_ONCE, ReplySet
from fairseq_mmi_nat.decoding.reranking import TOO_UNSURE, TOO_VAGUE, measured, reranked, shortfall
from fairseq_mmi_nat.decoding.resolve import resolve_options, served_flags
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.source_orders import decode_orders
from fairseq_mmi_nat.decoding.unmet import why_unmet
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.graph.sampling import Sampler
from fairseq_mmi_nat.syntax.orders import read_orders
from fairseq_mmi_nat.text.codec import warn_of_cuts

logger = logging.getLogger(__name__)

KEPT_SETS = 4  # reply sets that stay prepared


def _propose_by_beam(
    batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]
) -> NBest:
    return batch.cached_search(setups, options, lambda: batch.beam_search(options, setups))


# By the kind of system. Beam search scores no given replies, since reranking does that.
PROPOSERS = {"graph": graph.propose, "chain": chain.propose, "beam": _propose_by_beam}
SCORERS = {"graph": graph.score, "chain": chain.score}


class Decoder:
    """From the token ids of sources to N-best lists, with any back end.

    A line that gets no reply has one empty candidate, whose `withheld` says why.
    """

    def __init__(self, backend: Backend, flags: Flags, plain_text: bool = False) -> None:
        """`flags` come from `checked_flags`. `plain_text` is false only in fairseq's commands."""
        self.backend = backend
        self.vocabulary = backend.vocabulary
        self.capabilities = backend.capabilities
        self.constraints = ConstraintCompiler(self.vocabulary)
        self.plain_text = plain_text
        self.flags = served_flags(flags, self.capabilities, plain_text)
        self.options = self._resolved(self.flags)
        self._read_orders = cache(lambda path: read_orders(Path(path)))
        self._reply_sets = lru_cache(KEPT_SETS)(ReplySet)

    def options_with(self, flags: Mapping[str, Any]) -> DecodingOptions:
        """The options of one call, whose flags override the loaded ones."""
        if not (given := checked_flags(flags)):
            return self.options
        if fixed := [name for name in given if SPECS[name].at_load]:
            raise UserError(f"{', '.join(fixed)} cannot be set for one call: give it to load()")
        return self._resolved(self.flags | served_flags(given, self.capabilities, self.plain_text))

    def decode(
        self,
        sources: Sequence[Tokens],
        options: DecodingOptions,
        first_line: int = 1,
        specificity: bool = False,
        seed: int | None = None,
        texts_only: bool = False,
    ) -> NBest:
        """Return the `nbest` best replies to each source.

        Args:
            first_line: the first source's number, for warnings and for --source-orders.
            specificity: whether to measure that and each reply's confidence, which takes time.
            seed: of this call's samples. Without it they go on from the loaded seed.
            texts_only: whether the candidates may lack the parts of their scores, to save time.
        """
        self.reply_set(options)  # prepared once, before any threads start
        search = partial(
            self.search, options=options, specificity=specificity, texts_only=texts_only
        )
        answered = self._by_row(search, self.batches(sources, options, first_line, seed))
        return [answered.get(row, [Candidate(())]) for row in range(len(sources))]

    def rescore(
        self,
        sources: Sequence[Tokens],
        replies: Sequence[Sequence[Tokens]],
        options: DecodingOptions,
        specificity: bool = False,
    ) -> NBest:
        """Score each source's given replies, in order: by Eq. 3 with an AR model, else by Eq. 7."""
        longest = self.capabilities.longest
        # A long list is cut into groups, each of which takes a row of a batch with its source.
        owners: list[int] = []
        groups: list[list[Tokens]] = []
        sizes = {}
        for owner, given in enumerate(replies):
            for start in range(0, len(given), REPLIES_AT_ONCE):
                group = [
                    x[:longest] if x[longest:] else x
                    for x in given[start : start + REPLIES_AT_ONCE]
                ]
                width = max(map(len, (self._fit(sources[owner]), *group))) + 1
                sizes[len(groups)] = width * len(group)
                owners.append(owner)
                groups.append(group)

        def score(batch: Batch) -> NBest:
            with self.backend.running():
                nbest = self._score(batch, [groups[row] for row in batch.rows], options)
                return measured(batch, nbest, options) if specificity else nbest

        scored = self._by_row(score, self._batches([sources[x] for x in owners], sizes, options))
        nbest: NBest = [[] for _ in sources]
        for row, owner in enumerate(owners):
            nbest[owner] += scored[row]
        return nbest

    def batches(
        self,
        sources: Sequence[Tokens],
        options: DecodingOptions,
        first_line: int = 1,
        seed: int | None = None,
    ) -> Iterator[Batch]:
        """Split sources into batches. Blank ones are left out, except under --source-orders."""
        sizes = [len(self.vocabulary.newest_turns(source)) + 1 for source in sources]
        if max(sizes, default=0) > (limit := self.vocabulary.longest_source + 1):
            warn_of_cuts(np.array(sizes), limit, "input", first_line)
        wanted = {
            row: min(size, limit)
            for row, size in enumerate(sizes)
            if size > 1 or options.source_orders
        }
        seeds = [0] * len(sources)
        if options.sampling:  # drawn ahead, so that neither batches nor threads change a sample
            if seed is None:
                random = self.backend.random()
            else:
                random = np.random.default_rng([seed, first_line])
            seeds = random.integers(2**62, size=len(sources)).tolist()
        for batch in self._batches(sources, wanted, options):
            batch.line_numbers = [first_line + row for row in batch.rows]
            batch.seeds = [seeds[row] for row in batch.rows]
            yield batch

    def search(
        self,
        batch: Batch,
        options: DecodingOptions,
        constraints: Constraints | None = None,
        specificity: bool = False,
        texts_only: bool = False,
    ) -> NBest:
        """`decode` for one batch. `constraints` replace those of the options."""
        if options.source_orders:
            return self._search_orders(batch, options)
        constraints = constraints or self.constraints.compile(options)
        nbest: NBest = [[] for _ in batch.sources]
        if options.replies or not constraints.problem:  # a list may hold what no token can spell
            measures = specificity or options.min_specificity is not None or options.min_confidence
            texts_only = texts_only and not measures and options.backward_model != CONTRASTIVE
            samplers = (_sampler(options, seed) for seed in batch.seeds)
            setups = [SearchSetup(constraints, x, None, texts_only) for x in samplers]
            with self.backend.running():
                candidates = self._candidates(batch, options, setups)
                nbest = [
                    grounded_nbest(group, source, self.vocabulary, options, constraints)
                    for group, source in zip(candidates, batch.sources, strict=True)
                ]
                if measures:
                    nbest = measured(batch, nbest, options)
        return [
            _answer(batch, source, group, constraints, options) if len(source) else [Candidate(())]
            for source, group in zip(batch.sources, nbest, strict=True)
        ]

    def reply_set(self, options: DecodingOptions) -> ReplySet | None:
        """The options' replies, prepared for these models. A long new list takes some time."""
        if not options.replies:
            return None
        lm, with_vectors = (
            self.backend.language_model(options),
            options.backward_model == CONTRASTIVE,
        )
        return self._reply_sets(options.replies, self.backend, lm, with_vectors)

    def check_orders(self, options: DecodingOptions, lines: int) -> None:
        """Refuse a side file of source orders that was not made from a text of so many lines."""
        path = options.source_orders
        if path and (known := len(self._read_orders(path))) != lines:
            raise UserError(
                f"{path} has {known} sentences and the input {lines}: "
                "make the side file from the same text"
            )

    def _resolved(self, flags: Flags) -> DecodingOptions:
        options = resolve_options(flags, self.capabilities)
        self.backend.read_files(options)
        return options

    def _fit(self, source: Tokens) -> Tokens:
        vocabulary = self.vocabulary
        return vocabulary.as_in_training(vocabulary.cut(vocabulary.newest_turns(source)))

    def _batches(
        self, sources: Sequence[Tokens], sizes: dict[int, int], options: DecodingOptions
    ) -> Iterator[Batch]:
        for rows in self.backend.batched(sizes, options):
            batch = self.backend.batch([self._fit(sources[row]) for row in rows])
            batch.rows = rows
            yield batch

    def _by_row(
        self, work: Callable[[Batch], NBest], batches: Iterable[Batch]
    ) -> dict[int, list[Candidate]]:
        """Do the work for each batch, in threads if the back end allows."""

        def labelled(batch: Batch) -> dict[int, list[Candidate]]:
            return dict(zip(batch.rows, work(batch), strict=True))

        if self.backend.parallel_batches == 1 or len(batches := list(batches)) == 1:
            results = list(map(labelled, batches))
        else:
            with ThreadPoolExecutor(self.backend.parallel_batches) as pool:
                results = list(pool.map(labelled, batches))
        return {row: group for result in results for row, group in result.items()}

    def _candidates(
        self, batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]
    ) -> NBest:
        if replies := self.reply_set(options):
            allowed = replies.meeting(options, self.constraints)
            if allowed.any() or not (options.prefix or options.require_words):
                return self._choose(batch, replies, allowed, options, setups)
        if setups[0].constraints.problem:
            return [[] for _ in setups]
        if not options.varied:
            return self._propose(batch, options, setups)
        batch.memo = batch.memo or {}  # the networks run once for all the searches
        search = partial(self._propose, batch)
        return diverse_nbest(search, options, setups, self.vocabulary, batch.sources)

    def _choose(
        self,
        batch: Batch,
        replies: ReplySet,
        allowed: np.ndarray,
        options: DecodingOptions,
        setups: Sequence[SearchSetup],
    ) -> NBest:
        """Each source has a shortlist of its own, so it is taken up alone."""

        def choose(source: Tokens, setup: SearchSetup) -> list[Candidate]:
            line = self.backend.batch([source])
            line.memo = {}  # the networks run once for all its replies

            def score(group: list[Tokens], pmi: np.ndarray | None) -> list[Candidate]:
                return self._score(line, [group], options, None if pmi is None else [pmi])[0]

            return replies.choose(line, allowed, options, setup, score)

        return list(map(choose, batch.sources, setups))

    def _propose(
        self, batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]
    ) -> NBest:
        propose = PROPOSERS[self.capabilities.kind]
        propose = contrastive.propose if options.backward_model == CONTRASTIVE else propose
        nbest = propose(batch, options, setups)
        if self.capabilities.ar_forward:
            return list(map(best_first, reranked(batch, nbest, options)))
        return nbest

    def _score(
        self,
        batch: Batch,
        replies: Sequence[Sequence[Tokens]],
        options: DecodingOptions,
        pmi: Sequence[np.ndarray] | None = None,
    ) -> NBest:
        if options.backward_model == CONTRASTIVE:
            nbest = contrastive.score(batch, replies, options, pmi)
        elif options.proposal_weight or not self.capabilities.ar_forward:
            nbest = SCORERS[self.capabilities.kind](batch, replies, options)
        else:
            nbest = [[Candidate(tuple(reply)) for reply in group] for group in replies]
        return reranked(batch, nbest, options) if self.capabilities.ar_forward else nbest

    def _search_orders(self, batch: Batch, options: DecodingOptions) -> NBest:
        """Decode the word orders that the side file gives for the batch's lines, in their place."""
        if (lines := batch.line_numbers) is None:
            raise UserError("--source-orders needs line numbers: use fairseq-generate")
        sentences = self._read_orders(options.source_orders)
        self.check_orders(options, max(len(sentences), *lines))

        def decode(texts: list[str]) -> NBest:
            sources = (self._fit(self.vocabulary.source_ids(text)) for text in texts)
            orders = batch.cached("orders", lambda: self.backend.batch(list(sources)))
            if batch.memo is not None:
                orders.memo = orders.memo or {}
            orders.seeds = [batch.seeds[0] + row for row in range(len(texts))]
            return self.search(orders, replace(options, source_orders=None))

        return decode_orders([sentences[line - 1] for line in lines], decode, options.order_weight)


def _sampler(options: DecodingOptions, seed: int) -> Sampler | None:
    if not options.sampling:
        return None
    random = np.random.default_rng(seed)
    return Sampler(random, options.temperature, options.sampling_topk, options.sampling_topp)


def _answer(
    batch: Batch,
    source: Tokens,
    candidates: list[Candidate],
    constraints: Constraints,
    options: DecodingOptions,
) -> list[Candidate]:
    """Keep the candidates that pass the thresholds, or else say why the line gets no reply."""
    if kept := [candidate for candidate in candidates if not shortfall(candidate, options)]:
        return kept
    if candidates:
        reason = shortfall(candidates[0], options)
    elif options.replies and not (options.prefix or options.require_words):
        reason = "every reply of the set is banned, or is too long or too short"
    elif constraints is UNCONSTRAINED:
        reason = "loosen the lengths, --no-repeat-ngram-size or --temperature"
    else:
        reason = why_unmet(batch.backend, source, constraints, options)
    return [Candidate((), withheld=reason)]


def warn_of_unanswered(nbest: NBest, lines: Iterable[int | str]) -> None:
    """Name the lines that got no reply, unless staying quiet was asked for."""
    for (best, *_), line in zip(nbest, lines, strict=False):
        if best.withheld not in ("", TOO_VAGUE, TOO_UNSURE):
            logger.warning(f"line {line!r:.60} gets no reply: {best.withheld}")
