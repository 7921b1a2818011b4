"""Every measure as a function of sums over lines, which makes tuning and the bootstrap cheap."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import choose_tokenizer, open_tokenizer
from fairseq_mmi_nat.common.writing import sample_text
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.stopwords import StopWords, uncontracted
from fairseq_mmi_nat.evaluation.text import (
    References,
    ScoringOptions,
    Tokens,
    reference_sets,
    tokenized_bleu_preparer,
)

_ALPHANUMERIC = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Statistic:
    rows: np.ndarray
    """Counts, one row for each line of the corpus."""
    from_totals: Callable[[list[float]], float]
    """The measure, given the sum of any sample of the rows."""

    def value(self) -> float:
        return self.from_totals(self.rows.sum(0).tolist())


def ratio(numerators: Sequence[float] | np.ndarray, denominators: np.ndarray) -> Statistic:
    """One sum over another, and 0 where there is nothing to count."""
    rows = np.column_stack([numerators, denominators]).astype(np.float64)
    return Statistic(rows, lambda totals: totals[0] / totals[1] if totals[1] else 0.0)


def distinct(
    lines: Sequence[Sequence[Hashable]], ngrams: Callable[[Any], Iterable[Hashable]] = iter
) -> Statistic:
    """Different n-grams over all n-grams, given the tokens of each line.

    Counting again in a resample would take a line drawn twice for a dull system, and put the
    whole interval below the estimate. So each line carries its jackknife influence: the n-grams
    that only it has, plus an even share of the rest. These add up to the corpus's count.
    """
    lines_with = Counter(chain.from_iterable(set(ngrams(line)) for line in lines))
    own = [sum(lines_with[ngram] == 1 for ngram in set(ngrams(line))) for line in lines]
    shared = len(lines_with) - sum(own)
    rows = np.column_stack([own, [len(list(ngrams(line))) for line in lines]]).astype(np.float64)
    # A resample has as many lines as the corpus, so the even shares always add up to `shared`.
    return Statistic(rows, lambda t: min((t[0] + shared) / t[1], 1.0) if t[1] else 0.0)


class _Overlap:
    """A sacrebleu metric split into its two halves: counts of a line, and a score of sums."""

    def __init__(
        self, metric: BLEU | CHRF, references: int, prepare: Callable[[str], str] = str
    ) -> None:
        self.metric = metric
        self._prepare = prepare
        blank = self.ngrams([""] * references)  # which also settles the signature's nrefs
        self.width = len(self.counts(blank, ""))

    def ngrams(self, references: Sequence[str]) -> Any:
        """Those of one sentence take tens of kilobytes."""
        return self.metric._cache_references([[self._prepare(text)] for text in references])[0]

    def counts(self, ngrams: Any, text: str) -> list[int]:
        segment = self.metric._preprocess_segment(self._prepare(text))
        return self.metric._compute_segment_statistics(segment, ngrams)

    def from_totals(self, totals: list[float]) -> float:
        return min(self.metric._compute_score_from_stats(list(map(int, totals))).score, 100.0)


def _bleu2(totals: list[float]) -> float:
    length, reference_length, *counts = map(int, totals)
    score = BLEU.compute_bleu(
        counts[:2], counts[4:6], length, reference_length, "exp", max_ngram_order=2
    )
    return min(score.score, 100.0)


class Scorer:
    """Scores hypotheses against fixed references."""

    def __init__(
        self,
        references: References,
        options: ScoringOptions | None = None,
        sources: Sequence[str] | None = None,
    ) -> None:
        """With the `sources` it measures echo too."""
        sets = reference_sets(references)
        self._references = list(zip(*sets, strict=True))
        self._all_references = list(chain(*sets))
        self._size = len(self._references)
        options = options or ScoringOptions()
        tokenizer = choose_tokenizer(options.tokenize, self._all_references)
        self.options = options = replace(options, tokenize=tokenizer)
        self._tokenizer = open_tokenizer(tokenizer)
        self._overlaps = {
            "bleu": _Overlap(BLEU(lowercase=options.lowercase, tokenize=tokenizer), len(sets)),
            "chrf": _Overlap(CHRF(lowercase=options.lowercase), len(sets)),
        }
        if options.tokenized_bleu is not None:
            self._overlaps["tokenized_bleu"] = _Overlap(
                BLEU(lowercase=options.lowercase, tokenize="none", smooth_method="none"),
                len(sets),
                tokenized_bleu_preparer(options.tokenized_bleu, options.compound_split),
            )
        self._ngrams: dict[int, list[Any]] = {}
        self._seen: dict[tuple[int, str], tuple[Tokens, np.ndarray]] = {}
        self._sources = None if sources is None else [self.tokens(x) for x in sources]

    @cached_property
    def stopwords(self) -> StopWords:
        sample = [self.tokens(line) for line in sample_text(self._all_references).split("\n")]
        return StopWords.choose(self.options.stopwords, sample, self.tokens)

    def _content_words(self, reply: Tokens) -> list[str]:
        """They have a letter or a digit, and are no stop word, contracted or not."""
        marked = zip(reply, self.stopwords.mark(tuple(map(uncontracted, reply))), strict=True)
        return [word for word, stop in marked if not stop and _ALPHANUMERIC.search(word)]

    def _echo(self, replies: Sequence[Tokens]) -> dict[str, Statistic]:
        if self._sources is None:
            return {}
        content = [self._content_words(reply) for reply in replies]
        pairs = zip(content, map(set, self._sources), strict=True)
        echoed = [sum(word in source for word in words) for words, source in pairs]
        return {"echo_rate": ratio(echoed, np.array([len(words) for words in content]))}

    def tokens(self, text: str) -> Tokens:
        """The one tokenisation of every measure but BLEU and chrF: BLEU's, in lower case."""
        return tuple(map(sys.intern, self._tokenizer(text.lower().rstrip()).split()))

    def score(self, hypotheses: Sequence[str]) -> dict[str, float]:
        """The measures that tuning needs. It remembers each (line, text) that it has seen.

        They are bleu, bleu2, chrf, distinct1, distinct2, avg_length, repeat_rate, length_ratio
        and, with sources, echo_rate.
        """
        self._check_size(hypotheses)
        replies, counts = zip(*map(self._remembered, range(self._size), hypotheses), strict=True)
        statistics = self._measure(replies, np.array(counts))
        scores = {name: statistic.value() for name, statistic in statistics.items()}
        totals = statistics["bleu"].rows.sum(0).tolist()
        length_ratio = totals[0] / totals[1] if totals[1] else 0.0
        return scores | {"bleu2": _bleu2(totals), "length_ratio": length_ratio}

    def statistics(self, hypotheses: Sequence[str]) -> dict[str, Statistic]:
        """Every measure of the table that needs no training, line by line."""
        return next(self.statistics_of_each([hypotheses]))

    def statistics_of_each(self, runs: Sequence[Sequence[str]]) -> Iterator[dict[str, Statistic]]:
        """All runs meet a reference together, so that its n-grams are found once and not kept."""
        for run in runs:
            self._check_size(run)
        width = sum(overlap.width for overlap in self._overlaps.values())
        counts = np.empty((len(runs), self._size, width), np.int32)
        for line in progress(range(self._size), "evaluating", "lines"):
            ngrams, texts = self._reference_ngrams(line), [run[line] for run in runs]
            found = {text: self._counts(ngrams, text) for text in set(texts)}
            counts[:, line] = [found[text] for text in texts]
        for run, own in zip(runs, counts, strict=True):
            replies = [self.tokens(text) for text in run]
            yield self._measure(replies, own) | self._dullness(replies)

    def _dullness(self, replies: Sequence[Tokens]) -> dict[str, Statistic]:
        [(commonest, _)] = Counter(replies).most_common(1)
        return {
            "stopword_rate": ratio(
                [sum(self.stopwords.mark(reply)) for reply in replies],
                np.array([len(reply) for reply in replies]),
            ),
            "commonest_rate": ratio([reply == commonest for reply in replies], np.ones(self._size)),
        }

    def signatures(self) -> dict[str, str]:
        """What a reader needs in order to get the same figures."""
        options = self.options
        signatures = {name: str(o.metric.get_signature()) for name, o in self._overlaps.items()}
        if options.tokenized_bleu is not None:
            split = "yes" if options.compound_split else "no"
            signatures["tokenized_bleu"] += (
                f"|moses:{options.tokenized_bleu}|compound-split:{split}"
            )
        stopwords = self.stopwords.name
        return signatures | {"tokens": f"case:lc|tok:{options.tokenize}|stopwords:{stopwords}"}

    def _check_size(self, hypotheses: Sequence[str]) -> None:
        if len(hypotheses) != self._size:
            raise UserError(
                f"there are {len(hypotheses)} hypotheses and {self._size} references: "
                "give one hypothesis for each reference"
            )

    def _reference_ngrams(self, line: int) -> list[Any]:
        return [overlap.ngrams(self._references[line]) for overlap in self._overlaps.values()]

    def _counts(self, ngrams: list[Any], text: str) -> list[int]:
        """Those of every overlap, in one row."""
        pairs = zip(self._overlaps.values(), ngrams, strict=True)
        return [count for overlap, own in pairs for count in overlap.counts(own, text)]

    def _remembered(self, line: int, text: str) -> tuple[Tokens, np.ndarray]:
        if (line, text) not in self._seen:
            if line not in self._ngrams:
                self._ngrams[line] = self._reference_ngrams(line)
            counts = np.array(self._counts(self._ngrams[line], text))
            self._seen[line, text] = self.tokens(text), counts
        return self._seen[line, text]

    def _measure(self, replies: Sequence[Tokens], counts: np.ndarray) -> dict[str, Statistic]:
        ends = np.cumsum([overlap.width for overlap in self._overlaps.values()])
        columns = zip(self._overlaps.items(), np.hsplit(counts, ends[:-1]), strict=True)
        overlaps = {
            name: Statistic(own.astype(np.float64), overlap.from_totals)
            for (name, overlap), own in columns
        }
        lengths = np.array([len(reply) for reply in replies])
        repeats = [sum(left == right for left, right in pairwise(reply)) for reply in replies]
        return (
            overlaps
            | self._echo(replies)
            | {
                "distinct1": distinct(replies),
                "distinct2": distinct(replies, pairwise),
                "avg_length": ratio(lengths, np.ones(self._size)),
                "repeat_rate": ratio(repeats, np.maximum(lengths - 1, 0)),
            }
        )
