"""Gathering messages into conversations, which may be mixed and may span several files.

They wait in a scratch database, so memory grows only with the longest conversation.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from fairseq_mmi_nat.corpora.chats.content import encodable
from fairseq_mmi_nat.corpora.chats.conversations import chat_turns
from fairseq_mmi_nat.corpora.chats.entries import Entry, Scope
from fairseq_mmi_nat.corpora.chats.fields import PARENT
from fairseq_mmi_nat.corpora.chats.marks import Mark
from fairseq_mmi_nat.corpora.chats.messages import ASKERS, Message, When
from fairseq_mmi_nat.corpora.chats.threads import CYCLIC, Stored, thread_turns
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import UserError

Item = Turn | Entry | list[Entry]
"""What a reader yields: a turn, a message of any conversation, or a whole conversation."""

SHORTEST_GLOBAL_ID = 8

_COLUMNS = """
    role, text, scale, number, kind, field, had_thoughts, scope, scope_group, origin,
    conversation, id, parent, link
"""
_NEAR = "other.conversation IS log.conversation AND other.scope = log.scope"
# Where a ticket names another as its parent, some message there may have the same number.
_NOT_BOTH_NAMED = "(other.conversation GLOB 'id *' AND log.conversation GLOB 'id *') IS NOT 1"
_FIND_PARENTS = """
    UPDATE log SET up = (
        SELECT {choice}(other.rowid) FROM log AS other WHERE other.id = log.parent AND {where}
    ) WHERE up IS NULL AND parent IS NOT NULL AND parent IS NOT id
"""
_HAS_CLASHING_IDS = """
    SELECT 1 FROM log WHERE id IS NOT NULL GROUP BY id HAVING min(text) <> max(text) LIMIT 1
"""
_PLAIN = f"""
    SELECT min(rowid) OVER (PARTITION BY scope, conversation) AS first, rowid, up, {_COLUMNS}
    FROM log ORDER BY first, rowid
"""
# A reply goes where its root goes. Where a file names parents but no conversations, each root
# begins one.
_THREADED = f"""
    WITH RECURSIVE
    forums AS (
        SELECT scope FROM log GROUP BY scope HAVING max(link = '{PARENT}')
        AND (count(DISTINCT role) > 2 OR 2 * count(parent) >= count(*))
        UNION SELECT above.scope FROM log JOIN log AS above ON above.rowid = log.up
        WHERE log.link = '{PARENT}' AND above.scope <> log.scope
    ),
    trees(member, root_scope, name) AS (
        SELECT rowid, scope, coalesce(conversation, CASE WHEN scope IN forums THEN rowid END)
        FROM log WHERE up IS NULL
        UNION ALL SELECT log.rowid, root_scope, name FROM trees JOIN log ON up = member
    )
    SELECT min(member) OVER (PARTITION BY root_scope, name) AS first, member, up, {_COLUMNS}
    FROM trees JOIN log ON log.rowid = member ORDER BY first, member
"""


def _steps(entries: Iterable[Entry]) -> list[bool]:
    """Whether time runs forwards, for each message whose time differs from that before it."""
    times = pairwise(entry.message.when for entry in entries)
    return [a < b for a, b in times if a.scale == b.scale != "" and a != b]


def _reads_forwards(entries: Sequence[Entry]) -> bool:
    """Whether a user speaks first, and somebody else last."""
    return entries[0].message.role in ASKERS and entries[-1].message.role not in ASKERS


class _Directions:
    """Learns which files start with their newest message."""

    def __init__(self) -> None:
        self._within: dict[str, Counter[bool]] = defaultdict(Counter)
        self._between: dict[str, Counter[bool]] = defaultdict(Counter)

    def note(self, before: Entry, entry: Entry) -> None:
        """Take two neighbours in a file."""
        (scale, time), (next_scale, next_time) = before.message.when, entry.message.when
        if scale != next_scale or time == next_time or before.scope != entry.scope:
            return
        if before.conversation == entry.conversation:
            self._within[entry.scope.origin][time < next_time] += 1
        elif scale != "place":  # Each conversation counts from the start.
            self._between[entry.scope.origin][time < next_time] += 1

    def is_newest_first(self, entries: Sequence[Entry]) -> bool:
        """A conversation's own times decide, and where they cannot, those of its file."""
        if len(own := set(_steps(entries))) == 1:
            return False in own
        steps = self._within[entries[0].scope.origin]
        if not steps and not _reads_forwards(entries):
            steps = self._between[entries[0].scope.origin]
        return steps[False] > 2 * steps[True]


