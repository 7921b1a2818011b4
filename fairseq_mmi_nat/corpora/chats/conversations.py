"""From a conversation's messages to its turns: who replies, and what is joined or left out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.chats.entries import Entry
from fairseq_mmi_nat.corpora.chats.marks import (
    FILTERED,
    LOST,
    NOTE,
    THOUGHT,
    UNMATCHED,
    UNSEEN,
    UNTRAINED,
    role_mark,
)
from fairseq_mmi_nat.corpora.chats.messages import ANSWERERS, ASKERS, NOTICES, TOOL, Message
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Reading, Turn

MOST_ROLES_NOTED = 12
_ASKED = Expected("the user's own turns, which are only sources")
_NOT_NAMED = Expected("turns of other roles than --reply-role, which are only sources")
_TAKES_OVER = Expected("turns of an agent who takes over, which answer nothing")
_GOES_ON = Expected("replies to oneself, which are only sources")
_TOOLS = Expected("tool calls and their results")
_TEXTLESS = Expected("pictures and other messages without text")
_UNKNOWN_ROLE = "turns of other roles than the user and the assistant (see --reply-role)"
BARRED_BY_ROLE = {_ASKED, _NOT_NAMED, _TAKES_OVER, _GOES_ON, _UNKNOWN_ROLE}


def _repliers(roles: set[str], wanted: str | None) -> set[str]:
    if wanted == ANY_ROLE:
        return roles
    if wanted == ASSISTANT and ASSISTANT not in roles:
        return roles & ANSWERERS
    if wanted:
        return {wanted}
    return {ASSISTANT} & roles or roles & ANSWERERS or roles - ASKERS


def _seen(
    messages: Sequence[Message], wanted: str | None, reading: Reading
) -> Iterator[Message | None]:
    """Yield the messages, with None for notices, notes and drafts whose role is not `wanted`."""
    notes = [message for message in messages if message.mark.kind == NOTE]
    is_all_private = len(notes) == len(messages) and len({note.role for note in notes}) > 1
    for message in messages:
        role, mark = message.role, message.mark
        if role in NOTICES and role != wanted:
            reading.skipped[Expected("system messages")] += 1
        elif mark.kind not in UNSEEN or (role == wanted and mark == role_mark(role)):
            yield message
            continue
        elif mark.kind == NOTE and mark.field and (role in ASKERS or is_all_private):
            reading.skipped[
                f"messages of users or of whole conversations that {mark.field!r} marks as "
                "private (--ignore-field keeps them)"
            ] += 1
        else:
            reading.skipped[Expected(mark)] += 1
        yield None


def _with_text(run: Sequence[Message], reading: Reading) -> list[Message]:
    kept = []
    for message in run:
        if message.mark.kind in (FILTERED, *LOST):
            reading.skipped[message.mark.reason] += 1
            continue
        if message.had_thoughts:
            reading.skipped[Expected(THOUGHT)] += 1
        if message.text:
            kept.append(message)
        elif not message.had_thoughts:
            reading.skipped[_TOOLS if message.role == TOOL else _TEXTLESS] += 1
    return kept


def _barred_by_role(role: str, before: str, repliers: set[str], wanted: str | None) -> str | None:
    if role not in repliers:
        return _ASKED if role in ASKERS else _NOT_NAMED if wanted else _UNKNOWN_ROLE
    if role == before:
        return _GOES_ON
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


@dataclass
class Branch:
    """A line of replies, as far as it has been read."""

    group: str
    conversation: str
    history: tuple[str, ...] = ()
    """The last turns, as many as a source holds. It is empty after a break."""
    speaker: str = ""


class Speakers:
    """Knows from all of a conversation's messages which of its roles reply."""

    def __init__(self, messages: Sequence[Message], reading: Reading) -> None:
        self._reading = reading
        self._wanted = reading.reply_role.strip().casefold() if reading.reply_role else None
        if len(reading.roles) < MOST_ROLES_NOTED:
            reading.roles |= dict.fromkeys(message.role for message in messages)
        self.seen = list(_seen(messages, self._wanted, reading))
        roles = {message.role for message in self.seen if message} - {TOOL}
        self._repliers = _repliers(roles, self._wanted)
        # A tool works for whoever answers, so it belongs to that turn even if no answer follows.
        self._owner = min(roles & ANSWERERS or self._repliers - ASKERS, default=TOOL)

    def turns(self, places: Iterable[int], branch: Branch) -> Iterator[Turn]:
        """Extend `branch` by the messages at `places`, of which each answers the one before.

        Each role's consecutive messages are a turn. A turn without text breaks the pairing.
        """
        if branch.history:
            yield Turn(branch.history[-1], branch.group, opens=True, earlier=branch.history[:-1])
        messages = filter(None, (self.seen[place] for place in places))
        for role, grouped in groupby(messages, lambda m: self._owner if m.role == TOOL else m.role):
            run = list(grouped)
            if said := _with_text(run, self._reading):
                barred = _barred_by_role(role, branch.speaker, self._repliers, self._wanted)
                turn = Turn("", branch.group, not branch.history, barred)
                turn.conversation = branch.conversation
                yield _joined(said, turn)
                history = (*branch.history, turn.as_history or turn.text)
                branch.history = history[-self._reading.context - 1 :]
            # What follows a message that was taken out may answer just that message.
            if not said or run[-1].mark.kind in (FILTERED, *LOST):
                branch.history = ()
            branch.speaker = role


def chat_turns(entries: Sequence[Entry], reading: Reading) -> Iterator[Turn]:
    """Yield the turns of messages that answer each other in order."""
    named, scope = entries[0].conversation, entries[0].scope
    speakers = Speakers([entry.message for entry in entries], reading)
    return speakers.turns(range(len(entries)), Branch(named or scope.group, named or scope.name))
