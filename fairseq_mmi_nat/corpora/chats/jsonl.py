"""Chats in JSON, as lines or as one document: conversations, single messages or flat pairs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora.chats.fields import (
    ONE_CONVERSATION,
    Fields,
    plain,
)
from fairseq_mmi_nat.corpora.chats.json_records import ROLES, Record, Records
from fairseq_mmi_nat.corpora.chats.json_values import read_values
from fairseq_mmi_nat.corpora.chats.messages import (
    TOOL,
    Message,
    MixedLog,
    chat_turns,
    in_order,
    make_message,
)
from fairseq_mmi_nat.corpora.inputs import find_files, plain_name
from fairseq_mmi_nat.corpora.speakers import Style, parse_label
from fairseq_mmi_nat.corpora.turns import ASSISTANT, Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

HINT = "jsonl needs conversations in which two roles speak, or records of a source and a target"
_OF_ANY_MESSAGE = {"id", "messageid", "type", "name", "toolcalls", "toolcallid", "functioncall"}


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    """Beside JSON lines, a .json file is most often about them."""
    found = find_files(inputs, ["*.jsonl", "*.ndjson", "*.json"])
    documents = [path for path in found if plain_name(path).lower().endswith(".json")]
    if len(documents) < len(found) and (aside := set(documents) - set(inputs)):
        reading.skipped[".json files beside JSON lines (name them to read them)"] += len(aside)
        found = [path for path in found if path not in aside]
    return [(path,) for path in found]


def _is_role_and_text(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and str(item[0]).casefold() in ROLES | {TOOL}


def _labelled(items: list[Any]) -> list[Message] | None:
    """Strings that all begin with their speakers, as in "A: Hello"."""
    labels = []
    for item in items:
        label = parse_label(item) if isinstance(item, str) else None
        if label is None or label.style is not Style.COLON or len(label.name.split()) > 2:
            return None
        labels.append(label)
    return [make_message(label.name, label.speech) for label in labels]


class _Reader(Records):
    """Walks through lists and wrappers to the conversations."""

    def __init__(self, path: Path, reading: Reading, log: MixedLog) -> None:
        super().__init__(path, reading)
        self.log = log
        self.wants_ids = "conversation_field" in self.finder.given
        self.wants_ids &= reading.conversation_field != ONE_CONVERSATION

    def conversation_of(self, record: Record, fields: Fields) -> Any:
        """None for a message that does not say."""
        if self.reading.conversation_field == ONE_CONVERSATION or not fields.conversation:
            return None
        return record[fields.conversation]

    def unexplained(self, record: Record, fields: Fields) -> list[str]:
        """Fields that may tell conversations apart."""
        if self.reading.conversation_field == ONE_CONVERSATION:
            return []
        known = (fields.role, fields.text, fields.time, fields.place)
        return [key for key in record if key not in known and plain(key) not in _OF_ANY_MESSAGE]

    def single_message(self, record: Record, fields: Fields) -> None:
        conversation = self.conversation_of(record, fields)
        if conversation is None:
            if self.wants_ids or self.unexplained(record, fields):
                raise UserError(
                    f"{self.no_field(record, 'conversation_field')}, "
                    f"or give it {ONE_CONVERSATION} if the file is one conversation"
                )
            conversation = plain_name(self.path)
        self.log.add(conversation, self.message(record, fields))

    def doubt_whole_file(self, opened: list[tuple[Record, Fields]]) -> None:
        """A field whose few values each come several times may be an id that we do not know."""
        for key in self.unexplained(*opened[0]):
            values = {str(record.get(key)) for record, _ in opened}
            uses = {(str(each[0].get(key)), str(self.role(*each))) for each in opened}
            everywhere = all(key in record for record, _ in opened)
            if everywhere and 1 < len(values) <= len(opened) / 2 and len(uses) > len(values):
                logger.warning(
                    f"{self.path} is read as one conversation: if {key!r} tells several apart, "
                    f"give --conversation-field {key}, and otherwise {ONE_CONVERSATION}"
                )
                return

    def conversation(self, items: list[Any], group: str, is_whole_file: bool) -> Iterator[Turn]:
        opened = [self.opened(item) for item in items if isinstance(item, dict)]
        ids = [self.conversation_of(*each) for each in opened]
        is_log = is_whole_file or len(set(map(str, ids))) > 1
        if len(opened) == len(items) and None not in ids and is_log:
            for each in opened:
                self.single_message(*each)
            return
        if is_whole_file and opened and ids[0] is None:
            self.doubt_whole_file(opened)
        if labelled := _labelled(items):
            yield from chat_turns(labelled, group, self.reading)
            return
        # Bare strings name no roles, so all are replies unless the flag tells the two apart.
        speakers = ("user", ASSISTANT) if self.reading.reply_role else ("first", "second")
        records = iter(opened)
        messages = [
            self.message(*next(records)) if isinstance(item, dict) else make_message(role, item)
            for role, item in zip(cycle(speakers), items)
        ]
        yield from chat_turns(in_order(messages, trusted=True), group, self.reading)

    def read(self, value: Any, group: str, numbered: bool = False) -> Iterator[Turn]:
        """`numbered` is for the only value of a file, whose items then stand for its lines."""
        if isinstance(value, dict):
            record, fields = self.opened(value)
            items = self.inner_list(record, fields)
            if fields.pair and (self.reading.columns or items is None):
                yield from self.pair(record, fields.pair)
            elif items is not None:
                yield from self.read(items, group, numbered)
            elif self.is_message(value):
                self.single_message(record, fields)
            else:
                raise self.unknown_record(record)
        elif not isinstance(value, list):
            raise self.refusal(f"holds {value!r:.30} in place of an object: check --format")
        elif value and all(map(_is_role_and_text, value)):
            yield from chat_turns([make_message(*item) for item in value], group, self.reading)
        elif any(map(self.is_message, value)) and not any(isinstance(x, list) for x in value):
            if self.reading.columns:
                raise self.refusal("is a list without named fields: leave out --columns")
            yield from self.conversation(value, group, numbered)
        else:
            for number, item in enumerate(value, 1):
                if numbered:
                    self.place = f"item {number}"
                yield from self.read(item, f"line {number}" if numbered else group)


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    values = read_values(path, reading.stream_encoding)
    first = list(islice(values, 2))
    with closing(MixedLog()) as log:
        reader = _Reader(path, reading, log)
        for reader.place, value in chain(first, values):
            alone = len(first) == 1
            group = plain_name(path) if alone else reader.place.replace("value", "line")
            yield from reader.read(value, group, numbered=alone)
        if reader.textless and not reader.has_text:
            raise reader.textless
        yield from log.turns(reading)
