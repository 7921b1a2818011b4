"""What the fields of records and the columns of tables are called."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fairseq_mmi_nat.corpora.turns import Reading

ONE_CONVERSATION = "none"
"""As --conversation-field: the file is one conversation."""

_KINDS_OF_TALK = (
    *("conversation", "conv", "dialogue", "dialog", "chat", "session", "thread", "ticket"),
)
USUAL_NAMES = {
    "messages_field": (
        *("messages", "conversations", "conversation", "dialogue", "dialog", "dialogues"),
        *("turns", "utterances", "contents", "chatmessages", "chat", "chats", "data", "list"),
    ),
    "role_field": (
        *("role", "from", "speaker", "sender", "author", "sendername", "authorname"),
        *("speakerid", "senderid", "authorid", "who", "character", "person", "user"),
        *("username", "name", "agent", "botid"),
    ),
    "text_field": (
        *("content", "text", "value", "utterance", "message", "parts", "body", "msg"),
        *("sentence", "line"),
    ),
    "conversation_field": (
        *(kind + ending for ending in ("id", "no", "number", "ref", "") for kind in _KINDS_OF_TALK),
        *("caseid", "roomid", "channelid"),
    ),
}
_TIMES = (
    *("timestamp", "timestampms", "createdat", "createtime", "sentat", "datetime", "time"),
    *("date", "ts"),
)
_PLACES = ("turn", "turnid", "turnindex", "turnnumber", "turnidx", "utteranceidx", "messageindex")
_PAIRS = [("source", "target"), ("src", "tgt"), ("input", "output"), ("question", "answer")]
_SOURCES = (
    *("prompt", "question", "query", "input", "context", "message", "request", "post", "q"),
    *("questions", "problem", "src", "source", "问题", "質問", "질문"),
    *("frage", "pregunta", "вопрос"),
)
_TARGETS = (
    *("target", "tgt", "trg", "response", "answer", "reply", "completion", "output", "a"),
    *("answers", "回答", "答案", "답변", "antwort", "respuesta", "réponse", "ответ"),
)
# These head the two texts in some files, and the speakers' names in others.
_ASKERS = ("user", "human", "customer")
_ANSWERERS = ("assistant", "bot", "gpt", "agent")
KNOWN_NAMES = {
    *(*_SOURCES, *_TARGETS, *_ASKERS, *_ANSWERERS, "instruction"),
    *(*USUAL_NAMES["role_field"], *USUAL_NAMES["text_field"]),
}
_SURE_ROLES = {"role", "from", "speaker", "sender"}
Finder = Callable[[Iterable[str]], str | None]
_NO_PART_OF_A_NAME = re.compile(r"[\s_\"\ufeff-]")
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0*)?(?:e[+-]?0+)?")
_TRUE = ("true", "t", "yes", "y", "x", "on", "wahr", "vrai", "verdadero", "vero", "ja", "oui", "sí")
_FALSE = ("false", "f", "no", "n", "off", "falsch", "faux", "falso", "nein", "non")
_TRUTHS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)


def plain(name: str) -> str:
    """Fold a field's name, so that `Conversation ID` and `conversation_id` are equal."""
    return _NO_PART_OF_A_NAME.sub("", name).casefold()


def folded(value: str) -> str:
    """Fold a value, so that `EN.`, `"en"` and `ｅｎ` are equal."""
    return unicodedata.normalize("NFKC", value).strip().strip("\"'").removesuffix(".").casefold()


def truth(value: str) -> bool | None:
    """Read a truth value as people and spreadsheets write it. Anything else gives None."""
    text = folded(value)
    number = _ZERO_OR_ONE.fullmatch(text)
    return number[1] == "1" if number else _TRUTHS.get(text)


@dataclass(frozen=True)
class Fields:
    """The keys under which a record holds each thing. None means that it has no such key."""

    messages: str | None
    role: str | None
    text: str | None
    conversation: str | None
    time: str | None
    place: str | None
    """A message's number in its conversation."""
    pair: tuple[str, ...] | None
    """The source, in one key or two, and then the target."""


class FieldFinder:
    """Finds the `Fields` among a record's keys: by the name that a flag gives, or a usual name."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        named = {flag: getattr(reading, flag) for flag in USUAL_NAMES}
        self.given = {flag: name for flag, name in named.items() if name != getattr(Reading, flag)}
        self.is_one_conversation = reading.conversation_field == ONE_CONVERSATION
        if self.is_one_conversation:
            del self.given["conversation_field"]
        self.asked = [*(reading.columns or ()), *self.given.values()]
        self.among = lru_cache(maxsize=1024)(self._among)

    def _among(self, keys: tuple[str, ...]) -> Fields:
        spelt = {plain(key): key for key in reversed(keys)}

        def first(names: Iterable[str]) -> str | None:
            for name in names:
                if name in keys:
                    return name
                if (key := spelt.get(plain(name))) is not None:
                    return key
            return None

        key_of = {
            flag: first([self.given[flag]] if flag in self.given else names)
            for flag, names in USUAL_NAMES.items()
        }
        messages, role, text, conversation = key_of.values()
        pair = self._pair(first, role, text)
        if self.is_one_conversation or conversation in (text, *(pair or ())):
            conversation = None
        return Fields(messages, role, text, conversation, first(_TIMES), first(_PLACES), pair)

    def _pair(self, first: Finder, role: str | None, text: str | None) -> Any:
        if self.reading.columns:
            asked = tuple(first([name]) for name in self.reading.columns)
            return None if None in asked else asked
        if set(self.given) - {"conversation_field"}:
            return None
        langs = (self.reading.source_lang, self.reading.target_lang)
        task, source, target = first(["instruction"]), first(_SOURCES), first(_TARGETS)
        candidates = [(task, first(["input", "context"]), target), (task, target)]
        candidates += [tuple(first([name]) for name in pair) for pair in (langs, *_PAIRS)]
        candidates.append((source, target))
        if not text:
            candidates.append((first(_ASKERS) or source, first(_ANSWERERS) or target))
        pair = next((keys for keys in candidates if None not in keys), None)
        is_message = role and text and plain(role) in _SURE_ROLES and text not in (pair or ())
        return None if is_message else pair


def listed(keys: Iterable[str], most: int = 12) -> str:
    """Quote the first few names for a message."""
    return ", ".join(f"{key!r:.30}" for key in list(keys)[:most]) or "none"
