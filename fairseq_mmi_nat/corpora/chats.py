"""From chat messages to turns, whichever kind of file held them."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.content import encodable, holds_tool, said
from fairseq_mmi_nat.corpora.fields import plain
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.writing import join_text

EARLIEST_TIME = 1e8  # a smaller number is no date, and may be a duration
TOOL = "tool"
ASKERS = {"user", "human", "customer", "client", "visitor", "prompter", "usr"}
ANSWERERS = {ASSISTANT, "gpt", "chatgpt", "model", "bot", "chatbot", "ai", "bard", "bing", "agent"}
NOTICES = {"system", "developer", "service"}
_TOOLS = {
    *(tool + ending for tool in (TOOL, "function") for ending in ("", "call", "calls", "use")),
    *(tool + ending for tool in (TOOL, "function") for ending in ("result", "response", "output")),
    *("functioncalloutput", "observation", "ipython", "reasoning"),
}


class Message(NamedTuple):
    role: str
    """In lower case. Calls of tools and their results all have the role TOOL."""
    text: str
    time: float | None = None


def is_tool(role: str) -> bool:
    return plain(role) in _TOOLS


def _seconds(time: Any) -> float | None:
    """Other ways to write a date are ambiguous, and then the file's order holds."""
    if not time:
        return None
    try:
        return float(time) if EARLIEST_TIME < float(time) < math.inf else None
    except (TypeError, ValueError, OverflowError):
        try:
            moment = datetime.fromisoformat(str(time).strip().replace("Z", "+00:00"))
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def make_message(role: Any, content: Any, time: Any = None) -> Message:
    name = encodable(str("" if role is None else role)).strip().casefold()
    text = "" if is_tool(name) or not name else said(content)
    if is_tool(name) or not text and holds_tool(content):
        name = TOOL
    return Message(name, text, _seconds(time))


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
    opens = True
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
            yield Turn(join_text(texts), group, opens, is_reply=role in repliers)
        opens = not texts


class MixedLog:
    """Messages of many conversations in any order. They wait in a scratch database, not memory."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.execute("CREATE TABLE log (conversation, role, text, time)")

    def add(self, conversation: object, message: Message) -> None:
        row = (encodable(str(conversation)).strip(), *message)
        self._store.execute("INSERT INTO log VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        self._store.close()

    def turns(self, reading: Reading) -> Iterator[Turn]:
        """Conversations come in the order of their first lines."""
        rows = self._store.execute(
            "SELECT log.* FROM log JOIN "
            "(SELECT conversation, min(rowid) AS start FROM log GROUP BY conversation) "
            "USING (conversation) ORDER BY start, log.rowid"
        )
        for conversation, own in groupby(rows, itemgetter(0)):
            messages = oldest_first([Message(*row[1:]) for row in own])
            if all(message.time for message in messages):
                messages.sort(key=attrgetter("time"))
            yield from chat_turns(messages, f"id {conversation}", reading)


def oldest_first(messages: list[Message]) -> list[Message]:
    """Some exports start with the newest message."""
    times = [message.time for message in messages if message.time is not None]
    falling = len(times) == len(messages) and times == sorted(times, reverse=True) != sorted(times)
    return messages[::-1] if falling else messages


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


def flat_pair(values: Sequence[str]) -> tuple[Turn, Turn]:
    """The target is the last value. An instruction and its input are one source."""
    return lone_pair(" ".join(values[:-1]), values[-1])
