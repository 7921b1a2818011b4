"""What to tell a user whose input gave no pairs.

A flag is suggested only after it has given sound pairs on the file's first records.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, permutations, product
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.writing import has_unspaced
from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.chats.conversations import BARRED_BY_ROLE
from fairseq_mmi_nat.corpora.chats.fields import listed
from fairseq_mmi_nat.corpora.chats.log import gathered
from fairseq_mmi_nat.corpora.chats.marks import FILTERED, UNMATCHED
from fairseq_mmi_nat.corpora.chats.messages import ASKERS, KNOWN_ROLES
from fairseq_mmi_nat.corpora.chats.shapes import messages_in
from fairseq_mmi_nat.corpora.chats.threads import ALONE, CYCLIC, ORPHANED
from fairseq_mmi_nat.corpora.formats import FORMATS, format_of
from fairseq_mmi_nat.corpora.languages import language_of
from fairseq_mmi_nat.corpora.pairs import Pair, PairRules, make_pairs
from fairseq_mmi_nat.corpora.summary import tally
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, FIRST_RECORDS, Reading, UnknownFields
from fairseq_mmi_nat.errors import UserError

MOST_TRIALS = 100
MOST_FIELDS = 6
"""Of a record's fields, so many are tried for each flag."""

Options = dict[str, Any]
"""Changes to a `Reading`, and perhaps another `format`."""

_NO_ADVICE = "no choice of these gave sentences with their replies (--help tells how to choose)"
_SHORT_FLAGS = {"source_lang": "-s", "target_lang": "-t"}
_SPEAKER_FIELD = re.compile(r"speak|user|author|send|side|who|name|by$|from|nick|party|actor", re.I)
_UNSPOKEN_FIELD = re.compile(
    r"reject|distractor|negative|wrong|incorrect|title|subject|description|summary|system|context",
    re.IGNORECASE,
)
_NO_PROSE = re.compile(r"\s*[{\[].*[}\]]\s*|\S+://\S+|[\W\d]*|.*__\w+__.*", re.DOTALL)


class _Advice(NamedTuple):
    options: Options
    example: Pair

    def __str__(self) -> str:
        words = []
        for name, value in self.options.items():
            text = value if isinstance(value, str) else ",".join(value)
            words += [_SHORT_FLAGS.get(name, flag_name(name)), text]
        source, target = (repr(side[:50]) for side in (self.example.source, self.example.target))
        return f"try {shlex.join(words)}, which gives pairs such as {source} and {target}"


def _is_prose(value: Any) -> bool:
    """Whether a value reads like something said, and not like an id, a label or a date."""
    if not isinstance(value, str) or _NO_PROSE.fullmatch(value):
        return False
    if sum(map(str.isdigit, value)) > max(4, len(value) / 6):
        return False
    return " " in value.strip() or has_unspaced(value) or ends_sentence(value)


def _are_sound(pairs: Sequence[Pair]) -> bool:
    """Whether both sides are varied prose, and the targets are more than the sources again."""
    most = len(pairs) / 2
    for side in ([pair.source for pair in pairs], [pair.target for pair in pairs]):
        if sum(map(_is_prose, side)) <= most or len(set(side)) < len(side) / 3:
            return False
    echoes = sum(pair.source[:40] == pair.target[:40] for pair in pairs)
    backwards = sum("?" in pair.target and "?" not in pair.source for pair in pairs)
    return echoes <= most and backwards <= most


def _values_for(option: str, record: Mapping[Any, Any]) -> list[Any]:
    """What a record offers for an option."""
    usable = {k: value for k, value in record.items() if k and not _UNSPOKEN_FIELD.search(k)}
    texts = [key for key, value in usable.items() if _is_prose(value)][:MOST_FIELDS]
    labels = {key: str(value) for key, value in usable.items() if isinstance(value, str | int)}
    if option == "columns":
        return list(permutations(texts, 2))
    if option == "text_field":
        return texts
    if option == "messages_field":
        keys = [key for key, value in usable.items() if messages_in(value)]
    elif option == "role_field":
        known = [key for key, value in labels.items() if value.casefold() in KNOWN_ROLES]
        keys = known or [key for key in labels if _SPEAKER_FIELD.search(key)]
    elif option in _SHORT_FLAGS:
        codes = (language_of(key) for key, value in usable.items() if key in texts or key != "id")
        keys = list(dict.fromkeys(filter(None, codes)))
    else:  # an id
        keys = [key for key, value in labels.items() if re.fullmatch(r"\S*\d\S*", value)]
    return keys[:MOST_FIELDS]


def _guesses(names: tuple[str, ...], record: Mapping[Any, Any]) -> Iterator[Options]:
    for values in product(*(_values_for(name, record) for name in names)):
        if len(set(values)) == len(values):
            yield dict(zip(names, values, strict=True))