class _Log:
    def __init__(self, store: sqlite3.Connection, reading: Reading) -> None:
        self._store, self._reading = store, reading
        self._store.execute(f"CREATE TABLE log ({_COLUMNS}, up INTEGER)")
        self._directions = _Directions()
        self._last: Entry | None = None
        self._has_parents = self._has_links = False
        self._size = 0

    def add(self, entry: Entry) -> None:
        if self._last:
            self._directions.note(self._last, entry)
        self._last = entry
        self._has_parents |= bool(entry.parent)
        self._has_links |= bool(entry.link)
        self._size += 1
        role, text, sent, mark, had_thoughts = entry.message
        message = (role, text, *sent, mark.kind, encodable(mark.field), had_thoughts)
        row = (*message, *map(encodable, entry.scope), *entry[2:])
        self._store.execute(f"INSERT INTO log VALUES ({'?, ' * len(row)}NULL)", row)

    def take_list(self, entries: list[Entry]) -> Iterator[Turn]:
        """Yield a list's turns at once, unless its parents or its order depend on what follows."""
        first, steps = entries[0], _steps(entries)
        is_tied = len(entries) > 1 and not steps and all(e.message.when.scale for e in entries)
        may_link = any(entry.parent for entry in entries) or (first.link and len(entries) == 1)
        if may_link or (is_tied and not _reads_forwards(entries)):
            for entry in entries:
                self.add(entry)
            return
        for neighbours in pairwise(entries) if steps else ():
            self._directions.note(*neighbours)
        yield from chat_turns(entries[:: -1 if set(steps) == {False} else 1], self._reading)

    def _find_parents(self) -> None:
        """Look near a message first, since ids may start again in each file or conversation."""
        execute = self._store.execute
        execute("CREATE INDEX by_id ON log (id, conversation, scope)")
        # Short ids that recur are mere numbers, and mean nothing in another file.
        shortest = SHORTEST_GLOBAL_ID if execute(_HAS_CLASHING_IDS).fetchone() else 0
        for choice, where in (
            ("max", f"{_NEAR} AND other.rowid < log.rowid"),
            ("min", _NEAR),
            ("min", "other.conversation = log.conversation"),
            ("min", f"length(log.parent) >= {shortest} AND {_NOT_BOTH_NAMED}"),
        ):
            execute(_FIND_PARENTS.format(choice=choice, where=where))

    def _in_order(self, stored: list[Stored]) -> list[Stored]:
        if self._directions.is_newest_first([each.entry for each in stored]):
            stored.reverse()
        if len({each.entry.message.when.scale for each in stored}) == 1:
            stored.sort(key=lambda each: each.entry.message.when)
        return stored

    def turns(self) -> Iterator[Turn]:
        """Conversations come in the order of their first lines."""
        if self._has_parents:
            self._find_parents()
        elif self._has_links:  # Within a conversation, a field that is always empty says nothing.
            self._store.execute("UPDATE log SET link = '' WHERE conversation NOTNULL")
        self._store.execute("CREATE INDEX by_parent ON log (up) WHERE up NOTNULL")
        unreached = self._size
        rows = self._store.execute(_THREADED if self._has_links else _PLAIN)
        for _, conversation in groupby(rows, itemgetter(0)):
            stored = [_stored(*row[1:]) for row in conversation]
            unreached -= len(stored)
            yield from thread_turns(self._in_order(stored), self._reading)
        self._reading.skipped[CYCLIC] += unreached


def _stored(row: int, up: int | None, *columns: Any) -> Stored:
    role, text, scale, number, kind, field, had_thoughts, *rest = columns
    message = Message(role, text, When(scale, number), Mark(kind, field), bool(had_thoughts))
    return Stored(row, up, Entry(message, Scope(*rest[:3]), *rest[3:]))


def gathered(items: Iterable[Item], reading: Reading) -> Iterator[Turn]:
    """Yield the turns of all the inputs. Those of single messages come last."""
    with closing(sqlite3.connect("")) as store:
        log = _Log(store, reading)
        try:
            for item in items:
                if isinstance(item, Turn):
                    yield item
                elif isinstance(item, list):
                    yield from log.take_list(item)
                else:
                    log.add(item)
            yield from log.turns()
        except sqlite3.OperationalError as error:
            raise UserError(
                f"the temporary folder is full or cannot be written ({error}): "
                "set TMPDIR to one with room for the messages"
            ) from error
