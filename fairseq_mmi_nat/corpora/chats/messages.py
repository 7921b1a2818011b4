"""A chat message: who said what and when, without tool calls, thoughts and pictures."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.chats.content import holds_tool, plain_text, spoken_text, text_of
from fairseq_mmi_nat.corpora.chats.fields import plain
from fairseq_mmi_nat.corpora.chats.marks import (
    LOST,
    THOUGHT,
    UNMARKED,
    UNSEEN,
    Mark,
    role_mark,
    text_mark,
)
from fairseq_mmi_nat.corpora.chats.thoughts import starts_with_thought, without_thoughts
from fairseq_mmi_nat.corpora.turns import ASSISTANT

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
KNOWN_ROLES = ASKERS | ANSWERERS | NOTICES
_EVENT = re.compile(r"join|leave|pinned|recipient|channel_?(?:name|topic|purpose|icon)")
_MAIL_TIME = re.compile(r"[A-Z][a-z]{2},? .*:\d\d (?:[+-]\d{4}|GMT)")
_LOCAL_TIME = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{1,4}),? (\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AaPp])[Mm])?"
)
_TOOL_ROLES = {
    *(tool + ending for tool in (TOOL, "function") for ending in ("", "call", "calls", "use")),
    *(tool + ending for tool in (TOOL, "function") for ending in ("result", "response", "output")),
    *("functioncalloutput", "observation", "ipython", "action"),
}


class When(NamedTuple):
    """A message's time or turn number. Only numbers on the same scale can be compared."""

    scale: str = ""
    number: float = 0.0


UNDATED = When()


class Message(NamedTuple):
    role: str
    """In lower case. Calls of tools and their results all have the role TOOL."""
    text: str
    when: When = UNDATED
    mark: Mark = UNMARKED
    had_thoughts: bool = False


@lru_cache(maxsize=1024)
def is_tool(role: str) -> bool:
    return plain(role) in _TOOL_ROLES


def when(time: Any, place: Any) -> When:
    """Parse a message's turn number (`place`), or else its time."""
    if place is not None and str(place).strip().isdecimal():
        return When("place", float(str(place)))
    if not (text := str(time or "").strip()):
        return UNDATED
    with suppress(ValueError):
        return When("seconds", float(text)) if EARLIEST_TIME < float(text) < math.inf else UNDATED
    parse = parsedate_to_datetime if _MAIL_TIME.match(text) else datetime.fromisoformat
    with suppress(ValueError, OverflowError):
        moment = parse(text.removesuffix(" UTC").replace("Z", "+00:00"))  # for Python 3.10
        return When("seconds", moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    if local := _LOCAL_TIME.fullmatch(text):  # 03/04 is ambiguous, so each day is a scale
        day, hour, minute, second, half = local.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return When(day, hours * 3600 + int(minute) * 60 + int(second or 0))
    return UNDATED


def role_of(record: Mapping[Any, Any], role: Any, by_type: bool) -> Any:
    """Return a record's role, given the value of its field for that. `by_type` lets a type win."""
    if isinstance(role, dict):
        role = next(filter(None, map(role.get, ("role", "name", "username", "id"))), None)
    kind = str(record.get("type", "")).casefold()
    if is_tool(kind) or kind.endswith(("_call", "_call_output")):
        return TOOL
    if _EVENT.search(f"{kind} {record.get('subtype')}"):
        return "system"
    if isinstance(record.get("author"), dict) and record.get("recipient", "all") != "all":
        return TOOL  # ChatGPT addresses its calls to the tool
    if (by_type and kind in KNOWN_ROLES) or (role is None and role_mark(kind).kind):
        return kind
    return role


def make_message(
    role: Any,
    content: Any,
    sent: When = UNDATED,
    mark: Mark = UNMARKED,
    without_markup: Callable[[str], str] = str,
) -> Message:
    """`content` is a string, a part or a list of parts, and `mark` is what other fields say."""
    name = plain_text(role).strip().casefold()
    if role_mark(name).kind and mark.kind not in UNSEEN:
        mark = role_mark(name)
    if mark.kind == THOUGHT:  # A thought without a speaker is the answerer's, as a tool's call is.
        return Message(name if name and not role_mark(name).kind else TOOL, "", sent, mark, True)
    whole = "" if is_tool(name) else without_markup(text_of(content))
    is_model = name not in ASKERS  # Users write about tags, too.
    said = without_thoughts(whole, is_model) if is_model or starts_with_thought(whole) else whole
    text = spoken_text(said) if name else ""
    if is_tool(name) or not text and holds_tool(content):
        name = TOOL
    if (by_text := text_mark(text, is_model)).kind and mark.kind not in UNSEEN:
        mark = by_text
    return Message(name, "" if mark.kind in LOST else text, sent, mark, said != whole)
