"""Choosing from a reply set (--replies), as Smart Reply does (Kannan et al. 2016).

Over a finite set, Eq. 3 has an exact optimum. To save time a rough score of every reply makes a
shortlist, and only that is scored as `rerank` would score it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.decoding import contrastive
from fairseq_mmi_nat.decoding.backend import Backend, Batch, Placed
from fairseq_mmi_nat.decoding.candidate import Candidate, Tokens, best_first
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, ConstraintCompiler, Constraints
from fairseq_mmi_nat.decoding.examples import Examples
from fairseq_mmi_nat.decoding.meanings import distinct
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, DecodingOptions, Flags
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.reply_list import ReplyList
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.vocabulary import Misspelt
from fairseq_mmi_nat.errors import warn_once
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.constraints.automata import TokenSpellings, needs_after
from fairseq_mmi_nat.search.constraints.phrases import token_spellings
from fairseq_mmi_nat.search.graph.sampling import Sampler

CONTRASTIVE_BEAM, OTHER_BEAM = 48, 1000  # the rough score is far better with a contrastive model
REPLIES_AT_ONCE = 128  # of one source, when given replies are scored
FEWEST_KEPT = 64  # for --varied and --sampling to choose among
VARIED_POOL = 2  # replies for each of a long --varied list, or it could pass over none
ENCODED_AT_ONCE = 512
QUIETLY_ENCODED = 5000

Scorer = Callable[[list[Tokens], np.ndarray | None], list[Candidate]]
"""Scores replies to one source, given their PMI if a contrastive model has told it."""


class ReplySet:
    """A list of N replies, with all that a model can know of them before it sees a source."""

    def __init__(
        self, texts: ReplyList, backend: Backend, lm: NgramModel | None, with_vectors: bool
    ) -> None:
        self.texts = texts
        self.backend = backend
        vocabulary = backend.vocabulary
        examples = map(Examples(vocabulary, lm).of, texts)
        replies = [vocabulary.cut(vocabulary.given_ids(text)) for text in examples]
        self._misspelt = {row: x for row, x in enumerate(replies) if isinstance(x, Misspelt)}
        self._tokens = np.fromiter(chain.from_iterable(replies), np.int32)  # end to end
        self._starts = np.cumsum([0, *map(len, replies)])
        self.lengths = np.diff(self._starts).astype(np.float32)
        self.lm = np.array([lm.score(x).sum() for x in replies], np.float32) if lm else None
        self.vectors: np.ndarray | None = None
        if with_vectors:
            starts = range(0, len(texts), ENCODED_AT_ONCE)
            shown = (
                progress(starts, "replies", "blocks") if len(texts) > QUIETLY_ENCODED else starts
            )
            with backend.running():
                blocks = [backend.reply_vectors(replies[x : x + ENCODED_AT_ONCE]) for x in shown]
            self.vectors = np.concatenate(blocks)

    def tokens(self, row: int) -> Tokens:
        spelt = self._tokens[self._starts[row] : self._starts[row + 1]]
        return self._misspelt.get(row) or spelt.tolist()

    def meeting(self, options: DecodingOptions, compiler: ConstraintCompiler) -> np.ndarray:
        """[N] whether each reply has the prefix and the required words, and no banned one."""
        vocabulary, required = self.backend.vocabulary, options.require_words or ()
        unspelt = {x for x in required if UNK in vocabulary.reply_ids(x.replace(IN_ORDER, " "))}
        spelt = tuple(x for x in required if x not in unspelt)
        changed: Flags = {"prefix": "", "require_words": spelt, "search_beam": 1, "nbest": 1}
        allowed = self._accepted(compiler.compile(replace(options, **changed)))
        # The automata know only the vocabulary's characters, so the rest is matched as text.
        normalise = vocabulary.codec.normalise
        if prefix := (options.prefix or "").lstrip():
            opening = normalise(prefix) + " " * prefix[-1].isspace()
            allowed &= np.fromiter((text.startswith(opening) for text in self._normalised), bool)
        for entry in unspelt:
            phrases, rows = list(map(normalise, entry.split(IN_ORDER))), np.flatnonzero(allowed)
            allowed[rows] = [_holds_in_order(self._normalised[row], phrases) for row in rows]
        return allowed

    def _accepted(self, constraints: Constraints) -> np.ndarray:
        """[N] by the automata, which read each reply as one long token."""
        if constraints is UNCONSTRAINED or constraints.problem:
            return np.full(len(self.texts), not constraints.problem)
        automata = constraints.automata._replace(spellings=self._spellings)
        return needs_after(automata, automata.automata.starts, 0, np.arange(len(self.texts))) == 0

    def choose(
        self,
        line: Batch,
        allowed: np.ndarray,
        options: DecodingOptions,
        setup: SearchSetup,
        score: Scorer,
    ) -> list[Candidate]:
        """The best of the `allowed` replies to a batch of one source, best first."""
        limit = options.length_limit(line.source_lengths[0], self.backend.capabilities.longest)
        allowed = (
            allowed & (self.lengths <= limit) & (self.lengths >= options.shortest_within(limit))
        )
        pmi = None if self.vectors is None else self.vectors @ line.turn_vectors[0]
        rows = self._shortlist(line, allowed, pmi, options)
        best: list[Candidate] = []
        for start in range(0, len(rows), REPLIES_AT_ONCE):
            part = rows[start : start + REPLIES_AT_ONCE].tolist()
            scored = score(list(map(self.tokens, part)), None if pmi is None else pmi[part])
            best += (replace(x, text=self.texts[row]) for x, row in zip(scored, part, strict=True))
            best = best_first(best)[: max(_wanted(options), FEWEST_KEPT)]
        if best and setup.sampler:
            return _drawn(best, setup.sampler, options.nbest)
        if best and options.varied:
            turn = self.backend.vocabulary.turn_texts(line.sources[0])[-1]
            texts, scores = [str(x.text) for x in best], [x.score for x in best]
            return [best[place] for place in distinct(texts, scores, turn, options.nbest)]
        return best

    def _shortlist(
        self, line: Batch, allowed: np.ndarray, pmi: np.ndarray | None, options: DecodingOptions
    ) -> np.ndarray:
        """The rows to score exactly, ascending."""
        beam = options.reply_beam
        if beam is None:
            beam = OTHER_BEAM if pmi is None else CONTRASTIVE_BEAM
        rows, count = np.flatnonzero(allowed), max(beam, _wanted(options))
        if not beam or len(rows) <= count:
            return rows
        if pmi is not None:
            terms = contrastive.Terms.estimated(self.lm, self.lengths, pmi)
        elif options.backward_model or self.backend.capabilities.has_table:
            counted = replace(options, backward_model=options.backward_model or COUNTS)
            gains = self._summed_gains(line, counted)
            terms = contrastive.Terms.estimated(self.lm, self.lengths, gains)
            terms = terms._replace(pmi=gains / (self.lengths + 1) ** options.lenpen)  # as in Eq. 7
        else:
            warn_once("every reply is scored, since a shortlist needs `mmi-nat counts` on the run")
            return rows
        rough = terms.scores(options)[rows]
        return np.sort(rows[np.argpartition(-rough, count)[:count]])

    def _summed_gains(self, line: Batch, options: DecodingOptions) -> np.ndarray:
        """[N] each reply's PMI by Eq. 7, as if its tokens began a reply of the usual length."""
        assert options.backward_model != CONTRASTIVE
        tokens = self._distinct_tokens
        lengths = np.full(len(tokens), max(2, round(float(self.lengths.mean()))))
        (scores,) = line.backward_scores([Placed(tokens, np.zeros_like(tokens), lengths)], options)
        gains = np.zeros(len(self.backend.vocabulary), np.float32)
        gains[tokens] = scores.gains
        return np.add.reduceat(gains[self._tokens], self._starts[:-1])

    @cached_property
    def _distinct_tokens(self) -> np.ndarray:
        return np.unique(self._tokens).astype(np.int64)

    @cached_property
    def _normalised(self) -> list[str]:
        return list(map(self.backend.vocabulary.codec.normalise, self.texts))

    @cached_property
    def _spellings(self) -> TokenSpellings:
        return token_spellings([f" {text}" for text in self._normalised])


def _holds_in_order(text: str, phrases: Iterable[str]) -> bool:
    end = 0
    for phrase in phrases:
        if (start := text.find(phrase, end)) < 0:
            return False
        end = start + len(phrase)
    return True


def _wanted(options: DecodingOptions) -> int:
    """How many replies the N-best list is chosen from, at the least."""
    return options.nbest * (VARIED_POOL if options.varied else 1)


def _drawn(candidates: list[Candidate], sampler: Sampler, count: int) -> list[Candidate]:
    """Draw without replacement, in proportion to exp(score / temperature), by Gumbel's trick."""
    logits = np.array([candidate.score for candidate in candidates]) / sampler.temperature
    logits = sampler.cut(logits - logits.max())
    order = np.argsort(-logits - sampler.random.gumbel(size=len(logits)))
    kept = order[: min(count, np.isfinite(logits).sum())]
    return [candidates[place] for place in sorted(kept)]
