"""The Python interface of a model, whether it is a run or a packed file: text in, replies out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count, groupby, repeat
from typing import Any, overload

import numpy as np

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.writing import checked_text, composed, plain_words
from fairseq_mmi_nat.decoding.candidate import Candidate, Tokens
from fairseq_mmi_nat.decoding.decoder import Decoder, warn_of_unanswered
from fairseq_mmi_nat.decoding.options import CONSTRAINT_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.requests import (
    Input,
    Record,
    Request,
    as_request,
    as_requests,
    is_several,
)
from fairseq_mmi_nat.decoding.reranking import shortfall
from fairseq_mmi_nat.decoding.spelling import Speller
from fairseq_mmi_nat.decoding.translation.translator import Translator
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.placeholders.details import PLACEHOLDER
from fairseq_mmi_nat.placeholders.filling import filled
from fairseq_mmi_nat.placeholders.offers import Conversation
from fairseq_mmi_nat.text.codec import warn_of_cuts
from fairseq_mmi_nat.text.history import as_source, turns_of
from fairseq_mmi_nat.text.lexicon import Lexicon

ONLY_SIGNS = "it has no words, and the model answers in signs too"


@dataclass(frozen=True)
class Token:
    """One sub-word of a reply, with what each model gave it in nats, or None if it took no part."""

    piece: str
    forward: float
    backward_gain: float | None
    lm: float | None


@dataclass(frozen=True)
class Reply:
    """A reply or a translation, with its score."""

    text: str
    score: float
    """What the system ranks by. It compares only the replies to one input."""
    parts: dict[str, float]
    """Each term of the score before weighting, in nats."""
    tokens: tuple[Token, ...]
    specificity: float | None = None
    """What it tells about its input, comparable across inputs. None without a backward model."""
    confidence: float | None = None
    """The chance that a person would send this very reply. None unless tuning has calibrated it."""
    placeholders: tuple[str, ...] = ()
    """The blanks in its text, such as "[TIME]", which a person must fill before it is sent."""


class NoReplies(list[Reply]):
    """The empty list of an input that gets no reply. Its `reason` says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _is_wordless(request: Request) -> bool:
    """Whether its last turn is only signs, such as "??", which a model tends to echo."""
    turn = "".join((turns_of(request.said) if isinstance(request.said, str) else request.said)[-1:])
    return bool(turn.strip()) and not any(map(str.isalnum, turn))


def _is_in_words(text: str) -> bool:
    """Whether it has words, and at least as many as stops."""
    return len(plain_words(text)) >= max(1, sum(map(text.count, ".?!…")))


