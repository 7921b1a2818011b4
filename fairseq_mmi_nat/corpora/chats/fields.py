"""What the fields of records and the columns of tables are called."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fairseq_mmi_nat.corpora.languages import language_of, name_for
from fairseq_mmi_nat.corpora.turns import Reading

NO_FIELD = "none"
"""As --conversation-field, the file is one conversation. As --parent-field, order alone counts."""

_KINDS_OF_TALK = (
    *("conversation", "conv", "dialogue", "dialog", "chat", "session", "thread", "ticket"),
)
USUAL_NAMES = {
    "messages_field": (
        *("messages", "conversations", "conversation", "dialogue", "dialog", "dialogues"),
        *("turns", "utterances", "contents", "chatmessages", "chat", "chats", "data", "list"),
        *("chosen", "children"),
    ),
    "role_field": (
        *("role", "from", "speaker", "sender", "author", "sendername", "authorname"),
        *("speakerid", "senderid", "authorid", "who", "character", "person", "user"),
        *("username", "name", "agent", "botid", "speakeridx", "userid"),
    ),
    "text_field": (
        *("content", "text", "value", "utterance", "message", "parts", "body", "msg"),
        *("sentence", "line", "fulltext"),
    ),
    "conversation_field": (
        *(kind + ending for ending in ("id", "no", "number", "ref", "") for kind in _KINDS_OF_TALK),
        *("caseid", "roomid", "channelid", "messagetreeid", "linkid", "root", "rootid"),
        "threadpath",
    ),
    "id_field": (
        *("messageid", "msgid", "tweetid", "commentid", "utteranceid", "idstr", "id", "uuid"),
        "postid",
    ),
}
PARENT, QUOTE, THREAD = "parent", "quote", "thread"
LINKS = {
    PARENT: (
        *("parentid", "parentmessageid", "parentcommentid", "parent", "replyto", "replytoid"),
        *("inreplyto", "inreplytoid", "inresponseto", "inresponsetotweetid", "inreplytotweetid"),
        *("inreplytostatusid", "inreplytostatusidstr", "parentuuid", "parentmessageuuid"),
    ),
    QUOTE: ("replytomessageid", "replytomsgid"),
    THREAD: ("threadts", "rootid"),
}
"""The usual names of a field that points to another message, by what it means.

In a forum, a message without a PARENT answers nothing. In a chat, one without a QUOTE answers the
one before it. The messages of a THREAD all point to its first, and answer each other in order.
"""
_LINK_OF = {name: link for link, names in LINKS.items() for name in names}
_CHAT = re.compile("chat|ticket|session|room|case")  # In these, a PARENT is only a QUOTE.
_TIMES = (
    *("timestamp", "timestampms", "createdat", "createtime", "sentat", "datetime", "time"),
    *("date", "ts", "createdutc", "createddate"),
)
_PLACES = ("turn", "turnid", "turnindex", "turnnumber", "turnidx", "utteranceidx", "messageindex")
_PAIRS = [("source", "target"), ("src", "tgt"), ("input", "output"), ("question", "answer")]
_PAIRS += [("context", "groundtruthutterance")]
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


@lru_cache(maxsize=4096)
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
    id: str | None
    parent: str | None
    link: str
    """Which of the `LINKS` the parent is, or empty."""
    time: str | None
    place: str | None
    """A message's number in its conversation."""
    pair: tuple[str, ...] | None
    """The source, in one key or two, and then the target."""


class FieldFinder:
    """Finds the `Fields` among a record's keys: by the name that a flag gives, or a usual name."""

    def __init__(self, reading: Reading, links: Mapping[str, str] = _LINK_OF) -> None:
        """`links` tells the names that may point to another message, and what each means."""
        self.reading, self._links = reading, {} if reading.parent_field == NO_FIELD else links
        named = {flag: getattr(reading, flag) for flag in (*USUAL_NAMES, "parent_field")}
        self.given = {flag: name for flag, name in named.items() if name != getattr(Reading, flag)}
        self.is_one_conversation = reading.conversation_field == NO_FIELD
        for flag in ("conversation_field", "parent_field"):
            if self.given.get(flag) == NO_FIELD:
                del self.given[flag]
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
        messages, role, text, conversation, id_ = key_of.values()
        parent = first(
            [self.given["parent_field"]] if "parent_field" in self.given else self._links
        )
        link = self._links.get(plain(parent), PARENT) if parent else ""
        if link == PARENT and parent == conversation and "parent_field" not in self.given:
            parent, link = None, ""
        elif link == PARENT and (
            self.is_one_conversation or _CHAT.match(plain(conversation or ""))
        ):
            link = QUOTE
        pair = self._pair(keys, first, role, text)
        if self.is_one_conversation or conversation in (text, parent, *(pair or ())):
            conversation = None
        time, place = first(_TIMES), first(_PLACES)
        return Fields(messages, role, text, conversation, id_, parent, link, time, place, pair)

    def _translation(self, keys: tuple[str, ...]) -> tuple[str | None, ...]:
        """The keys in the languages of -s and -t. Of just two keys, one tells the other."""
        named = tuple(key for key in keys if language_of(key))
        source, target = (
            name_for(lang, named) for lang in (self.reading.source_lang, self.reading.target_lang)
        )
        if len(keys) == 2 and len(named) == 1 and (source or target):
            other = keys[keys[0] == named[0]]
            return source or other, target or other
        return source, None if target == source else target

    def _pair(
        self, keys: tuple[str, ...], first: Finder, role: str | None, text: str | None
    ) -> Any:
        if self.reading.columns:
            asked = tuple(first([name]) for name in self.reading.columns)
            return None if None in asked else asked
        if set(self.given) - {"conversation_field"}:
            return None
        langs = (self.reading.source_lang, self.reading.target_lang)
        task, source, target = first(["instruction"]), first(_SOURCES), first(_TARGETS)
        candidates: list[tuple[str | None, ...]] = [
            (task, first(["input", "context"]), target),
            (task, target),
        ]
        candidates += [tuple(first([lang]) for lang in langs), self._translation(keys)]
        candidates += [tuple(first([name]) for name in pair) for pair in _PAIRS]
        candidates.append((source, target))
        if first(["rejected"]):
            candidates.append((task or source, first(["chosen"])))
        if not role:  # as in the Ubuntu corpus
            candidates.append((first(["context"]), first(["utterance"])))
        if not text:
            candidates.append((first(_ASKERS) or source, first(_ANSWERERS) or target))
        pair = next((each for each in candidates if None not in each), None)
        is_message = role and text and plain(role) in _SURE_ROLES and text not in (pair or ())
        return None if is_message else pair


def listed(keys: Iterable[str], most: int = 12) -> str:
    """Quote the first few names for a message."""
    return ", ".join(f"{key!r:.30}" for key in list(keys)[:most]) or "none"
