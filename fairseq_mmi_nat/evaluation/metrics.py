"""BLEU, chrF and the measures of diversity, each as a function of sums over lines."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import choose_tokenizer, open_tokenizer
from fairseq_mmi_nat.common.writing import sample_text
from fairseq_mmi_nat.errors import UserError, import_extra
from fairseq_mmi_nat.evaluation.bootstrap import Statistic, mean, ratio
from fairseq_mmi_nat.evaluation.options import References, Runs, ScoringOptions, reference_sets
from fairseq_mmi_nat.evaluation.stopwords import NO_LIST, StopWords, Tokens, choose_stopwords


def distinct(
    lines: Sequence[Sequence[Hashable]], ngrams: Callable[[Any], Iterable[Hashable]] = iter
) -> Statistic:
    """Different n-grams over all n-grams, given the tokens of each line.

    Counting again in a resample would take a line drawn twice for a dull system, and put the
    whole interval below the estimate. So each line carries its jackknife influence: the n-grams
    that only it has, plus an even share of the rest. These add up to the corpus's count.
    """
    lines_with = Counter(chain.from_iterable(set(ngrams(line)) for line in lines))
    unique = [sum(lines_with[ngram] == 1 for ngram in set(ngrams(line))) for line in lines]
    shared = len(lines_with) - sum(unique)
    rows = np.column_stack([unique, [len(list(ngrams(line))) for line in lines]])
    # A resample has as many lines as the corpus, so the even shares always add up to `shared`.
    return Statistic(rows, lambda t: min((t[0] + shared) / t[1], 1.0) if t[1] else 0.0)


def split_compounds(line: str) -> str:
    """Split words at hyphens, as fairseq's compound_split_bleu.sh does."""
    return re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line)


def _pretokenizer(language: str, compound_split: bool) -> Callable[[str], str]:
    """Return what both sides go through before tokenised BLEU splits them at spaces."""
    tokenize: Callable[[str], str] = str
    if language != "none":
        moses = import_extra("sacremoses", "moses").MosesTokenizer(language)
        tokenize = partial(moses.tokenize, escape=False, return_str=True)
    return (lambda line: split_compounds(tokenize(line))) if compound_split else tokenize


class _Overlap:
    """A sacrebleu metric, split into the n-gram counts of each line and the score of their sums."""

    def __init__(
        self, metric: BLEU | CHRF, references: list[list[str]], prepare: Callable[[str], str] = str
    ) -> None:
        self.metric = metric
        self._references = references
        self._prepare = prepare
        ngrams = cache(self._reference_ngrams)
        self._cached_count = cache(lambda line, text: self._count(text, ngrams(line)))
        metric._cache_references([[""]] * len(references))  # sets the signature's nrefs

    def of_runs(self, runs: Runs) -> list[Statistic]:
        """Measure all runs in one pass, keeping no reference's n-grams (tens of kilobytes each)."""
        rows = []
        for line in progress(range(len(runs[0])), "evaluating", "lines"):
            ngrams = self._reference_ngrams(line)
            texts = [run[line] for run in runs]
            counts = {text: self._count(text, ngrams) for text in set(texts)}
            rows.append(np.array([counts[text] for text in texts]))
        return [Statistic(run_rows, self._score) for run_rows in np.stack(rows, 1)]

    def of_trial(self, hypotheses: Sequence[str]) -> Statistic:
        """Measure one run and cache the work, since most lines recur in tuning's next trial."""
        rows = [self._cached_count(line, text) for line, text in enumerate(hypotheses)]
        return Statistic(np.array(rows), self._score)

    def _reference_ngrams(self, line: int) -> Any:
        texts = [[self._prepare(lines[line])] for lines in self._references]
        return self.metric._cache_references(texts)[0]

    def _count(self, text: str, ngrams: Any) -> np.ndarray:
        segment = self.metric._preprocess_segment(self._prepare(text))
        return np.array(self.metric._compute_segment_statistics(segment, ngrams), np.int32)

    def _score(self, totals: list[float]) -> float:
        return min(self.metric._compute_score_from_stats(list(map(int, totals))).score, 100.0)