class Model:
    """What `fairseq_mmi_nat.load` returns.

    An input is a string, a conversation or a record. A conversation is a list of turns, oldest
    first, each a string or a message with a "role" and a "content". A record is a dictionary with
    a "source" or "messages", and perhaps its own "prefix", "require_words" and "ban_words".

    Every method takes generation flags as keywords, which hold for that call: `nbest=3` is
    `--nbest 3`, and None is as if the keyword was not given. Bad input raises `UserError`.
    """

    def __init__(
        self, decoder: Decoder, system: str | None, lexicon: Callable[[], Lexicon | None]
    ) -> None:
        """`lexicon` is called when one is first needed, since an older run has to learn its own."""
        self.decoder = decoder
        self.vocabulary = decoder.vocabulary
        self.system = system  # None where --path chose the checkpoints
        self.lexicon = cache(lexicon)

    @cached_property
    def translates(self) -> bool:
        """Whether it is a model of translation, and not of dialogue."""
        signs = self.vocabulary.context_turns, self.decoder.options.calibration
        if (dialogue := self.vocabulary.facts.known_dialogue(*signs)) is not None:
            return not dialogue
        return self.lexicon() is not None  # which an older run learns only for translation

    @cached_property
    def _speller(self) -> Speller:
        lexicon = self.lexicon() if self.translates else None
        wants_table = self.translates and not lexicon
        table = self.decoder.backend.table(self.decoder.options) if wants_table else None
        return Speller(self.vocabulary, lexicon, table)

    @cached_property
    def _translator(self) -> Translator:
        return Translator(self.decoder, self._speller)

    def _is_verbatim(self, options: DecodingOptions) -> bool:
        """Without SentencePiece, or with a side file of orders, others have cut the text up."""
        return (
            bool(options.verbatim or options.source_orders)
            or not self.vocabulary.codec.sentencepiece
        )

    def splits_lines(self, options: DecodingOptions | None = None) -> bool:
        """Whether it translates sentence by sentence, so that no line is too long for it."""
        options = options or self.decoder.options
        return not (self._is_verbatim(options) or options.replies) and self.translates

    @overload
    def translate(self, sentences: str | Record, **flags: Any) -> str: ...
    @overload
    def translate(self, sentences: Iterable[Input], **flags: Any) -> list[str]: ...
    def translate(self, sentences: Input | Iterable[Input], **flags: Any) -> str | list[str]:
        """Return the text of the best reply, or "" if there is none.

        Args:
            sentences: one input, which gets one text, or a list of inputs, which gets a list.
                A list of strings is many inputs, and a list of messages is one.
            **flags: generation flags for this call.
        """
        requests, is_single = as_requests(sentences)
        best = [texts[0] if texts else "" for texts in self.texts(requests, **flags)]
        return best[0] if is_single else best

    sample = translate  # fairseq's hub interface has this name for it too

    @overload
    def generate(self, sentences: str | Record, **flags: Any) -> list[Reply]: ...
    @overload
    def generate(self, sentences: Iterable[Input], **flags: Any) -> list[list[Reply]]: ...
    def generate(
        self, sentences: Input | Iterable[Input], **flags: Any
    ) -> list[Reply] | list[list[Reply]]:
        """Return the `nbest` best replies with their scores, best first, or else `NoReplies`.

        Args:
            sentences: one input, which gets one list, or a list of inputs, which gets one each.
                A list of strings is many inputs, and a list of messages is one.
            **flags: generation flags for this call.
        """
        requests, is_single = as_requests(sentences)
        replies = self.replies(requests, **flags)
        return replies[0] if is_single else replies

    def respond(self, conversation: Input, **flags: Any) -> list[Reply]:
        """Return the `nbest` best replies to a conversation's last turn, or else `NoReplies`.

        Args:
            conversation: its turns or messages, oldest first, or a record that holds them. The
                model reads as many earlier turns as it was trained with.
            **flags: generation flags for this call.
        """
        return self.replies([as_request(conversation)], **flags)[0]

    def rerank(self, source: Input, candidates: Iterable[str], **flags: Any) -> list[Reply]:
        """Score texts from anywhere, and return them best first.

        The score is Eq. 3 where the system has an autoregressive model, and otherwise the
        search's own.

        Args:
            source: the input that they answer.
            candidates: the texts. Each comes back as it was given.
            **flags: generation flags for this call. Those that steer a search are left out.
        """
        return self.rerank_all([source], [candidates], **flags)[0]

    def rerank_all(
        self,
        sources: Iterable[Input | Request],
        candidates: Iterable[Iterable[str]],
        first_line: int = 1,
        **flags: Any,
    ) -> list[list[Reply]]:
        """`rerank` for many inputs, in batches.

        Args:
            sources: the inputs.
            candidates: a list of texts for each input.
            first_line: the number that warnings give the first input.
            **flags: generation flags for this call.
        """
        options = self.options(**flags)
        requests = list(map(as_request, sources))
        groups = [list(map(checked_text, x if is_several(x) else [x])) for x in candidates]
        if len(groups) != len(requests):
            raise UserError(
                f"{len(requests)} sources need as many lists of candidates, not {len(groups)}"
            )
        for name in (*CONSTRAINT_FLAGS, "varied", "sampling"):
            if getattr(options, name) or any(name in request.constraints for request in requests):
                warn_once(f"{flag_name(name)} acts on a search, and reranking leaves it out")
        asked = [self._source_ids(request, options) for request in requests]
        replies = [list(map(self.vocabulary.given_ids, texts)) for texts in groups]
        longest = [max(map(len, group), default=0) for group in replies]
        for name, lengths in (("source", list(map(len, asked))), ("candidate", longest)):
            warn_of_cuts(
                np.array(lengths) + 1, self.vocabulary.longest_source + 1, name, first_line
            )
        scored = self.decoder.rescore(asked, replies, options, specificity=True)
        return [self._ranked(*pair, options) for pair in zip(scored, groups, strict=True)]

    def options(self, **flags: Any) -> DecodingOptions:
        """The value that every flag has in a call with these flags."""
        return self.decoder.options_with(flags)

    def replies(
        self, inputs: Iterable[Input | Request], first_line: int = 1, **flags: Any
    ) -> list[list[Reply]]:
        """`generate` for a list of inputs, the first of which has the number `first_line`."""
        return [
            NoReplies(group[0].withheld)
            if group[0].withheld
            else list(map(self._reply, group, texts))
            for group, texts in self._decode(inputs, first_line, flags, specificity=True)
        ]

    def texts(
        self, inputs: Iterable[Input | Request], first_line: int = 1, **flags: Any
    ) -> list[list[str]]:
        """Only the texts of `replies`, which is quicker."""
        return [
            [] if group[0].withheld else texts
            for group, texts in self._decode(inputs, first_line, flags, specificity=False)
        ]

    def best_tokens(self, sources: Sequence[Tokens], first_line: int = 1) -> list[tuple[int, ...]]:
        """The best reply to each source, both as token ids."""
        nbest = self.decoder.decode(sources, self.decoder.options, first_line, texts_only=True)
        warn_of_unanswered(nbest, count(first_line))
        return [group[0].tokens for group in nbest]

    def _decode(
        self, inputs: Iterable[Input | Request], line: int, flags: dict[str, Any], specificity: bool
    ) -> Iterator[tuple[list[Candidate], list[str]]]:
        """Yield each request's candidates and texts. Like-constrained neighbours go together."""
        common = self.decoder.options_with(flags)
        seed = None if flags.get("seed") is None else common.seed
        requests = map(as_request, inputs)
        for constraints, neighbours in groupby(requests, lambda request: request.constraints):
            options = common
            if constraints:
                # A record's lists of words are added to the call's, and its other values replace.
                added = {
                    name: [*(getattr(common, name) or ()), *words]
                    for name, words in constraints.items()
                    if isinstance(words, tuple)
                }
                options = self.decoder.options_with({**flags, **constraints, **added})
            asked = list(neighbours)
            decode = partial(
                self.decoder.decode,
                first_line=line,
                specificity=specificity,
                seed=seed,
                texts_only=not specificity,
            )
            if self.splits_lines(options):
                answers = self._translator.translate(
                    list(map(self._source, asked)), options, decode
                )
            else:
                nbest = decode([self._source_ids(request, options) for request in asked], options)
                answers = list(map(self._finished, nbest, asked, repeat(options)))
            warn_of_unanswered([group for group, _ in answers], count(line))
            line += len(asked)
            yield from answers

    def _finished(
        self, group: list[Candidate], request: Request, options: DecodingOptions
    ) -> tuple[list[Candidate], list[str]]:
        """Fill the slots from the whole conversation, of which the model may read only a part."""
        texts = [self.vocabulary.reply_text(candidate, options.prefix) for candidate in group]
        if _is_wordless(request) and not (self._is_verbatim(options) or group[0].withheld):
            if not (kept := [n for n, text in enumerate(texts) if _is_in_words(text)]):
                return [Candidate((), withheld=ONLY_SIGNS)], [""]
            group, texts = [group[n] for n in kept], [texts[n] for n in kept]
        if not any(map(PLACEHOLDER.search, texts)):
            return group, texts
        turns = turns_of(request.said) if isinstance(request.said, str) else request.said
        said, fills = Conversation(map(composed, turns)), self.vocabulary.facts.fills
        texts = [
            filled(text, said, fills, candidate.text is not None, options.ban_words or ())
            for candidate, text in zip(group, texts, strict=True)
        ]
        # A filled template may be another reply of the list. Only samples may repeat.
        kept = [n for n, text in enumerate(texts) if options.sampling or text not in texts[:n]]
        return [group[n] for n in kept], [texts[n] for n in kept]

    def _source(self, request: Request) -> str:
        if isinstance(request.said, str):
            return request.said
        earlier = self.vocabulary.context_turns
        if len(request.said) > 1 and not earlier:
            warn_once("this model was trained without earlier turns, so it reads only the last")
        return as_source(request.said, earlier)

    def _source_ids(self, request: Request, options: DecodingOptions) -> list[int]:
        source = self._source(request)
        if not self._is_verbatim(options):
            source = self._speller.respelt(source)
        return self.vocabulary.source_ids(source)

    def _reply(self, candidate: Candidate, text: str) -> Reply:
        nat = candidate.nat
        absent = [None] * len(candidate.tokens)
        columns = (
            [self.vocabulary.symbols[token] for token in candidate.tokens],
            (nat.forward if nat else candidate.token_log_probs()).tolist(),
            absent if nat is None or nat.gain is None else nat.gain.tolist(),
            absent if nat is None or nat.lm is None else nat.lm.tolist(),
        )
        tokens = tuple(Token(*values) for values in zip(*columns, strict=False))
        measures = (candidate.specificity, candidate.confidence)
        blanks = tuple(PLACEHOLDER.findall(text))
        return Reply(text, candidate.score, candidate.parts(), tokens, *measures, blanks)

    def _ranked(
        self, scored: list[Candidate], texts: list[str], options: DecodingOptions
    ) -> list[Reply]:
        replies = [
            self._reply(candidate, text)
            for candidate, text in zip(scored, texts, strict=True)
            if not shortfall(candidate, options)
        ]
        if texts and not replies:
            return NoReplies(shortfall(scored[0], options))
        return sorted(replies, key=lambda reply: -reply.score)
