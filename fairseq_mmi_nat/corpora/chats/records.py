"""Records, as JSON and Parquet hold them: conversations, trees, single messages or flat pairs."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, count, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.chats import shapes
from fairseq_mmi_nat.corpora.chats.content import TooDeep
from fairseq_mmi_nat.corpora.chats.entries import (
    Entry,
    Scope,
    check_id,
    finder_for,
    group_of,
    make_entry,
    no_conversations,
)
from fairseq_mmi_nat.corpora.chats.exports import export_of, turns_in, with_usual_fields
from fairseq_mmi_nat.corpora.chats.fields import NO_FIELD, Fields, listed, plain
from fairseq_mmi_nat.corpora.chats.log import Item
from fairseq_mmi_nat.corpora.chats.marks import THOUGHT, UNSEEN
from fairseq_mmi_nat.corpora.chats.messages import (
    NOTICES,
    TOOL,
    is_tool,
    make_message,
    role_of,
)
from fairseq_mmi_nat.corpora.chats.selection import Selection
from fairseq_mmi_nat.corpora.chats.shapes import Record
from fairseq_mmi_nat.corpora.chats.single_pairs import announce_sides, pair_turns
from fairseq_mmi_nat.corpora.chats.threads import linked_by_nesting
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.turns import (
    ASSISTANT,
    FIRST_RECORDS,
    NoText,
    Reading,
    Turn,
    UnknownFields,
)
from fairseq_mmi_nat.errors import UserError

_WRAPPERS = {"data", "list"}
_OF_ANY_MESSAGE = {
    *("id", "messageid", "type", "name"),
    *("toolcalls", "toolcallid", "functioncall", "reasoningcontent"),
}

Opened = tuple[Record, Fields]


class _Within(NamedTuple):
    """What the values around a value say of it."""

    group: str
    named: str | None = None
    """The group for the id that the nearest record gives its conversation."""
    listed: str = ""
    """The conversation, if the value stands in the list of one."""
    records: tuple[Record, ...] = ()
    """From the innermost. `--where` looks there for what a message lacks."""


class _Reader:
    """Descends through one file's lists and wrapper objects to its conversations.

    `place` names the current value in messages.
    """

    def __init__(self, path: Path, reading: Reading, first: Sequence[Record]) -> None:
        self.path, self.reading = path, reading
        self.finder, self.selection = finder_for(first, reading), Selection(reading, first)
        self.file = Scope.of_file(path, reading)
        self.looks_inside = any("." in name for name in self.finder.asked)
        self.follows_replies = reading.parent_field != NO_FIELD
        self.place = ""
        self.numbers = count()
        self.announced: tuple[str, ...] = ()
        # A picture may have no field for text, and a thread's first message none for a parent.
        # So these are raised only if no later message has one.
        self.textless: UserError | None = None
        self.ungrouped: UserError | None = None
        self.has_text = self.has_links = False

    @property
    def here(self) -> str:
        return f"{self.path}, {self.place},"

    def lack(self, record: Record, option: str) -> str:
        return f"{self.here} has no field {getattr(self.reading, option)!r}, only {listed(record)}"

    def new_conversation(self) -> str:
        return f"{self.reading.origin} {next(self.numbers)}"

    def opened(self, record: Record) -> Opened:
        if isinstance(inner := record.get("translation") or record.get("data"), dict):
            record = {**inner, **record}  # as Hugging Face and LangChain wrap their fields
        if self.looks_inside:
            record = shapes.flattened(record)
        record = with_usual_fields(record)
        return record, self.finder.among(tuple(record))

    def inner_list(self, record: Record, fields: Fields) -> list[Any] | None:
        if (branch := shapes.shown_branch(record)) is not None:
            return branch
        if fields.pair and (both := shapes.prompt_and_reply(record, fields.pair)):
            return both
        if fields.text and fields.messages == "children":  # its replies
            return None
        value = record.get(fields.messages)
        if fields.pair and isinstance(value, str) and not turns_in(value):
            return None
        if isinstance(value, dict) and self.inner_list(*self.opened(value)) is not None:
            return [value]
        if (items := shapes.messages_in(value)) is not None:
            return shapes.with_last_reply(items, record)
        if fields.role or fields.pair:
            return None
        if fields.messages and value is None and not fields.text:
            return []
        # A tree in a wrapper, or a whole conversation in place of a message's text.
        trees = (x for x in record.values() if isinstance(x, dict) and "replies" in x)
        text = record.get(fields.text)
        return list(trees) or (shapes.messages_in(text) if turns_in(str(text)) else None)

    def role(self, record: Record, fields: Fields) -> Any:
        by_type = "role_field" not in self.finder.given and fields.role != "role"
        return role_of(record, record.get(fields.role), by_type)

    def is_message(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return isinstance(item, str)
        record, fields = self.opened(item)
        return self.has_speech(record, fields) and self.inner_list(record, fields) is None

    def has_speech(self, record: Record, fields: Fields) -> bool:
        """Whether it has a message's text or role, and is not to be read as a pair."""
        if self.reading.columns or fields.pair:
            return False
        return bool(fields.text) or self.role(record, fields) is not None

    def bare_entry(self, role: Any, content: Any, within: _Within) -> Entry:
        mark = self.selection.mark([{}, *within.records])
        self.has_text = True
        return Entry(make_message(role, content, mark=mark), self.file)

    def entry(
        self, record: Record, fields: Fields, within: _Within, in_tree: bool = False
    ) -> Entry:
        role = self.role(record, fields)
        mark = self.selection.mark([record, *within.records], [fields.text])
        is_complete = fields.role and fields.text
        is_unseen = mark.kind in (*UNSEEN, THOUGHT)
        needs_fields = not (is_complete or is_unseen or export_of(record).is_notice(record))
        if not fields.text and any(map(is_tool, record)):
            role = TOOL
        elif role is None and (in_tree or fields.link):
            role = f"author {next(self.numbers)}"
        elif role is None and not fields.role and needs_fields:
            raise UnknownFields(self.lack(record, "role_field"), record, ("role_field",))
        if not in_tree:
            check_id(self.here, record, fields)
        entry = make_entry(record, fields, role, mark, self.file, self.reading)
        self.has_text |= bool(fields.text)
        self.has_links |= bool(fields.link)
        if not self.has_text and needs_fields and entry.message.role not in (TOOL, *NOTICES):
            self.textless = self.textless or NoText(self.lack(record, "text_field"), record)
        return entry

    def pair(self, record: Record, fields: Fields, within: _Within) -> Iterator[Turn]:
        keys = fields.pair or ()
        if "conversation_field" in self.finder.given and not (fields.conversation or within.named):
            raise no_conversations(f"{self.here} has no field", record, self.reading)
        for key in keys:
            if isinstance(record[key], list | dict):
                raise NoText(f"{self.here} has no plain text in {key!r}", record)
        if keys != self.announced:
            self.announced = keys
            announce_sides(self.path, keys, len(record) - ("translation" in record), self.reading)
        mark = self.selection.mark([record, *within.records], keys, is_pair=True)
        for turn in pair_turns(self.path, record, keys, within.named, mark, self.reading):
            turn.conversation = within.named or within.listed
            yield turn

    def unknown_record(self, record: Record) -> UserError:
        if self.reading.columns:
            return UserError(
                f"{self.here} lacks {' or '.join(self.reading.columns)}, having only "
                f"{listed(record)}: give --columns two of these"
            )
        return NoText(self.lack(record, "messages_field"), record)

    def unexplained(self, record: Record, fields: Fields) -> list[str]:
        """Return the fields of no known purpose, any of which may be a conversation's id."""
        if self.finder.is_one_conversation or fields.link:
            return []
        known = (fields.role, fields.text, fields.time, fields.place)
        others = [key for key in record if key not in known and plain(key) not in _OF_ANY_MESSAGE]
        return [key for key in others if not self.selection.explains(key)]

    def single_message(self, record: Record, fields: Fields, within: _Within) -> Entry:
        entry = self.entry(record, fields, within)
        if entry.conversation is None and not self.ungrouped:
            is_given = "conversation_field" in self.finder.given
            if is_given or self.unexplained(record, fields):
                self.ungrouped = no_conversations(f"{self.here} has no field", record, self.reading)
                if is_given and not fields.conversation:
                    raise self.ungrouped
        return entry

    def doubt_whole_file(self, opened: list[Opened]) -> None:
        """Warn of a field whose few values each recur, since it may be a conversation's id."""
        for key in self.unexplained(*opened[0]):
            values = {str(record.get(key)) for record, _ in opened}
            uses = {(str(each[0].get(key)), str(self.role(*each))) for each in opened}
            everywhere = all(key in record for record, _ in opened)
            if everywhere and 1 < len(values) <= len(opened) / 2 and len(uses) > len(values):
                self.reading.tell_once(
                    f"{self.path} is read as one conversation: if {key!r} tells several apart, "
                    f"give --conversation-field {key}, and otherwise {NO_FIELD}",
                    logging.WARNING,
                )
                return

    def whole(self, entries: list[Entry], within: _Within) -> list[Entry]:
        """Make one conversation of the entries."""
        scope = Scope(self.new_conversation(), within.group, self.reading.origin)
        named = entries[0].conversation or within.named
        if any(entry.parent for entry in entries):  # Its trees stay together, too.
            named = named or scope.name
        return [
            Entry(each.message, scope, named, each.id, each.parent, each.link) for each in entries
        ]

    def tree(self, roots: list[Opened], within: _Within) -> list[Entry]:
        """Read messages with the replies that are nested in them, to any depth."""
        entries: list[Entry] = []
        holders: list[int | None] = []
        pending: list[tuple[Opened, int | None]] = [(root, None) for root in reversed(roots)]
        while pending:
            (record, fields), holder = pending.pop()
            replies = [self.opened(reply) for reply in shapes.replies_of(record) or ()]
            pending += [(reply, len(entries)) for reply in reversed(replies)]
            entries.append(self.entry(record, fields, within, in_tree=True))
            holders.append(holder)
        if self.follows_replies:
            entries = linked_by_nesting(entries, holders, self.new_conversation())
        return self.whole(entries, within)

    def conversation(self, items: list[Any], within: _Within, is_file: bool) -> Iterator[Item]:
        opened = [self.opened(item) for item in items if isinstance(item, dict)]
        # A file's only list holds many threads, unless it is a chat in which few name a parent.
        parents = sum(bool(record.get(fields.parent)) for record, fields in opened)
        is_chat = any("messages" in outer for outer in within.records) and 2 * parents < len(items)
        if any(shapes.replies_of(record) for record, _ in opened):
            for roots in ([root] for root in opened) if is_file and not is_chat else [opened]:
                yield self.tree(roots, within)
            return
        ids = [record.get(fields.conversation) for record, fields in opened]
        has_ids = None not in ids and (is_file or len(set(map(str, ids))) > 1)
        has_links = is_file and not within.named and any(fields.link for _, fields in opened)
        if len(opened) == len(items) and (has_ids or (has_links and not is_chat)):
            yield from (self.single_message(*each, within) for each in opened)
            return
        # Bare strings name no roles, so all are replies unless the flag tells the two apart.
        speakers = ("user", ASSISTANT) if self.reading.reply_role else ("first", "second")
        records = iter(opened)
        entries = [
            self.entry(*next(records), within)
            if isinstance(item, dict)
            else self.bare_entry(role, item, within)
            for role, item in zip(cycle(speakers), items)
        ]
        if is_file and self.textless and not self.has_text:
            raise self.textless
        if is_file and opened and ids[0] is None:
            self.doubt_whole_file(opened)
        yield self.whole(entries, within)

    def read_object(self, value: Record, within: _Within, numbered: bool) -> Iterator[Item]:
        record, fields = self.opened(value)
        items = self.inner_list(record, fields)
        if named := group_of(record.get(fields.conversation)):
            within = within._replace(named=named)
        replies = shapes.replies_of(record)
        if fields.pair and (self.reading.columns or items is None):
            yield from self.pair(record, fields, within)
        elif items == []:
            self.reading.skipped["conversations without messages"] += 1
        elif items is not None:
            if not numbered and plain(fields.messages or "") not in _WRAPPERS:
                within = within._replace(listed=self.new_conversation())
            within = within._replace(records=(record, *within.records))
            yield from self.read(items, within, numbered)
        elif not self.has_speech(record, fields):
            raise self.unknown_record(record)
        elif replies or (replies is not None and not (fields.link or fields.conversation)):
            yield self.tree([(record, fields)], within)
        else:
            yield self.single_message(record, fields, within)

    def read(self, value: Any, within: _Within, numbered: bool = False) -> Iterator[Item]:
        """Read any value. If it is the file's only one, its items are `numbered` like lines."""
        if isinstance(value, dict):
            yield from self.read_object(value, within, numbered)
        elif not isinstance(value, list):
            raise UserError(
                f"{self.here} holds {value!r:.30} in place of an object: check --format"
            )
        elif self.reading.columns and any(isinstance(item, str) for item in value):
            raise UserError(f"{self.here} is a list without named fields: leave out --columns")
        elif speeches := shapes.speeches(value):
            yield self.whole([self.bare_entry(*speech, within) for speech in speeches], within)
        elif any(map(self.is_message, value)) and not any(isinstance(item, list) for item in value):
            yield from self.conversation(value, within, numbered)
        else:
            for number, item in enumerate(value, 1):
                if numbered:
                    self.place = f"item {number}"
                    within = within._replace(group=f"line {number}")
                yield from self.read(item, within)


def read_records(path: Path, values: Iterator[tuple[str, Any]], reading: Reading) -> Iterator[Item]:
    """Read a file's values, each given after its place for messages."""
    first = list(islice(values, FIRST_RECORDS))
    alone = len(first) == 1
    tops = first[0][1] if alone and isinstance(first[0][1], list) else [top for _, top in first]
    reader = _Reader(path, reading, [top for top in tops[:FIRST_RECORDS] if isinstance(top, dict)])
    for reader.place, value in chain(first, values):
        group = plain_name(path) if alone else reader.place.replace("value", "line")
        try:
            yield from reader.read(value, _Within(group), numbered=alone)
        except TooDeep as error:
            raise UserError(f"{reader.here[:-1]}: {error}") from error
        except RecursionError as error:
            raise UserError(f"{reader.here} is nested too deeply: check --format") from error
    if reader.textless and not reader.has_text:
        raise reader.textless
    if reader.ungrouped and not reader.has_links:
        raise reader.ungrouped
