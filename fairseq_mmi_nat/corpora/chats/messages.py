"""From chat messages to turns, whichever kind of file held them."""

import math
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.chats.content import encodable, holds_tool, said
from fairseq_mmi_nat.corpora.chats.fields import plain
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError

EARLIEST_TIME = 1e8  # a smaller number is no date, and may be a duration
TOOL = "tool"
ASKERS = {
    *("user", "human", "customer", "client", "visitor", "prompter", "usr"),
    *("end-user", "end_user"),
}
ANSWERERS = {
    ASSISTANT,
    *("gpt", "chatgpt", "model", "bot", "chatbot", "ai", "bard", "bing", "agent"),
    *("support", "operator"),
}
NOTICES = {"system", "developer", "service"}
_LOCAL_TIME = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{1,4}),? (\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AaPp])[Mm])?"
)
_TOOLS = {
    *(tool + ending for tool in (TOOL, "function") for ending in ("", "call", "calls", "use")),
    *(tool + ending for tool in (TOOL, "function") for ending in ("result", "response", "output")),
    *("functioncalloutput", "observation", "ipython", "reasoning"),
}


class When(NamedTuple):
    """Messages can be put in order if they count on one scale."""

    scale: str = ""
    number: float = 0.0


UNDATED = When()


class Message(NamedTuple):
    role: str
    """In lower case. Calls of tools and their results all have the role TOOL."""
    text: str
    when: When = UNDATED


@lru_cache(maxsize=1024)
def is_tool(role: str) -> bool:
    return plain(role) in _TOOLS


def when(time: Any, place: Any) -> When:
    if place is not None and str(place).strip().isdecimal():
        return When("place", float(str(place)))
    if not (text := str(time or "").strip()):
        return UNDATED
    with suppress(ValueError):
        return When("seconds", float(text)) if EARLIEST_TIME < float(text) < math.inf else UNDATED
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return When("seconds", moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    if found := _LOCAL_TIME.fullmatch(text):  # 03/04 is ambiguous, so each day is a scale
        day, hour, minute, second, half = found.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return When(day, hours * 3600 + int(minute) * 60 + int(second or 0))
    return UNDATED


def make_message(role: Any, content: Any, sent: When = UNDATED) -> Message:
    name = encodable(str("" if role is None else role)).strip().casefold()
    text = "" if is_tool(name) or not name else said(content)
    if is_tool(name) or not text and holds_tool(content):
        name = TOOL
    return Message(name, text, sent)


def _repliers(roles: set[str], wanted: str | None) -> set[str]:
    if wanted == ANY_ROLE:
        return roles
    if wanted == ASSISTANT and ASSISTANT not in roles:
        return roles & ANSWERERS
    if wanted:
        return {wanted}
    return {ASSISTANT} & roles or roles & ANSWERERS or roles - ASKERS


def chat_turns(messages: Sequence[Message], group: str, reading: Reading) -> Iterator[Turn]:
    """One role's messages in a row are a turn. Nothing is paired across a turn without text."""
    wanted = reading.reply_role.strip().casefold() if reading.reply_role else None
    reading.note_roles(message.role for message in messages)
    spoken = [m for m in messages if m.role not in NOTICES or m.role == wanted]
    reading.skipped["system messages"] += len(messages) - len(spoken)
    roles = {message.role for message in spoken} - {TOOL}
    repliers = _repliers(roles, wanted)
    # A tool works for whoever answers, so it belongs to that turn even if no answer follows.
    owner = min(roles & ANSWERERS or repliers - ASKERS, default=TOOL)
    opens, before = True, ""
    for role, run in groupby(spoken, lambda m: owner if m.role == TOOL else m.role):
        texts = []
        for message in run:
            if message.text:
                texts.append(message.text)
            elif message.role == TOOL:
                reading.skipped["tool calls and their results"] += 1
            else:
                reading.skipped["pictures and other messages without text"] += 1
        if texts:
            takes_over = wanted != ANY_ROLE and {before, role} <= ANSWERERS  # an agent, from a bot
            yield Turn(join_text(texts), group, opens, role in repliers and not takes_over)
        opens, before = not texts, role


class MixedLog:
    """Messages of many conversations in any order. They wait in a scratch database, not memory."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.execute("CREATE TABLE log (conversation, role, text, scale, number)")

    def add(self, conversation: object, message: Message) -> None:
        row = (encodable(str(conversation)).strip(), message.role, message.text, *message.when)
        self._store.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?)", row)

    def close(self) -> None:
        self._store.close()

    def turns(self, reading: Reading) -> Iterator[Turn]:
        """Conversations come in the order of their first lines."""
        rows = self._store.execute(
            "SELECT * FROM log ORDER BY min(rowid) OVER (PARTITION BY conversation), rowid"
        )
        for conversation, own in groupby(rows, itemgetter(0)):
            messages = [Message(role, text, When(*sent)) for _, role, text, *sent in own]
            yield from chat_turns(in_order(messages, trusted=False), f"id {conversation}", reading)


def in_order(messages: list[Message], trusted: bool) -> list[Message]:
    """Some exports start with the newest message. Otherwise a `trusted` order is kept."""
    scales = {message.when.scale for message in messages}
    if len(scales) != 1 or "" in scales:
        return messages
    times = [message.when for message in messages]
    if times == sorted(times, reverse=True) != sorted(times):
        return messages[::-1]
    return messages if trusted else sorted(messages, key=attrgetter("when"))


def refuse_chat_flags(reading: Reading, place: str) -> None:
    """For a file that turns out to hold pairs."""
    given = {
        "--context": reading.context,
        "--reply-role": reading.reply_role not in (None, ASSISTANT),
        "--conversation-field": reading.conversation_field != Reading.conversation_field,
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise UserError(
            f"{place} holds single pairs, to which {flag} does not apply: leave it out, "
            "or name the fields of messages with --role-field and --text-field"
        )


def tell_pair(keys: Sequence[str], among: int, reading: Reading) -> None:
    """Say which of several fields were taken without being asked for."""
    if among > len(keys) and not reading.columns:
        source = " and ".join(map(repr, keys[:-1]))
        reading.tell_once(f"source: {source}; target: {keys[-1]!r}; --columns chooses others")


def flat_pair(values: Sequence[str]) -> tuple[Turn, Turn]:
    """The target is the last value. An instruction and its input are one source."""
    return lone_pair(" ".join(values[:-1]), values[-1])
