"""The forms in which a record holds several messages: lists, trees, columns and strings."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.chats.exports import turns_in
from fairseq_mmi_nat.corpora.chats.marks import role_mark
from fairseq_mmi_nat.corpora.chats.messages import KNOWN_ROLES, is_tool
from fairseq_mmi_nat.corpora.speakers import SMALL_TALK, Style, is_proper_name, parse_label
from fairseq_mmi_nat.corpora.turns import ASSISTANT

Record = dict[Any, Any]
"""A JSON object. Its keys are strings, so `get` gives None for a field that was not found."""

_LIST_IN_JSON = re.compile(r'\s*\[\s*[{"]')
_REPLIES = ("replies", "children", "comments")
_LAST_REPLIES = ("response", "completion", "reply", "chosen")


def flattened(record: Record) -> Record:
    """Add the fields of inner objects to a record, named `outer.inner`."""
    return record | {
        f"{outer}.{inner}": value
        for outer, part in record.items()
        if isinstance(part, dict)
        for inner, value in part.items()
    }


def messages_in(value: Any) -> list[Any] | None:
    """The list that a field holds: as such, as a list for each column, or written in a string."""
    if isinstance(value, dict) and len(value) > 1:
        columns = value.values()
        if all(isinstance(each, list) for each in columns) and len(set(map(len, columns))) == 1:
            return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, str) and _LIST_IN_JSON.match(value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        turns = turns_in(value)
        return [{"role": role, "content": text} if role else text for role, text in turns] or None
    return value if isinstance(value, list) else None


def with_last_reply(items: list[Any], record: Record) -> list[Any]:
    """Some sets keep the last reply beside the messages that lead to it."""
    reply = next(filter(None, map(record.get, _LAST_REPLIES)), None)
    ends_with_message = bool(items) and isinstance(items[-1], dict) and "role" in items[-1]
    if not ends_with_message or items[-1]["role"] == ASSISTANT:
        return items
    if isinstance(reply, str) and not turns_in(reply):
        return [*items, {"role": ASSISTANT, "content": reply}]
    return items


def prompt_and_reply(record: Record, keys: tuple[str, ...]) -> list[Any] | None:
    """The messages of a pair whose sides are messages themselves."""
    source, target = record[keys[0]], record[keys[-1]]
    if not isinstance(source, list) or not all(isinstance(item, dict) for item in source):
        return None
    if isinstance(target, list):
        return target if target[: len(source)] == source else [*source, *target]
    return [*source, target if isinstance(target, dict) else {"role": ASSISTANT, "content": target}]


def shown_branch(record: Record) -> list[Any] | None:
    """The messages that ChatGPT last showed. Its export holds a tree of all the attempts."""
    if not isinstance(record.get("mapping"), dict):
        return None
    nodes = {id_: node for id_, node in record["mapping"].items() if isinstance(node, dict)}
    if not any("message" in node for node in nodes.values()):
        return None
    id_ = record.get("current_node")
    if not isinstance(id_, str) or id_ not in nodes:
        parents = {str(node.get("parent")) for node in nodes.values()}
        id_ = next((id_ for id_ in reversed(nodes) if id_ not in parents), None)
    branch = []
    while isinstance(id_, str) and (node := nodes.pop(id_, None)):
        branch.append(node.get("message"))
        id_ = node.get("parent")
    return [message for message in reversed(branch) if message]


def replies_of(record: Mapping[Any, Any]) -> list[Record] | None:
    """The replies that are nested in a message, or None if it has no place for any."""
    for key in _REPLIES:
        replies = record.get(key)
        if isinstance(replies, dict) and isinstance(replies.get("data"), dict):
            replies = replies["data"].get("children")  # as Reddit's API wraps a list
        if isinstance(replies, list) and all(isinstance(reply, dict) for reply in replies):
            return replies
    return None


def _is_role(name: str) -> bool:
    role = name.casefold()
    return (
        role in KNOWN_ROLES or is_tool(role) or (role.isidentifier() and bool(role_mark(role).kind))
    )


def _is_name(name: str) -> bool:
    is_like_one = name.isidentifier() or name.isdecimal() or is_proper_name(name)
    return is_like_one and not SMALL_TALK.fullmatch(name) and name[-1] not in ".?!。？！"


def _are_speeches(items: list[Any]) -> bool:
    """Whether lists of two are a speaker and a text, and not a pair or an entry of a glossary."""
    names = [str(name) for name, _ in items]
    if not all(_is_role(name) or _is_name(name) for name in names):
        return False
    if 2 * sum(map(_is_role, names)) > len(names):
        return True
    sentences = sum(ends_sentence(str(text)) or str(text).count(" ") > 1 for _, text in items)
    do_recur = len(set(names)) <= len(names) * 2 / 3
    return 3 * sentences > len(items) if do_recur else 1 < sentences == len(items) <= 4


def speeches(items: list[Any]) -> list[tuple[str, Any]] | None:
    """Return roles and contents if each item is both, as in ["Ann", "Hello"] or "Ann: Hello"."""
    if items and all(isinstance(item, list) and len(item) == 2 for item in items):
        return [tuple(item) for item in items] if _are_speeches(items) else None
    labels = []
    for item in items:
        label = parse_label(item) if isinstance(item, str) else None
        if label is None or label.style is not Style.COLON or len(label.name.split()) > 2:
            return None
        labels.append((label.name, label.speech))
    return labels or None