class Adviser:
    def __init__(self, format_: str, files: tuple[Path, ...], reading: Reading) -> None:
        self._format, self._files, self._reading = format_, files, reading
        self._samples: dict[str, list[Any]] = {}
        # A pipe cannot be read again.
        self._trials_left = MOST_TRIALS if all(map(Path.is_file, files)) else 0

    def _pairs(self, options: Options) -> list[Pair]:
        changes = dict(options)
        name = changes.pop("format", self._format)
        trial = replace(self._reading, **changes)
        trial.sample = self._samples.setdefault(name, [])
        items = islice(FORMATS[name].read(*self._files, trial), 2 * FIRST_RECORDS)
        return list(make_pairs(gathered(items, trial), PairRules(), Counter()))

    def _sound(self, guesses: Iterable[Options]) -> Iterator[_Advice]:
        """Try each guess, and with it those that a further refusal calls for."""
        found: set[frozenset[Any]] = set()
        for options in guesses:
            fields = frozenset(options.get("columns") or map(str, options.values()))
            if fields in found or not self._trials_left:  # The same two, the other way round.
                continue
            allowed = FORMATS[options.get("format", self._format)].options
            if not set(options) <= {"format", *_SHORT_FLAGS, *allowed}:
                continue
            self._trials_left -= 1
            try:
                pairs = self._pairs(options)
            except UnknownFields as error:
                yield from self._for_fields(error, options)
            except UserError:
                continue
            else:
                if pairs and _are_sound(pairs):
                    found.add(fields)
                    yield _Advice(options, pairs[0])

    def _for_fields(self, error: UnknownFields, given: Options) -> list[_Advice]:
        """Return one piece of advice, or two if the fields can be read in several ways."""
        for names in error.options:
            if given.keys().isdisjoint(names):
                guesses = (given | guess for guess in _guesses(names, error.record))
                if advice := list(islice(self._sound(guesses), 2)):
                    return advice
        return []

    def _other_format(self) -> _Advice | None:
        name = format_of(self._files[0])
        if len(self._files) > 1 or name in (None, self._format) or any(self._sound([{}])):
            return None
        return next(self._sound([{"format": name}]), None)

    def advised(self, error: UserError) -> UserError:
        """Complete a reader's refusal."""
        if advice := self._other_format():
            return UserError(f"{self._files[0]} is not in the format {self._format}: {advice}")
        if not isinstance(error, UnknownFields):
            return error
        match self._for_fields(error, {}):
            case [advice]:
                remedy = str(advice)
            case [advice, other]:
                remedy = error.remedy or f"it can be read in several ways, so {advice}, or {other}"
            case _:
                remedy = error.remedy or _NO_ADVICE
        return UserError(f"{error}: {remedy}")

    def _remedies(self, dropped: Counter[str]) -> Iterator[str]:
        reading, skipped = self._reading, self._reading.skipped
        if skipped[FILTERED] or UNMATCHED in dropped:
            yield "check --where, which both a reply and the message before it must pass"
        ignored = reading.ignore_field or []
        for name in reading.marking:
            if any(self._sound([{"ignore_field": [*ignored, name]}])):
                flag = f"--ignore-field {shlex.quote(name)}"
                yield f"if {name!r} means something else here, give {flag}"
        parent, id_ = reading.links.get("parent_field"), reading.links.get("id_field")
        if parent and any(skipped[reason] for reason in (ORPHANED, ALONE, CYCLIC)):
            yield f"parents were read from {parent!r}, and ids from {id_!r}"
            if ASKERS.intersection(reading.roles):  # The parent may be the ticket.
                yield from map(str, self._sound([{"conversation_field": parent}]))
        elif reading.roles and (not dropped or BARRED_BY_ROLE.intersection(dropped)):
            roles = [role for role in reading.roles if role not in ASKERS][:MOST_FIELDS]
            guesses = [{"reply_role": role} for role in (*roles, ANY_ROLE)]
            guesses += _guesses(("role_field",), reading.example)
            advice = next(self._sound(guesses), None)
            yield f"the roles are {listed(reading.roles)}{f': {advice}' if advice else ''}"

    def _hint(self, dropped: Counter[str]) -> str:
        path, reading = self._files[0], self._reading
        if dropped:
            return "see them with --preview, and check the flags"
        is_empty = path.is_file() and not path.stat().st_size
        advice = f"{path} is empty" if is_empty else self._other_format() or "check --format"
        encoding = f"; check that it is {reading.encoding} (--encoding)" if reading.encoding else ""
        return f"{FORMATS[self._format].hint}; {advice}{encoding}"

    def no_pairs(self, dropped: Counter[str]) -> UserError:
        remedy = "; ".join(self._remedies(dropped)) or self._hint(dropped)
        counts = tally(dropped + self._reading.skipped)
        if dropped:
            return UserError(f"every pair was dropped ({counts}); {remedy}")
        return UserError(f"found no pairs{counts and f' (left out: {counts})'}; {remedy}")
