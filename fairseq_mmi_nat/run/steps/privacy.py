"""Taking out of a corpus of dialogue what only one of its conversations said."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.writing import composed
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.placeholders.details import (
    KINDS,
    PRIVATE,
    Detail,
    blanked,
    find_details,
    redacted,
    with_names,
)
from fairseq_mmi_nat.placeholders.filling import Evidence
from fairseq_mmi_nat.placeholders.offers import Conversation
from fairseq_mmi_nat.placeholders.rare_words import RareWords, words_of
from fairseq_mmi_nat.placeholders.templates import TemplateFinder, Templates
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.conversations import Conversations, Pair, Tally
from fairseq_mmi_nat.text.history import turns_of

logger = logging.getLogger(__name__)

MIN_CONVERSATIONS = 3
MOST_HIDDEN = 0.5  # of the replies' text; past that there is nothing left to learn

_Detailed = tuple[str, tuple[Detail, ...], str, Conversation]
"""A reply with its details, its source and its conversation."""


@dataclass(frozen=True)
class Privacy:
    """What --redact and --min-conversations ask for."""

    redact: bool = False
    min_conversations: int = 1

    @classmethod
    def asked(
        cls, redact: bool | None, min_conversations: int | None, usual: "Privacy"
    ) -> "Privacy":
        return cls(
            usual.redact if redact is None else redact,
            min_conversations or usual.min_conversations,
        )

    @property
    def flags(self) -> list[str]:
        redact = "--redact" if self.redact else "--no-redact"
        return [redact, f"--min-conversations={self.min_conversations}"]


PUBLIC, PRIVATE_DIALOGUE = Privacy(), Privacy(True, MIN_CONVERSATIONS)


def privacy_of(is_dialogue: bool, redact: bool | None, min_conversations: int | None) -> Privacy:
    privacy = Privacy.asked(redact, min_conversations, PRIVATE_DIALOGUE if is_dialogue else PUBLIC)
    if privacy != PUBLIC and not is_dialogue:
        raise UserError(
            "--redact and --min-conversations are for dialogue: drop them, or give --kind dialogue"
        )
    return privacy


def refuse_for_data_bin(redact: bool | None, min_conversations: int | None) -> None:
    if Privacy.asked(redact, min_conversations, PUBLIC) != PUBLIC:
        raise UserError(
            "--data-bin is adopted as it is: give text, or drop --redact and --min-conversations"
        )


def refuse_other_than_prepared(
    run: Run, redact: bool | None, min_conversations: int | None
) -> None:
    held = Privacy(run.facts.redacted, run.facts.min_conversations)
    if Privacy.asked(redact, min_conversations, held) != held:
        raise UserError(
            f"{run.folder} was prepared with {' '.join(held.flags)}: "
            "drop those flags, or give them to `mmi-nat train` with --data"
        )


def find_rare_words(
    pairs: Iterable[Pair], conversations: Conversations, privacy: Privacy
) -> RareWords:
    if privacy.min_conversations == 1:
        return RareWords()

    def words(turn: str) -> set[str]:
        return words_of(redacted(turn) if privacy.redact else turn)

    tally = Tally[str](conversations, privacy.min_conversations)
    total = conversations.pairs
    for row, (source, target) in enumerate(progress(pairs, "counting words", "pairs", total)):
        tally.add(words(target).union(*map(words, turns_of(source))), row)
    return RareWords(tally.common)


@dataclass(frozen=True)
class Redactor:
    """Rewrites a corpus's pairs, without private details and rare words, and with templates."""

    redacts: bool = False
    rare: RareWords = RareWords()
    templates: Templates = field(default_factory=Templates)
    kinds: Collection[str] = KINDS  # of the slots that the vocabulary can spell
    fills: dict[str, list[str]] = field(default_factory=dict)  # see `Evidence`

    @property
    def is_idle(self) -> bool:
        return not self.redacts and self.rare.common is None

    def source(self, source: str) -> str:
        """A backward model learns to write the sources, so these lose their rare words too."""
        turns = (redacted(x) if self.redacts else x for x in turns_of(composed(source)))
        return f" {TURN_SEPARATOR} ".join(map(self.rare.hidden, turns))

    def template(self, source: str, target: str) -> str:
        """The target with its placeholders. Its rare words are still to be hidden."""
        target = composed(target)
        if not self.redacts:
            return target
        return blanked(target, self.blanks(target, _details(source, target, self.rare)))

    def blanks(self, target: str, details: tuple[Detail, ...]) -> list[Detail]:
        """Those of a target's details that become placeholders: the private ones, and the slots."""
        slots = [x for x in self.templates.slots(target, details) if x.kind in self.kinds]
        blanks = {x.start: x for x in details if x.kind in PRIVATE} | {x.start: x for x in slots}
        return [blanks[start] for start in sorted(blanks)]


def _details(source: str, target: str, rare: RareWords) -> tuple[Detail, ...]:
    """A rare word is taken for a name unless it is in lower case and the source lacks it."""
    words = ((span, target[slice(*span)]) for span in rare.spans(target))
    return with_names(target, tuple(span for span, x in words if not x.islower() or x in source))


def learn_redactor(
    read: Callable[[], Iterable[Pair]],
    conversations: Conversations,
    privacy: Privacy,
    kinds: Collection[str] = KINDS,
) -> Redactor:
    """`read` gives the training pairs, and is called up to three times."""

    def pairs() -> Iterable[Pair]:
        return ((composed(source), composed(target)) for source, target in read())

    rare = find_rare_words(pairs(), conversations, privacy)
    if not privacy.redact:
        return Redactor(False, rare)

    def usable(name: str) -> Iterable[_Detailed]:
        """The replies with details. One with any other rare word can be no template."""
        rows = progress(conversations.with_history(pairs()), name, "pairs", conversations.pairs)
        for source, target, history in rows:
            details = _details(source, target, rare)
            if details and not rare.spans(blanked(target, details)):
                yield target, details, source, Conversation(history)

    finder = TemplateFinder()
    for target, details, _, said in usable("finding templates"):
        finder.add(target, details, said.values)
    redactor = Redactor(True, rare, finder.templates(), kinds)
    return replace(redactor, fills=_learn_fills(redactor, usable("filling slots")))


def _learn_fills(redactor: Redactor, replies: Iterable[_Detailed]) -> dict[str, list[str]]:
    evidence = Evidence()
    for target, details, source, said in replies:
        slots = {x.start: x for x in redactor.blanks(target, details)}
        if redactor.templates.recurs(target, details):  # a person may make its wording a slot
            slots = {x.start: x for x in details} | slots
        # A caller may give the whole conversation, or only the turns that the model reads.
        window = [] if said.turns == turns_of(source) else [Conversation(turns_of(source))]
        for view in (said, *window) if slots else ():
            evidence.add(target, details, list(slots.values()), view)
    return evidence.fills(lambda cue: redactor.rare.spans(cue) or find_details(cue))


def check_hidden(share: float, conversations: Conversations, privacy: Privacy) -> None:
    """Say how much of the replies the rare words were, and refuse a corpus that is little else."""
    if privacy.min_conversations == 1:
        return
    rare = f"stand in fewer than {privacy.min_conversations} conversations"
    if share > MOST_HIDDEN:
        raise UserError(
            f"{share:.0%} of the replies' text is words that {rare}, and so would be left out: "
            "give more conversations, or --min-conversations 1 if the text is not private"
        )
    guess = "" if conversations.ids is not None else ", judged by how close their uses stand"
    logger.info(
        f"left out as private: {share:.1%} of the replies' text, in words that {rare}{guess}"
    )