class Scorer:
    """Scores hypotheses against fixed references, quickly where lines recur, as in tuning.

    Args:
        references: One reference for each test line or, as in sacrebleu, several such lists.
        options: How the text is tokenised, and whether to add tokenised BLEU.
        sources: The source of each test line. With them, the echo rate is measured too.
    """

    def __init__(
        self,
        references: References,
        options: ScoringOptions | None = None,
        sources: Sequence[str] | None = None,
    ) -> None:
        self._references = sets = reference_sets(references)
        options = options or ScoringOptions()
        tokenizer = choose_tokenizer(options.tokenize, list(chain(*sets)))
        self.options = replace(options, tokenize=tokenizer)
        self._tokenizer = open_tokenizer(tokenizer)
        self._overlaps = {
            "bleu": _Overlap(BLEU(lowercase=options.lowercase, tokenize=tokenizer), sets),
            "chrf": _Overlap(CHRF(lowercase=options.lowercase), sets),
        }
        if options.tokenized_bleu is not None:
            unsmoothed = BLEU(lowercase=options.lowercase, tokenize="none", smooth_method="none")
            prepare = _pretokenizer(options.tokenized_bleu, options.compound_split)
            self._overlaps["tokenized_bleu"] = _Overlap(unsmoothed, sets, prepare)
        self._sources = None if sources is None else list(map(self.tokens, sources))

    @cached_property
    def stopwords(self) -> StopWords:
        sample = sample_text(list(chain(*self._references))).split("\n")
        return choose_stopwords(self.options.stopwords, sample, self.tokens)

    def tokens(self, text: str) -> Tokens:
        """Tokenise for every measure but BLEU and chrF: with BLEU's tokeniser, in lower case."""
        return tuple(map(sys.intern, self._tokenizer(text.lower().rstrip()).split()))

    def score(self, hypotheses: Sequence[str]) -> dict[str, float]:
        """Measure `hypotheses`, one for each test line, without intervals.

        The keys are bleu, bleu2, chrf, distinct1, distinct2, avg_length, repeat_rate, length_ratio
        and, with sources, echo_rate.
        """
        self._check_size(hypotheses)
        statistics = {name: metric.of_trial(hypotheses) for name, metric in self._overlaps.items()}
        statistics |= self._token_statistics(list(map(self.tokens, hypotheses)))
        scores = {name: statistic.value() for name, statistic in statistics.items()}
        # sacrebleu's counts: two lengths, the matches of orders 1 to 4, and their totals.
        length, reference_length, *counts = statistics["bleu"].rows.sum(0).tolist()
        bleu2 = BLEU.compute_bleu(
            counts[:2], counts[4:6], length, reference_length, "exp", max_ngram_order=2
        )
        return scores | {"bleu2": min(bleu2.score, 100.0), "length_ratio": float(bleu2.ratio)}

    def statistics(self, runs: Runs) -> Iterator[dict[str, Statistic]]:
        """For each run, yield the per-line counts of every measure that needs no training."""
        for run in runs:
            self._check_size(run)
        overlaps = {name: metric.of_runs(runs) for name, metric in self._overlaps.items()}
        for index, run in enumerate(runs):
            replies = list(map(self.tokens, run))
            statistics = {name: by_run[index] for name, by_run in overlaps.items()}
            statistics |= self._token_statistics(replies)
            if self.stopwords.name != NO_LIST:
                stops = [sum(self.stopwords.mark(reply)) for reply in replies]
                statistics["stopword_rate"] = ratio(stops, list(map(len, replies)))
            [(commonest, _)] = Counter(replies).most_common(1)
            statistics["commonest_rate"] = mean([reply == commonest for reply in replies])
            yield statistics

    def signatures(self) -> dict[str, str]:
        """Describe the settings, in sacrebleu's notation, so that a reader can repeat them."""
        options = self.options
        signatures = {name: str(o.metric.get_signature()) for name, o in self._overlaps.items()}
        if language := options.tokenized_bleu:
            split = "yes" if options.compound_split else "no"
            signatures["tokenized_bleu"] += f"|moses:{language}|compound-split:{split}"
        signatures["tokens"] = f"case:lc|tok:{options.tokenize}|stopwords:{self.stopwords.name}"
        return signatures

    def _check_size(self, hypotheses: Sequence[str]) -> None:
        if len(hypotheses) != len(self._references[0]):
            raise UserError(
                f"there are {len(hypotheses)} hypotheses and {len(self._references[0])} "
                "references: give one hypothesis for each reference"
            )

    def _token_statistics(self, replies: Sequence[Tokens]) -> dict[str, Statistic]:
        statistics = {}
        if self._sources is not None:
            content = [self.stopwords.content_words(reply) for reply in replies]
            pairs = zip(content, map(set, self._sources), strict=True)
            echoed = [sum(word in source for word in words) for words, source in pairs]
            statistics["echo_rate"] = ratio(echoed, list(map(len, content)))
        lengths = np.array([len(reply) for reply in replies])
        repeats = [sum(left == right for left, right in pairwise(reply)) for reply in replies]
        return statistics | {
            "distinct1": distinct(replies),
            "distinct2": distinct(replies, pairwise),
            "avg_length": mean(lengths),
            "repeat_rate": ratio(repeats, np.maximum(lengths - 1, 0)),
        }
