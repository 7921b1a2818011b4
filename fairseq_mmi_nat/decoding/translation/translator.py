"""Decoding the sentences of many lines together, and making each line's N-best list of theirs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import composed, join_text
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens, joined
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.spelling import Speller
from fairseq_mmi_nat.decoding.translation.glossary import IMPOSSIBLE, shared_out
from fairseq_mmi_nat.decoding.translation.reading import Reader, Wishes, language_code
from fairseq_mmi_nat.decoding.translation.sentence import Align, Sentence
from fairseq_mmi_nat.search.constraints.phrases import EDGE, folded
from fairseq_mmi_nat.search.kbest import best_combinations
from fairseq_mmi_nat.text.alignment import UNIT, best_stretch, link_probs
from fairseq_mmi_nat.text.sentences import Extent, split_text
from fairseq_mmi_nat.text.words import WORD, capitalised

Decode = Callable[[Sequence[Tokens], DecodingOptions], NBest]
Answer = tuple[list[Candidate], list[str]]
"""A line's candidates and their texts."""

MOST_REQUIRED = 6  # stand-ins that a search is made to write; more are placed by alignment
TRIED_COMBINATIONS = 4  # for each text that is wanted, since some spell the same


@dataclass
class _Job:
    """A sentence, with its share of the line's constraints and then its translations."""

    sentence: Sentence
    prefix: str = ""
    required: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    forces_stand_ins: bool = False

    def constraints(self) -> tuple[str, tuple[str, ...]]:
        """The prefix and the required words, as the model is to write them."""
        required = list(map(self.sentence.with_stand_ins, self.required))
        if self.forces_stand_ins:
            stand_ins = [kept.stand_in for kept in self.sentence.kept]
            required += [IN_ORDER.join([x] * stand_ins.count(x)) for x in dict.fromkeys(stand_ins)]
        return self.prefix and self.sentence.with_stand_ins(self.prefix), tuple(required)


@dataclass
class _Line:
    text: str
    jobs: list[_Job]
    opening: str  # what stands before the first job's translation


class Translator:
    """Translates lines as people write them, with any system."""

    def __init__(self, decoder: Decoder, speller: Speller) -> None:
        self.decoder, self.speller, self.vocabulary = decoder, speller, decoder.vocabulary
        self.reader = Reader(speller)
        self.language = language_code(self.vocabulary.facts.target_lang)

    def translate(
        self, texts: Sequence[str], options: DecodingOptions, decode: Decode
    ) -> list[Answer]:
        """`decode` is `Decoder.decode` with the rest of the caller's arguments."""
        lines = [self._line(text, options, decode) for text in texts]
        # Each line's first sentence has the line's own row, on which its samples depend.
        jobs = [line.jobs[0] if line.jobs else None for line in lines]
        jobs += [job for line in lines for job in line.jobs[1:]]
        self._run(jobs, options, decode)
        self._retry([job for job in jobs if job and self._lost_spans(job)], options, decode)
        return [self._answer(line, options) for line in lines]

    def _line(self, given: str, options: DecodingOptions, decode: Decode) -> _Line:
        text, bans = composed(given), options.ban_words
        wishes = Wishes(bool(options.require_words), partial(_holds, bans) if bans else None)
        sentences = self.reader.sentences(text, wishes)
        if not sentences and (options.require_words or options.prefix) and text.strip():
            sentences = [Sentence(Extent(0, len(text)), text)]
        if not sentences:
            return _Line(given, [], given)
        line = _Line(text, list(map(_Job, sentences)), text[: sentences[0].extent.start])
        if options.prefix:
            self._share_prefix(line, options.prefix.lstrip())
        if options.require_words:
            losses = partial(self._losses, line.jobs, options, decode)
            shares = shared_out(options.require_words, len(line.jobs), losses)
            for job, required in zip(line.jobs, shares, strict=True):
                job.required = required
        return line

    def _share_prefix(self, line: _Line, prefix: str) -> None:
        """The whole sentences of a prefix are the translations of as many of the line's."""
        starts = split_text(self.language, prefix)[: len(line.jobs) - 1]
        if starts:
            line.opening, line.jobs = prefix[: starts[-1]], line.jobs[len(starts) :]
        line.jobs[0].prefix = prefix.removeprefix(line.opening)

    def _losses(
        self, jobs: list[_Job], options: DecodingOptions, decode: Decode, phrase: str
    ) -> list[float]:
        """By how much each sentence's best score falls if it must hold the phrase."""
        free, bound = ([_Job(job.sentence, "", own) for job in jobs] for own in ([], [phrase]))
        self._run([*free, *bound], replace(options, nbest=1, varied=False, sampling=False), decode)
        best = ((x.candidates[0], y.candidates[0]) for x, y in zip(free, bound, strict=True))
        # A score is a mean over the tokens, and a long sentence would hide the phrase's cost.
        return [
            IMPOSSIBLE if y.withheld else (x.score - y.score) * len(y.tokens) ** options.lenpen
            for x, y in best
        ]

    def _run(self, jobs: Sequence[_Job | None], options: DecodingOptions, decode: Decode) -> None:
        """Decode the jobs, together where their constraints are the same."""
        alike: dict[tuple[str, tuple[str, ...]], list[_Job | None]] = defaultdict(list)
        for job in jobs:
            alike[job.constraints() if job else ("", ())].append(job)
        for (prefix, required), group in alike.items():
            own = options
            if prefix or required or options.prefix or options.require_words:
                own = replace(options, prefix=prefix or None, require_words=required)  # type: ignore[arg-type]
            sources = [self.vocabulary.source_ids(x.sentence.text) if x else [] for x in group]
            for job, candidates in zip(group, decode(sources, own), strict=True):
                if job:
                    job.candidates = candidates

    def _lost_spans(self, job: _Job) -> bool:
        if not 0 < len(job.sentence.kept) <= MOST_REQUIRED or job.candidates[0].withheld:
            return False
        texts = (self.vocabulary.text(candidate.tokens) for candidate in job.candidates)
        return not all(map(job.sentence.is_carried_by, texts))

    def _retry(self, jobs: list[_Job], options: DecodingOptions, decode: Decode) -> None:
        """Search again, now with the stand-ins as required words."""
        again = [
            replace(job, sentence=job.sentence.slotted or job.sentence, forces_stand_ins=True)
            for job in jobs
        ]
        self._run(again, options, decode)
        for job, second in zip(jobs, again, strict=True):
            if not second.candidates[0].withheld:
                job.sentence, job.candidates = second.sentence, second.candidates

    def _answer(self, line: _Line, options: DecodingOptions) -> Answer:
        if not line.jobs:
            return [Candidate(())], [line.text]
        for job in line.jobs:
            if job.candidates[0].withheld:
                return job.candidates, [""]
        texts = [[self._text(job, x, options) for x in job.candidates] for job in line.jobs]
        candidates, whole = [], []
        for choice in _choices(line.jobs, options):
            text = _assembled(line, [own[n] for own, n in zip(texts, choice, strict=True)])
            if options.sampling or text not in whole:
                parts = zip(line.jobs, choice, strict=True)
                candidates.append(joined([job.candidates[n] for job, n in parts]))
                whole.append(text)
            if len(whole) == options.nbest:
                break
        return candidates, whole

    def _text(self, job: _Job, candidate: Candidate, options: DecodingOptions) -> str:
        sentence = job.sentence
        text = self.vocabulary.reply_text(candidate, job.constraints()[0])
        align = partial(self._links, options)
        if sentence.is_padded and not (job.prefix or job.required):
            text = _without_padding(sentence, text, align)
        if sentence.extent.continues and not job.prefix:
            text = WORD.sub(self._as_inner, text, count=1)
        elif sentence.is_title and not job.prefix:
            text = capitalised(text)
        if not sentence.is_shouted:
            return sentence.restored(text, align, str)
        text = sentence.restored(text, align, self._in_capitals)
        for typed in filter(None, [job.prefix, *IN_ORDER.join(job.required).split(IN_ORDER)]):
            text = text.replace(self._in_capitals(typed), typed, 1)
        return text

    def _as_inner(self, word: "Sequence[str]") -> str:
        """Without its capital, unless it usually has one, as "I" has."""
        return min(word[0], word[0][0].lower() + word[0][1:], key=self.speller.target_cost)

    def _in_capitals(self, text: str) -> str:
        return (text.replace("i", "İ") if self.language in ("tr", "az") else text).upper()

    def _links(self, options: DecodingOptions, source: list[str], target: list[str]) -> np.ndarray:
        return link_probs(
            [(unit, self.speller.tokens(unit) or [UNK]) for unit in source],
            [(unit, self.vocabulary.reply_ids(unit) or [UNK]) for unit in target],
            self.decoder.backend.table(options),
        )


