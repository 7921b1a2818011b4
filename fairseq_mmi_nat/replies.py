"""The Python interface that runs and packed models share: strings in, typed N-best lists out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import count, groupby
from typing import Any

import numpy as np

from fairseq_mmi_nat.common.flags import checked_seed, flag_name
from fairseq_mmi_nat.common.writing import checked_text
from fairseq_mmi_nat.decoding import stock_flags
from fairseq_mmi_nat.decoding.answers import TOO_VAGUE, is_specific, warn_of_unmet
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import PHRASE_FLAGS, WORDING_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.requests import Request, as_request, as_requests, is_several
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.text.codec import TextCodec, warn_of_cuts
from fairseq_mmi_nat.text.history import as_source


@dataclass(frozen=True)
class Token:
    """What each model gave one sub-word, in nats; None where a model took no part."""

    piece: str
    forward: float
    backward_gain: float | None
    lm: float | None


@dataclass(frozen=True)
class Reply:
    text: str
    score: float
    parts: dict[str, float]
    tokens: tuple[Token, ...]
    specificity: float | None = None
    """What it tells about its input, comparable across inputs. None without a backward model."""


class NoReplies(list[Reply]):
    """An empty list that says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Replier(ABC):
    """Methods take generation flags as keywords, for that call. Token ids lack </s>.

    An input is a string, a list of turns or of role/content messages, or a record that holds one
    of these as "source" or "messages", with its own "prefix", "require_words" and "ban_words".
    """

    codec: TextCodec
    symbols: Sequence[str]
    kind: str  # "graph", "chain" or "beam"
    limit: int  # tokens in a line, </s> included
    context_turns: int  # the most that stood before a turn in training
    loaded_options: DecodingOptions

    @abstractmethod
    def token_ids(self, text: str) -> list[int]:
        """Raw text as the training data was encoded, without the oldest turns that do not fit."""

    @abstractmethod
    def reply_ids(self, text: str) -> list[int]:
        """The same for a reply, whose side may have a dictionary of its own."""

    @abstractmethod
    def settle(self, options: DecodingOptions) -> DecodingOptions:
        """Fill in the defaults that depend on the models, and refuse what they cannot do."""

    @abstractmethod
    def candidates(
        self,
        sources: Sequence[Sequence[int]],
        first_line: int = 1,
        *,
        specific: bool = False,
        seed: int | None = None,
        **flags: Any,
    ) -> NBest:
        """As `replies`, from token ids to token ids. `specific` asks for the specificity."""

    @abstractmethod
    def rescore_all(
        self,
        sources: Sequence[Sequence[int]],
        groups: Sequence[Sequence[Sequence[int]]],
        options: DecodingOptions,
    ) -> NBest:
        """Each source's replies in their places, scored as if the search had found them."""

    def rescore(
        self, source: Sequence[int], replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        return self.rescore_all([source], [replies], options)[0]

    def generate(self, sentences: Any, **flags: Any) -> Any:
        """For a list of inputs, each one's `nbest` best `Reply`s; for one input, its own.

        A list of strings is many inputs. For the turns of one conversation, see `respond`.
        """
        requests, single = as_requests(sentences)
        found = self.replies(requests, **flags)
        return found[0] if single else found

    def respond(self, conversation: Any, **flags: Any) -> list[Reply]:
        """The `nbest` best replies to the last of these turns or messages."""
        return self.replies([as_request(conversation)], **flags)[0]

    def replies(self, sentences: Any, first_line: int = 1, **flags: Any) -> list[list[Reply]]:
        """`first_line` is the number of the first sentence, for warnings and the side file."""
        return [
            NoReplies(group[0].withheld)
            if group[0].withheld
            else [self.reply(c, prefix) for c in group]
            for group, prefix in self._answers(as_requests(sentences)[0], first_line, True, flags)
        ]

    def texts(self, sentences: Any, first_line: int = 1, **flags: Any) -> list[list[str]]:
        """Only the texts of `replies`, which is quicker."""
        return [
            [self.text(c.tokens, prefix) for c in group if not c.withheld]
            for group, prefix in self._answers(as_requests(sentences)[0], first_line, False, flags)
        ]

    def best_tokens(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> list[tuple[int, ...]]:
        found = self.candidates(sources, first_line, **flags)
        warn_of_unmet(found, count(first_line))
        return [group[0].tokens for group in found]

    def translate(self, sentences: Any, **flags: Any) -> Any:
        """The best reply's text, or "" if there is none: for an input, or for each of a list."""
        requests, single = as_requests(sentences)
        best = [texts[0] if texts else "" for texts in self.texts(requests, **flags)]
        return best[0] if single else best

    sample = translate

    def rerank(self, source: Any, candidates: Sequence[str], **flags: Any) -> list[Reply]:
        """Candidates from anywhere, best first: by Eq. 3 with an AR model, otherwise by Eq. 7."""
        return self.rerank_all([source], [candidates], **flags)[0]

    def rerank_all(
        self,
        sources: Iterable[Any],
        candidates: Iterable[Sequence[str]],
        first_line: int = 1,
        **flags: Any,
    ) -> list[list[Reply]]:
        """`rerank` for many inputs, each with its list of candidates, in batches."""
        options, requests = self.options(**flags), list(map(as_request, sources))
        groups = [list(map(checked_text, x if is_several(x) else [x])) for x in candidates]
        if len(groups) != len(requests):
            raise UserError(
                f"{len(requests)} sources need as many lists of candidates, not {len(groups)}"
            )
        own = {name for request in requests for name, _ in request.wording}
        for name in (*WORDING_FLAGS, "varied", "sampling"):
            if getattr(options, name) or name in own:
                warn_once(f"{flag_name(name)} acts on a search, and reranking leaves it out")
        asked = [self.token_ids(self.source(request.said)) for request in requests]
        warn_of_cuts(np.array([len(ids) + 1 for ids in asked]), self.limit, "source", first_line)
        replies = [list(map(self.reply_ids, texts)) for texts in groups]
        longest = np.array([max(map(len, group), default=0) + 1 for group in replies])
        warn_of_cuts(longest, self.limit, "candidate", first_line)
        scored = zip(self.rescore_all(asked, replies, options), groups, strict=True)
        return [self._ranked(group, texts, options) for group, texts in scored]

    def source(self, said: str | Sequence[str]) -> str:
        """Turns as the one line that the model reads."""
        if isinstance(said, str):
            return said
        if len(said) > 1 and not self.context_turns:
            warn_once("this model was trained without earlier turns, so it reads only the last")
        return as_source(said, self.context_turns)

    def text(self, tokens: Iterable[int], prefix: str | None = None) -> str:
        """A `prefix` stands as it was typed, even where the model would spell it otherwise."""
        text = self.codec.decode([self.symbols[token] for token in tokens])
        if prefix:
            spelt = self.text(self.reply_ids(prefix))
            if text.startswith(spelt):
                return " ".join(prefix.strip().splitlines()).replace("\t", " ") + text[len(spelt) :]
        return text

    @cached_property
    def changeable(self) -> set[str]:
        """The flags that one call can set."""
        return {field.name for field in fields(DecodingOptions)} - {"backward_path", "lexical_path"}

    def options(self, **flags: Any) -> DecodingOptions:
        if unknown := set(flags) - self.changeable:
            raise UserError(
                f"{', '.join(sorted(unknown))} cannot be set for one call: "
                "check its spelling, or give it to load()"
            )
        options = replace(self.loaded_options, **flags)
        typed = {name: getattr(options, name) for name in flags}
        if typed.keys() & stock_flags.TABLE.keys():
            typed["max_len_a"] = options.max_len_a
            options = replace(
                options, **stock_flags.as_ours(typed, self.kind, False, False, [*flags])
            )
        self.settle(options)
        return options

    def keep(self, **flags: Any) -> None:
        """Set flags for all later calls."""
        self.loaded_options = self.options(**flags)

    def reply(self, candidate: Candidate, prefix: str | None = None) -> Reply:
        nat, absent = candidate.nat, [None] * len(candidate.tokens)
        columns = (
            [self.symbols[token] for token in candidate.tokens],
            (nat.forward if nat else candidate.token_log_probs()).tolist(),
            absent if nat is None or nat.gain is None else nat.gain.tolist(),
            absent if nat is None or nat.lm is None else nat.lm.tolist(),
        )
        tokens = tuple(Token(*values) for values in zip(*columns, strict=False))
        text = self.text(candidate.tokens, prefix)
        return Reply(text, candidate.score, candidate.parts(), tokens, candidate.specificity)

    def _answers(
        self, requests: Sequence[Request], first_line: int, specific: bool, flags: dict[str, Any]
    ) -> Iterator[tuple[list[Candidate], str | None]]:
        """Each one's candidates and prefix. Neighbours with the same wording are a batch."""
        seed = checked_seed(flags.pop("seed", None))
        runs = [(wording, [*run]) for wording, run in groupby(requests, lambda x: x.wording)]
        for wording, run in runs or [((), [])]:  # wrong flags are refused even without input
            own = flags | self._beside(dict(wording), flags)
            sources = [self.token_ids(self.source(request.said)) for request in run]
            found = self.candidates(sources, first_line, specific=specific, seed=seed, **own)
            warn_of_unmet(found, count(first_line))
            first_line += len(run)
            yield from ((group, own.get("prefix", self.loaded_options.prefix)) for group in found)

    def _beside(self, wording: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
        """A record's words join those that hold for every input."""
        for name in wording.keys() & PHRASE_FLAGS:
            wording[name] = [*(getattr(self.options(**flags), name) or ()), *wording[name]]
        return wording

    def _ranked(
        self, scored: list[Candidate], texts: list[str], options: DecodingOptions
    ) -> list[Reply]:
        replies = [
            replace(self.reply(candidate), text=text)
            for candidate, text in zip(scored, texts, strict=True)
            if is_specific(candidate, options)
        ]
        return (
            sorted(replies, key=lambda x: -x.score)
            if replies or not texts
            else NoReplies(TOO_VAGUE)
        )
