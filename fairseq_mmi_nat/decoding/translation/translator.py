"""Decoding the sentences of many lines together, and making each line's N-best list of theirs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

import numpy as np
import regex

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import composed, join_text, language_code
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens, joined
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.spelling import Speller
from fairseq_mmi_nat.decoding.translation.constraints import (
    IMPOSSIBLE,
    is_banned,
    phrases_of,
    shared_out,
    still_required,
    too_many_to_share,
    whole,
)
from fairseq_mmi_nat.decoding.translation.reading import Constrained, Reader
from fairseq_mmi_nat.decoding.translation.sentence import Align, Sentence
from fairseq_mmi_nat.search.kbest import best_combinations
from fairseq_mmi_nat.text.alignment import UNIT, best_stretch, link_probs
from fairseq_mmi_nat.text.markup import Mark, find_marks
from fairseq_mmi_nat.text.sentences import split_text
from fairseq_mmi_nat.text.words import WORD, Edit, capitalised, edited

Decode = Callable[[Sequence[Tokens], DecodingOptions], NBest]
Answer = tuple[list[Candidate], list[str]]
"""A line's candidates and their texts."""

MOST_REQUIRED = 6  # stand-ins that a search is made to write; more are placed by alignment
UNTRANSLATABLE = "it has nothing to translate, and does not meet the constraints as it stands"
BANNED = "each translation that was found holds a banned phrase"
TRIED_COMBINATIONS = 4  # for each text that is wanted, since some spell the same


@dataclass
class _Job:
    """A sentence, with its share of the line's constraints and then its translations."""

    sentence: Sentence
    prefix: str = ""
    required: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    typed_marks: list[Mark] = field(default_factory=list)  # which the prefix holds already
    forces_stand_ins: bool = False

    def constraints(self) -> tuple[str, tuple[str, ...]]:
        """The prefix and the required words, as the model is to write them."""
        required = list(map(self.sentence.with_stand_ins, self.required))
        if self.forces_stand_ins:
            stand_ins = [kept.stand_in for kept in self.sentence.kept]
            required += [IN_ORDER.join([x] * stand_ins.count(x)) for x in dict.fromkeys(stand_ins)]
        prefix = _without_marks(self.prefix) if self.typed_marks else self.prefix
        return prefix and self.sentence.with_stand_ins(prefix), tuple(required)


@dataclass
class _Line:
    text: str
    jobs: list[_Job]
    opening: str  # what stands before the first job's translation
    problem: str = ""  # why it is refused


