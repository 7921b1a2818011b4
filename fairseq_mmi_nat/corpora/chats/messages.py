"""From chat messages to turns, without tool calls, thoughts and pictures, for any file format."""

import math
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.chats.fields import plain
from fairseq_mmi_nat.corpora.chats.marks import (
    FILTERED,
    NOTE,
    THOUGHT,
    UNMARKED,
    UNMATCHED,
    UNSEEN,
    UNTRAINED,
    Mark,
    mark_of,
    role_mark,
    text_mark,
)
from fairseq_mmi_nat.corpora.chats.thoughts import starts_with_thought, without_thoughts
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError

EARLIEST_TIME = 1e8  # a smaller number is no date, and may be a duration
MOST_ROLES_NOTED = 12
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
_ASKED = Expected("the user's own turns, which are only sources")
_NOT_NAMED = Expected("turns of other roles than --reply-role, which are only sources")
_TAKES_OVER = Expected("turns of an agent who takes over, which answer nothing")
_UNKNOWN_ROLE = "turns of other roles than the user and the assistant (see --reply-role)"
BARRED_BY_ROLE = {_ASKED, _NOT_NAMED, _TAKES_OVER, _UNKNOWN_ROLE}
_EVENT = re.compile(r"join|leave|pinned|recipient|channel_?(?:name|topic|purpose|icon)")
_LOCAL_TIME = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{1,4}),? (\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AaPp])[Mm])?"
)
_TOOL_ROLES = {
    *(tool + ending for tool in (TOOL, "function") for ending in ("", "call", "calls", "use")),
    *(tool + ending for tool in (TOOL, "function") for ending in ("result", "response", "output")),
    *("functioncalloutput", "observation", "ipython"),
}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 cannot
_TOOL_KIND = re.compile(r"tool|function|_call|_result|execution|executable", re.IGNORECASE)
_UNSPOKEN_KIND = re.compile(
    r"image|photo|audio|video|file|document|sticker|think|thought|reason", re.IGNORECASE
)
_TOOL_IN_TEXT = re.compile(
    r"<(tool_calls?|tool_response|tool_result|function_?calls?|function_results?)>"
    r"(?:\s*[{\[].*?(?:</\1>|$)|[^<]*</\1>|\s*(?=<)(?:(?!<\1>).)+?</\1>)|\[TOOL_CALLS\].*",
    re.DOTALL,
)
_UNSPOKEN_IN_TEXT = re.compile(
    r"^(?:<(?:image|video|audio)>)+|<(?:image|video|audio)>$"
    r"|(?:Picture \d+: ?)?<img>[^<]*</img>|!\[[^\]\[]*\]\([^()]*\)|<\|(?:endoftext|im_end)\|>",
    re.MULTILINE,
)
PLACEHOLDER = re.compile(
    r"[<\[](?:media|image|photo|picture|video|sticker|attachment|图片|视频|语音|写真|スタンプ)"
    r"(?: omitted)?[>\]]",
    re.IGNORECASE,
)
"""What an export writes in place of a whole message."""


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
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return When("seconds", moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    if local := _LOCAL_TIME.fullmatch(text):  # 03/04 is ambiguous, so each day is a scale
        day, hour, minute, second, half = local.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        return When(day, hours * 3600 + int(minute) * 60 + int(second or 0))
    return UNDATED


def encodable(text: str) -> str:
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def _kind(part: dict[str, Any]) -> str:
    return str(part.get("type") or part.get("content_type") or part.get("kind") or "")


def _holds_tool(content: Any) -> bool:
    """Whether the content is a tool's call or result. Some services send those as the user's."""
    if isinstance(content, list):
        return any(map(_holds_tool, content))
    if isinstance(content, dict):
        return _TOOL_KIND.search(_kind(content) or " ".join(content)) is not None
    return isinstance(content, str) and _TOOL_IN_TEXT.search(content) is not None


def _part_text(part: dict[str, Any]) -> str:
    kind = _kind(part)
    if _TOOL_KIND.search(kind) or _UNSPOKEN_KIND.search(kind):
        return ""
    if mark_of(part).kind in (*UNSEEN, THOUGHT):
        return ""
    values = {key.casefold(): value for key, value in part.items()}
    keys = ["text", "parts"] + ["content", "value"] * (not kind or "text" in kind.casefold())
    return _text(next((values[key] for key in keys if values.get(key) is not None), None))


def _text(content: Any) -> str:
    if isinstance(content, list):
        texts = map(_text, content)
        # Strings among objects are one sentence, cut around its links and bold words.
        is_marked_up = {str, dict} <= set(map(type, content))
        return "".join(texts) if is_marked_up else join_text(texts)
    if isinstance(content, dict):
        return _part_text(content)
    return "" if content is None else str(content)


def _spoken_text(text: str) -> str:
    if "<" in text or "[" in text:
        text = _UNSPOKEN_IN_TEXT.sub(" ", _TOOL_IN_TEXT.sub(" ", text))
    return "" if PLACEHOLDER.fullmatch(text.strip()) else text.strip()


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


def make_message(role: Any, content: Any, sent: When = UNDATED, mark: Mark = UNMARKED) -> Message:
    """`content` is a string, a part or a list of parts, and `mark` is what other fields say."""
    name = encodable(str("" if role is None else role)).strip().casefold()
    if role_mark(name).kind and mark.kind not in UNSEEN:
        mark = role_mark(name)
    if mark.kind == THOUGHT:  # A thought without a speaker is the answerer's, as a tool's call is.
        return Message(name if name and not role_mark(name).kind else TOOL, "", sent, mark, True)
    whole = "" if is_tool(name) or not name else encodable(_text(content))
    is_model = name not in ASKERS  # Users write about tags, too.
    said = without_thoughts(whole, is_model) if is_model or starts_with_thought(whole) else whole
    text = _spoken_text(said)
    if is_tool(name) or not text and _holds_tool(content):
        name = TOOL
    if is_model and text_mark(text).kind:
        mark = text_mark(text)
    return Message(name, text, sent, mark, said != whole)


def _repliers(roles: set[str], wanted: str | None) -> set[str]:
    if wanted == ANY_ROLE:
        return roles
    if wanted == ASSISTANT and ASSISTANT not in roles:
        return roles & ANSWERERS
    if wanted:
        return {wanted}
    return {ASSISTANT} & roles or roles & ANSWERERS or roles - ASKERS


def group_of(id_: object) -> str | None:
    """The group for a conversation's id, which is the same in every file."""
    name = "" if id_ is None or isinstance(id_, list | dict) else encodable(str(id_)).strip()
    return f"id {name}" if name else None


def _seen(messages: Sequence[Message], wanted: str | None, reading: Reading) -> list[Message]:
    """Return the messages without notices, notes and drafts, unless their role is `wanted`."""
    notes = [message for message in messages if message.mark.kind == NOTE]
    is_all_private = len(notes) == len(messages) and len({note.role for note in notes}) > 1
    seen = []
    for message in messages:
        role, mark = message.role, message.mark
        if role in NOTICES and role != wanted:
            reading.skipped[Expected("system messages")] += 1
        elif mark.kind not in UNSEEN or (role == wanted and mark == role_mark(role)):
            seen.append(message)
        elif mark.kind == NOTE and mark.field and (role in ASKERS or is_all_private):
            reading.skipped[
                f"messages of users or of whole conversations that {mark.field!r} marks as "
                "private (--ignore-field keeps them)"
            ] += 1
        else:
            reading.skipped[Expected(mark)] += 1
    return seen


def _with_text(run: Sequence[Message], reading: Reading) -> list[Message]:
    kept = []
    for message in run:
        if message.mark.kind == FILTERED:
            reading.skipped[Expected(FILTERED)] += 1
            continue
        if message.had_thoughts:
            reading.skipped[Expected(THOUGHT)] += 1
        if message.text:
            kept.append(message)
        elif not message.had_thoughts:
            tools, others = (
                "tool calls and their results",
                "pictures and other messages without text",
            )
            reading.skipped[Expected(tools if message.role == TOOL else others)] += 1
    return kept


def _barred_by_role(role: str, before: str, repliers: set[str], wanted: str | None) -> str | None:
    if role not in repliers:
        return _ASKED if role in ASKERS else _NOT_NAMED if wanted else _UNKNOWN_ROLE
    return _TAKES_OVER if wanted != ANY_ROLE and {before, role} <= ANSWERERS else None


def _joined(messages: Sequence[Message], turn: Turn) -> Turn:
    """Give a turn its text. What may be no target stays in the sources of later pairs."""
    turn.text = join_text(message.text for message in messages)
    targets = [m.text for m in messages if m.mark.kind not in (UNTRAINED, UNMATCHED)]
    if not targets:
        turn.barred = turn.barred or Expected(messages[0].mark)
    elif len(targets) < len(messages):
        turn.text, turn.as_history = join_text(targets), turn.text
    return turn


def chat_turns(
    messages: Sequence[Message], group: str, conversation: str, reading: Reading
) -> Iterator[Turn]:
    """Join each role's consecutive messages into a turn. A turn without text breaks the pairing."""
    wanted = reading.reply_role.strip().casefold() if reading.reply_role else None
    if len(reading.roles) < MOST_ROLES_NOTED:
        reading.roles |= dict.fromkeys(message.role for message in messages)
    spoken = _seen(messages, wanted, reading)
    roles = {message.role for message in spoken} - {TOOL}
    repliers = _repliers(roles, wanted)
    # A tool works for whoever answers, so it belongs to that turn even if no answer follows.
    owner = min(roles & ANSWERERS or repliers - ASKERS, default=TOOL)
    opens, before = True, ""
    for role, grouped in groupby(spoken, lambda m: owner if m.role == TOOL else m.role):
        run = list(grouped)
        if said := _with_text(run, reading):
            barred = _barred_by_role(role, before, repliers, wanted)
            yield _joined(said, Turn("", group, opens, barred, conversation=conversation))
        # What follows a message that --where took out may answer just that message.
        opens, before = not said or run[-1].mark.kind == FILTERED, role


class MixedLog:
    """Messages of many conversations in any order. They wait in a scratch database, not memory."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._store = sqlite3.connect("")
        self._store.execute(
            "CREATE TABLE log (conversation, role, text, scale, number, kind, field, had_thoughts)"
        )

    def add(self, conversation: object, message: Message) -> None:
        """Messages whose conversation is None belong to one that the whole file makes."""
        key = None if conversation is None else encodable(str(conversation)).strip()
        role, text, sent, mark, had_thoughts = message
        row = (key, role, text, *sent, mark.kind, encodable(mark.field), had_thoughts)
        self._store.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def close(self) -> None:
        self._store.close()

    def turns(self, reading: Reading) -> Iterator[Turn]:
        """Conversations come in the order of their first lines."""
        rows = self._store.execute(
            "SELECT * FROM log ORDER BY min(rowid) OVER (PARTITION BY conversation), rowid"
        )
        for key, run in groupby(rows, itemgetter(0)):
            messages = [
                Message(role, text, When(scale, number), Mark(kind, field), bool(had_thoughts))
                for _, role, text, scale, number, kind, field, had_thoughts in run
            ]
            group = f"id {self._file_name if key is None else key}"
            conversation = reading.origin if key is None else group
            yield from chat_turns(in_order(messages, trusted=False), group, conversation, reading)


def in_order(messages: list[Message], trusted: bool) -> list[Message]:
    """Reverse a log that starts with its newest message. Sort any other that is not `trusted`."""
    scales = {message.when.scale for message in messages}
    if len(scales) != 1 or "" in scales:
        return messages
    times = [message.when for message in messages]
    if times == sorted(times, reverse=True) != sorted(times):
        return messages[::-1]
    return messages if trusted else sorted(messages, key=attrgetter("when"))


def check_pair_fields(path: Path, keys: Sequence[str], field_count: int, reading: Reading) -> None:
    """For a file of pairs: refuse the flags for chats, and say which fields were picked."""
    given = {
        "--context": reading.context,
        "--reply-role": reading.reply_role not in (None, ASSISTANT),
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise UserError(
            f"{path} holds single pairs, to which {flag} does not apply: leave it out, "
            "or name the fields of messages with --role-field and --text-field"
        )
    if field_count > len(keys) and not reading.columns:
        source = " and ".join(map(repr, keys[:-1]))
        reading.tell_once(f"source: {source}; target: {keys[-1]!r}; --columns chooses others")


def pair_turns(
    values: Sequence[str], group: str | None, mark: Mark, reading: Reading
) -> tuple[Turn, ...]:
    """Take the last value as the target. An instruction and its input are joined as the source."""
    mark = mark if mark.kind else text_mark(values[-1])
    if mark.kind:  # not barred, since --preview would show it
        reading.skipped[Expected(FILTERED if mark.kind == UNMATCHED else mark)] += 1
        return ()
    asked, reply = lone_pair(" ".join(values[:-1]), values[-1], group)
    whole = (asked.earlier, asked.text, reply.text)
    asked.earlier = list(map(without_thoughts, asked.earlier))
    asked.text, reply.text = (
        without_thoughts(asked.text, by_model=False),
        without_thoughts(reply.text),
    )
    if whole != (asked.earlier, asked.text, reply.text):
        reading.skipped[Expected(THOUGHT)] += 1
    return asked, reply
