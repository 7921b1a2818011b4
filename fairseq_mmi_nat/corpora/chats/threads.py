"""Which message answers which: its parent, the last one of its thread, or the one before it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fairseq_mmi_nat.corpora.chats.conversations import Branch, Speakers, chat_turns
from fairseq_mmi_nat.corpora.chats.entries import Entry
from fairseq_mmi_nat.corpora.chats.fields import PARENT, QUOTE, THREAD
from fairseq_mmi_nat.corpora.chats.messages import ASKERS, KNOWN_ROLES, NOTICES, TOOL
from fairseq_mmi_nat.corpora.turns import Reading, Turn

CYCLIC = "messages whose parents run in a circle"
ORPHANED = "replies whose parent is not in the input"
ALONE = "messages that neither answer nor are answered"
_NOBODY = re.compile(r"0|-1|0{8}-[\d-]+")  # what some exports give a root for its parent


class Stored(NamedTuple):
    row: int
    up: int | None
    """The row of the parent that the entry names, if it was found."""
    entry: Entry

    @property
    def missing_parent(self) -> str | None:
        parent = self.entry.parent
        is_found = self.up is not None or parent == self.entry.id
        return None if is_found or not parent or _NOBODY.fullmatch(parent) else parent


def _is_forum(entries: Sequence[Entry], roles: set[str]) -> bool:
    """Whether a message without a parent answers nothing.

    Not so where the same people go on talking, and only now and then say which message they mean.
    """
    openers = [each.message.role for each in entries if not each.parent or each.link == THREAD]
    if 2 * len(openers) < len(entries):
        return True
    if roles <= KNOWN_ROLES or not any(entry.link == PARENT for entry in entries):
        return False
    is_dialogue = len(roles) <= 2 < len(entries)
    return not is_dialogue and 4 * len(set(openers)) > 3 * len(openers)


class _Links:
    """Those of one conversation, whose messages are given from the oldest."""

    def __init__(self, stored: Sequence[Stored]) -> None:
        self._stored = stored
        entries = [each.entry for each in stored]
        roles = {entry.message.role for entry in entries} - {TOOL, *NOTICES}
        self._is_forum = _is_forum(entries, roles)
        self._threads = {each.parent for each in entries if each.parent and each.link == THREAD}
        # A user and an assistant keep to one line of talk, whatever they quote.
        self._quoted = set() if roles <= KNOWN_ROLES else {each.up for each in stored}

    def _thread(self, entry: Entry) -> str | None:
        if entry.parent in self._threads:
            return entry.parent
        return entry.id if entry.id in self._threads else None

    def _follows(self, before: Stored, message: Stored) -> bool:
        """In a chat, a message that is quoted amid other quotations has a topic of its own."""
        if message.row not in self._quoted:
            return True
        is_amid = before.row in self._quoted or before.entry.parent
        return not is_amid and message.entry.message.role not in NOTICES

    def answered(self) -> Iterator[int | None]:
        """Yield for each message the place of the one that it answers."""
        places = {each.row: place for place, each in enumerate(self._stored)}
        last_in: dict[str | None, int] = {}  # by thread, with None for the chat around the threads
        for place, message in enumerate(self._stored):
            thread = self._thread(message.entry)
            last = last_in.get(thread)
            if thread:
                yield last
                if thread == message.entry.id:  # What follows in the chat may not answer it.
                    last_in.pop(None, None)
            elif message.entry.parent or self._is_forum:
                yield None if message.up is None else places[message.up]
            else:
                yield last if last is None or self._follows(self._stored[last], message) else None
            last_in[thread] = place

    def branch(self, root: Stored) -> Branch:
        """Name a tree of messages, for a split and for the count of conversations."""
        entry = root.entry
        if thread := self._thread(entry):
            name = f"thread {thread} {entry.conversation}"  # which may go on in another file
        elif entry.conversation:
            name = entry.conversation
        elif self._is_forum:
            name = f"{entry.scope.name} {root.missing_parent or entry.id or root.row}"
        else:
            return Branch(entry.scope.group, entry.scope.name)
        return Branch(name, name)


def _names_no_messages(stored: Sequence[Stored]) -> bool:
    """Whether the field for a parent holds addressees, or the parent of the whole ticket."""
    parents = {each.missing_parent for each in stored}
    if not any(parents) or any(each.up for each in stored):
        return False
    first, roles = stored[0].entry, {each.entry.message.role for each in stored}
    if all(parent.casefold() in roles for parent in parents if parent):
        return not first.message.role.isdecimal()  # A number may be a message's, too.
    is_ticket = first.link == QUOTE or roles & ASKERS and roles - ASKERS
    return bool(is_ticket) and len(parents) == 1 and first.conversation != f"id {first.parent}"


def thread_turns(stored: Sequence[Stored], reading: Reading) -> Iterator[Turn]:
    """Yield the turns of a conversation's messages, which are given from the oldest."""
    if _names_no_messages(stored):
        stored = [each._replace(entry=each.entry._replace(parent=None, link="")) for each in stored]
    if len(stored) > 1 and not any(each.entry.link for each in stored):  # the same, but quicker
        yield from chat_turns([each.entry for each in stored], reading)
        return
    speakers, links = Speakers([each.entry.message for each in stored], reading), _Links(stored)
    replies: dict[int | None, list[int]] = defaultdict(list)
    for place, answered in enumerate(links.answered()):
        replies[answered].append(place)
    unreached = len(stored)
    for root in replies[None]:
        if stored[root].missing_parent:
            reading.skipped[ORPHANED] += 1
        elif not replies[root] and speakers.seen[root]:
            reading.skipped[ALONE] += 1
        pending = [(root, links.branch(stored[root]))]
        while pending:  # no recursion, since a thread may be of any depth
            place, branch = pending.pop()
            chain = [place]
            while len(replies[chain[-1]]) == 1:
                chain += replies[chain[-1]]
            unreached -= len(chain)
            yield from speakers.turns(chain, branch)
            pending += [(reply, replace(branch)) for reply in reversed(replies[chain[-1]])]
    reading.skipped[CYCLIC] += unreached


def linked_by_nesting(
    entries: Sequence[Entry], holders: Sequence[int | None], name: str
) -> list[Entry]:
    """Make each nested reply's holder its parent. `name` is the tree's.

    Only the replies in the first list may name another, since a flat list holds a whole thread.
    """
    # A post and one of its comments may have the same number. Other comments mean the latter.
    last_with = {entry.id: place for place, entry in enumerate(entries)}
    ids = [
        entry.id if entry.id and last_with[entry.id] == place else f"{name} {place}"
        for place, entry in enumerate(entries)
    ]
    # A ticket's flat list of replies, in which its author goes on, is a conversation in order.
    is_flat = set(holders[1:]) == {0} and not any(entry.parent for entry in entries)
    if is_flat and entries[0].message.role in (entry.message.role for entry in entries[2:]):
        holders = [None, *range(len(entries) - 1)]
    linked = []
    for entry, id_, holder in zip(entries, ids, holders, strict=True):
        is_named = entry.parent and not _NOBODY.fullmatch(entry.parent)
        parent = entry.parent if holder is None or (is_named and holder == 0) else ids[holder]
        linked.append(entry._replace(id=id_, parent=parent, link=PARENT))
    return linked