class Translator:
    """Translates lines as people write them, with any system."""

    def __init__(self, decoder: Decoder, speller: Speller) -> None:
        self.decoder, self.speller, self.vocabulary = decoder, speller, decoder.vocabulary
        self.reader = Reader(speller, decoder.backend.table(decoder.options))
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
        text, prefix = composed(given), (options.prefix or "").lstrip()
        entries = options.require_words or ()
        asked = Constrained(" ".join([prefix, *entries]), bool(entries), options.ban_words)
        sentences = self.reader.sentences(text, asked)
        if not sentences and still_required(entries, text):  # the glossary may be for its one word
            sentences = self.reader.sentences(text, replace(asked, copies_names=False))
        if not sentences:
            return _Line(given, [], given)
        if entries and (problem := too_many_to_share(entries, len(sentences))):
            return _Line(given, [], given, problem)
        line = _Line(text, list(map(_Job, sentences)), text[: sentences[0].extent.start])
        if prefix:
            self._share_prefix(line, prefix)
        if entries:
            self._share_phrases(line, entries, options, decode)
        return line

    def _share_prefix(self, line: _Line, prefix: str) -> None:
        """The whole sentences of a prefix are the translations of as many of the line's."""
        probe = f"{prefix}X" if prefix[-1].isspace() else prefix  # "It is. " has ended its sentence
        if starts := split_text(self.language, probe)[: len(line.jobs) - 1]:
            line.opening, line.jobs = prefix[: starts[-1]], line.jobs[len(starts) :]
        job = line.jobs[0]
        job.prefix = prefix.removeprefix(line.opening)
        typed = [mark.text for mark in find_marks(job.prefix)]
        for anchored in job.sentence.marks:
            if anchored.mark.text in typed:
                typed.remove(anchored.mark.text)
                job.typed_marks.append(anchored.mark)

    def _share_phrases(
        self, line: _Line, entries: Sequence[str], options: DecodingOptions, decode: Decode
    ) -> None:
        """Each required phrase goes into the sentence whose best score it lowers least."""
        plain = replace(options, nbest=1, varied=False, sampling=False)

        @cache
        def best(*required: str) -> list[Candidate]:
            jobs = [_Job(job.sentence, required=[*required]) for job in line.jobs]
            self._run(jobs, plain, decode)
            return [job.candidates[0] for job in jobs]

        def losses(phrase: str) -> list[float]:
            # A score is a mean over the tokens, and a long sentence would hide the phrase's cost.
            return [
                IMPOSSIBLE if y.withheld else (x.score - y.score) * len(y.tokens) ** options.lenpen
                for x, y in zip(best(), best(phrase), strict=True)
            ]

        kept = _assembled(line, [_protected(job.sentence) for job in line.jobs])
        shares = shared_out(still_required(entries, kept), len(line.jobs), losses)
        for job, required in zip(line.jobs, shares, strict=True):
            job.required = required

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
            replace(job, sentence=job.sentence.second_try(), forces_stand_ins=True)
            for job in jobs
            if job.sentence.second_try
        ]
        self._run(again, options, decode)
        for job, second in zip(jobs, again, strict=True):
            if not second.candidates[0].withheld:
                job.sentence, job.candidates = second.sentence, second.candidates

    def _answer(self, line: _Line, options: DecodingOptions) -> Answer:
        if not line.jobs:
            return _withheld(line.problem) if line.problem else _untranslated(line.text, options)
        for job in line.jobs:
            if job.candidates[0].withheld:
                return job.candidates, [""]
        texts = [[self._text(line, job, x, options) for x in job.candidates] for job in line.jobs]
        candidates, results = [], []
        for choice in _choices(line.jobs, options):
            text = _assembled(line, [own[n] for own, n in zip(texts, choice, strict=True)])
            if (options.sampling or text not in results) and not _shows_ban(text, options):
                parts = zip(line.jobs, choice, strict=True)
                candidates.append(joined([job.candidates[n] for job, n in parts]))
                results.append(text)
            if len(results) == options.nbest:
                break
        return (candidates, results) if results else _withheld(BANNED)

    def _text(self, line: _Line, job: _Job, candidate: Candidate, options: DecodingOptions) -> str:
        """A sentence's finished translation. If the model has written nothing, the source."""
        sentence, prefix = job.sentence, job.constraints()[0]
        typed = list(map(sentence.with_stand_ins, phrases_of([job.prefix, *job.required])))
        text = self.vocabulary.reply_text(candidate, prefix)
        align = partial(self._links, options)
        if sentence.is_padded and not typed:
            text = _without_padding(sentence, text, align)
        if sentence.extent.continues and not prefix:
            text = WORD.sub(self._as_inner, text, count=1)
        elif sentence.is_title and not text.startswith(tuple(typed)):
            text = capitalised(text)
        if job.typed_marks and text.startswith(prefix.strip()):
            marked = sentence.with_stand_ins(job.prefix).strip()
            text, prefix = marked + text.removeprefix(prefix.strip()), marked
        if typed:
            is_own_ending = any(text.endswith(x) and not x[-1].isalnum() for x in typed)
            marks = [x for x in sentence.marks if x.mark not in job.typed_marks]
            sentence = replace(
                sentence, marks=marks, ending=None if is_own_ending else sentence.ending
            )
        recase = self._in_capitals if sentence.is_shouted else str
        text = sentence.restored(
            text, align, recase, len(prefix.rstrip()) if job.typed_marks else 0
        )
        if sentence.is_shouted:
            text = self._as_typed(text, job)
        return text or line.text[sentence.extent.start : sentence.extent.end]

    def _as_typed(self, shouted: str, job: _Job) -> str:
        """A prefix and a required phrase keep their own capitals."""
        for phrase in phrases_of(job.required):
            if found := whole(self._in_capitals(phrase)).search(shouted):
                shouted = edited(shouted, [Edit(found.start(), found.end(), phrase)])
        opening = self._in_capitals(job.prefix)
        return job.prefix + shouted[len(opening) :] if shouted.startswith(opening) else shouted

    def _as_inner(self, match: regex.Match[str]) -> str:
        """A word without its capital, unless it usually has one, as "I" has."""
        word = match[0]
        return min(word, word[0].lower() + word[1:], key=self.speller.target_cost)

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


def _protected(sentence: Sentence) -> str:
    return "\n".join([*(x.text for x in sentence.kept), *(x.mark.text for x in sentence.marks), ""])


def _shows_ban(text: str, options: DecodingOptions) -> bool:
    """The search could not see a banned phrase that reaches into a span, or past a sentence."""
    bans = options.ban_words
    return bool(bans) and is_banned(_without_marks(text), bans)


def _without_marks(text: str) -> str:
    return edited(text, (Edit(mark.start, mark.end, "") for mark in find_marks(text)))


def _untranslated(text: str, options: DecodingOptions) -> Answer:
    """A line with nothing to translate is its own translation, if that meets the constraints."""
    is_met = text.lstrip().startswith((options.prefix or "").strip())
    is_met = is_met and not still_required(options.require_words or (), text)
    if not text.strip() or is_met and not _shows_ban(text, options):
        return [Candidate(())], [text]
    return _withheld(UNTRANSLATABLE)


def _withheld(reason: str) -> Answer:
    return [Candidate((), withheld=reason)], [""]
