"""From a record or a row to an `Entry`: a message with its place in a conversation."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.corpora.chats.content import plain_text
from fairseq_mmi_nat.corpora.chats.exports import export_of
from fairseq_mmi_nat.corpora.chats.fields import (
    NO_FIELD,
    THREAD,
    FieldFinder,
    Fields,
    listed,
    plain,
)
from fairseq_mmi_nat.corpora.chats.marks import DELETED_TEXT, Mark
from fairseq_mmi_nat.corpora.chats.messages import Message, make_message, when
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.turns import Reading, UnknownFields

# Reddit writes its ids with and without a prefix, and pandas a column with gaps as decimals.
_RESPELT_ID = re.compile(r"t[13]_(\w+)|(-?\d+)\.0")
_NO_ID = {"", "null", "nan", "None", "NaN", "NULL", "NA", "<NA>", "\\N"}
_ADDRESS = re.compile(r"[^<@]+@.+")


class Scope(NamedTuple):
    """A file or a list, within which the order of messages and their ids have a meaning."""

    name: str
    """Also names the conversation of messages that name none."""
    group: str
    """What a split keeps together, for those messages."""
    origin: str
    """The file, as `Reading.origin`."""

    @classmethod
    def of_file(cls, path: Path, reading: Reading) -> "Scope":
        return cls(reading.origin, f"id {plain_name(path)}", reading.origin)


class Entry(NamedTuple):
    message: Message
    scope: Scope
    conversation: str | None = None
    id: str | None = None
    parent: str | None = None
    link: str = ""
    """What `parent` means: one of the kinds in `fields.LINKS`, if the record has such a field."""


def id_of(value: Any) -> str | None:
    """Spell an id in one way, wherever it stands."""
    if value is None:
        return None
    if isinstance(value, dict):
        keys = ("messageId", "message_id", "reply_to_msg_id", "id")
        value = next((value[key] for key in keys if value.get(key) is not None), None)
    if isinstance(value, list | dict | bool):
        return None
    text = plain_text(value).strip()
    if match := _RESPELT_ID.fullmatch(text):
        return match[1] or match[2]
    return None if text in _NO_ID else text


def group_of(value: Any) -> str | None:
    """The group for a conversation's id, which is the same in every file."""
    return (name := id_of(value)) and f"id {name}"


def parent_of(record: Mapping[Any, Any], fields: Fields) -> str | None:
    parent = id_of(record.get(fields.parent))
    # In e-mail, Reply-To is an address.
    is_address = parent and _ADDRESS.fullmatch(parent) and "@" not in str(record.get(fields.id))
    return None if is_address else parent


def finder_for(first: Sequence[Mapping[Any, Any]], reading: Reading) -> FieldFinder:
    """The first records show where a usual name has an unusual meaning."""
    finder = FieldFinder(reading)
    fields = finder.among(tuple(dict.fromkeys(chain(*first))))
    if reading.parent_field or not fields.conversation:
        return finder
    keys = (fields.conversation, fields.id, fields.parent)
    rows = [[id_of(record.get(key)) for key in keys] for record in first]
    threads = {thread for thread, _, _ in rows if thread}
    # A thread may be named after its first message, which itself lacks the name.
    have_roots = {thread for thread, id_, _ in rows if id_ in threads} == {None}
    if have_roots and not fields.parent and "thread" in plain(fields.conversation):
        return FieldFinder(reading, {plain(fields.conversation): THREAD})
    # One parent for all of a ticket's messages is the ticket's own.
    parents = {(thread, parent) for thread, _, parent in rows}
    if fields.parent and not fields.id and len(parents) == len(threads) < len(rows):
        return FieldFinder(reading, {})
    return finder


def make_entry(
    record: Mapping[Any, Any], fields: Fields, role: Any, mark: Mark, scope: Scope, reading: Reading
) -> Entry:
    """`role` and `mark` are what the record's fields say."""
    export, id_, parent = export_of(record), id_of(record.get(fields.id)), parent_of(record, fields)
    reading.example = reading.example or record
    for option, key in (("id_field", fields.id), ("parent_field", fields.parent)):
        if key:
            reading.links[option] = key
    if export.is_notice(record):
        role = "system"
    elif fields.link and id_ and (not (name := plain_text(role)) or DELETED_TEXT.fullmatch(name)):
        role = f"author of {id_}"  # Two unknown speakers are not one.
    elif isinstance(role, str) and not role.isascii():  # A name is garbled like the text.
        role = export.text(role)
    if (content := record.get(fields.text)) == "":
        content = record.get("parts")
    sent = when(record.get(fields.time), record.get(fields.place))
    conversation = group_of(record.get(fields.conversation))
    message = make_message(role, content, sent, mark, export.text)
    return Entry(message, scope, conversation, id_, parent, fields.link)


def check_id(place: str, record: Mapping[Any, Any], fields: Fields) -> None:
    """Refuse a record that names its parent, but not itself."""
    if not fields.id and parent_of(record, fields):
        raise UnknownFields(
            f"{place} has a parent in {fields.parent!r} but no id, only {listed(record)}",
            record,
            ("id_field",),
            remedy=f"name it with --id-field, or give --parent-field {NO_FIELD} to pair by order",
        )


def no_conversations(lack: str, record: Mapping[Any, Any], reading: Reading) -> UnknownFields:
    """`lack` names the file, and ends in "has no field" or the like."""
    if reading.parent_field not in (None, NO_FIELD) and "parent_field" not in reading.links:
        return UnknownFields(
            f"{lack} {reading.parent_field!r}, only {listed(record)}",
            record,
            remedy="give --parent-field one of these",
        )
    return UnknownFields(
        f"{lack} {reading.conversation_field!r}, only {listed(record)}",
        record,
        ("conversation_field",),
        remedy="name the one that tells conversations apart with --conversation-field, "
        f"or give it {NO_FIELD} if the file is one conversation",
    )


def unused_flag(reading: Reading) -> str | None:
    """What to tell the user, if no record so far had the field for an id or a parent."""
    for option in ("parent_field", "id_field"):
        name = getattr(reading, option)
        if name not in (None, NO_FIELD) and option not in reading.links:
            return (
                f"no message has a field {name!r}, only {listed(reading.example)}: "
                f"give {flag_name(option)} one of these"
            )
    if reading.id_field and "parent_field" not in reading.links:
        return "--id-field only serves to find a parent: name that field with --parent-field"
    return None