def _without_padding(sentence: Sentence, translation: str, align: Align) -> str:
    """Of "A dog." for "Hund", the part that the word accounts for."""
    if not (units := list(UNIT.finditer(translation))):
        return translation
    links = align(UNIT.findall(sentence.text)[:1], [unit[0] for unit in units])
    kept = best_stretch(links, range(1), [range(len(units))])
    return translation[units[kept[0]].start() : units[kept[-1]].end()]


def _choices(jobs: Sequence[_Job], options: DecodingOptions) -> Iterator[tuple[int, ...]]:
    """For each of a line's texts, the rank of each sentence's translation."""
    counts = [len(job.candidates) for job in jobs]
    if options.sampling or options.varied or len(jobs) == 1:  # each list has an order of its own
        return (tuple(min(rank, count - 1) for count in counts) for rank in range(max(counts)))
    best = best_combinations([[x.score for x in job.candidates] for job in jobs])
    return (choice for _, choice in islice(best, TRIED_COMBINATIONS * options.nbest))


def _assembled(line: _Line, translations: Sequence[str]) -> str:
    """Put translations in their sentences' places. Chinese has no space where English needs one."""
    extents = [job.sentence.extent for job in line.jobs]
    starts = [*(extent.start for extent in extents[1:]), len(line.text)]
    parts = [line.opening]
    for extent, start, text, after in zip(
        extents, starts, translations, [*translations[1:], ""], strict=True
    ):
        gap = line.text[extent.end : start]
        needs_space = not gap and " " in join_text([text[-1:], after[:1]])
        parts += [text, " " if needs_space else gap]
    return "".join(parts)


@lru_cache(8)
def _folded_bans(phrases: Sequence[str]) -> list[str]:
    return [f"{EDGE}{folded(phrase).strip(EDGE)}{EDGE}" for phrase in phrases]


def _holds(phrases: Sequence[str], text: str) -> bool:
    """Whether a text holds one of these banned phrases."""
    return any(map(f"{EDGE}{folded(text)}{EDGE}".__contains__, _folded_bans(phrases)))
