"""`--where`: choosing rows and messages by the values of their other fields."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from fairseq_mmi_nat.corpora.chats.fields import folded, listed, plain, truth
from fairseq_mmi_nat.corpora.turns import Condition, Reading

MOST_FIELDS_NOTED = 40
_SURE_TRUTHS = {"true", "false", "yes", "no"}

Record = Mapping[Any, Any]


def _is_same(typed: str, value: Any) -> bool:
    """Compare in any letter case, and take true for 1 or yes, and 5 for 5.0."""
    texts = [folded(text) for text in (typed, "" if value is None else str(value))]
    if texts[0] == texts[1]:
        return True
    if _SURE_TRUTHS.intersection(texts):
        return truth(texts[0]) is truth(texts[1])
    try:
        return Decimal(texts[0]) == Decimal(texts[1])
    except InvalidOperation:
        return value is None and texts[0] == "null"


def _values(value: Any, path: str) -> Iterator[Any]:
    """Yield what lies at a dotted path. A list stands for each of its items."""
    pending = [(value, path)]
    while pending:
        value, path = pending.pop()
        if isinstance(value, list):
            pending += [(item, path) for item in value or ([] if path else [None])]
        elif not path:
            yield value
        elif isinstance(value, Mapping):
            for key, inner in value.items():  # A key may have dots of its own.
                if (name := plain(str(key))) and f"{path}.".startswith(f"{name}."):
                    pending.append((inner, path[len(name) + 1 :]))


class Where:
    """All conditions must hold, except that several values for one field are alternatives."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._conditions: dict[str, list[Condition]] = {}
        for condition in reading.where or ():
            self._conditions.setdefault(plain(condition.field), []).append(condition)

    def fixes(self, key: str) -> bool:
        """Whether all that passes has one value in this field."""
        return [each.is_equal for each in self._conditions.get(plain(key), ())] == [True]

    def _note_fields(self, records: Sequence[Record]) -> None:
        for record in records:
            for key, value in record.items():
                inner = [f"{key}.{name}" for name in value] if isinstance(value, dict) else [key]
                if len(self._reading.fields) < MOST_FIELDS_NOTED:
                    self._reading.fields |= dict.fromkeys(inner)

    def _holds(self, path: str, records: Sequence[Record]) -> bool | None:
        values: list[Any] = []
        for record in records:
            if found := list(_values(record, path)):
                self._reading.tested.add(path)
            if values := [value for value in found if value is not None and str(value).strip()]:
                break
        conditions = self._conditions[path]
        met = [c for c in conditions if any(_is_same(c.value, x) for x in values or [None])]
        if not all(condition.is_equal for condition in met):
            return False
        if met or not any(condition.is_equal for condition in conditions):
            return True
        return False if values else None

    def verdict(self, records: Sequence[Record]) -> bool | None:
        """Judge a record, given before those around it. None means that it lacks a value."""
        if not self._conditions:
            return True
        verdicts = {self._holds(path, records) for path in self._conditions}
        if len(self._reading.tested) < len(self._conditions):
            self._note_fields(records)
        return next(verdict for verdict in (False, None, True) if verdict in verdicts)


def unknown_field(reading: Reading) -> str | None:
    """What to tell the user, if no record so far had a field that --where names."""
    for condition in reading.where or ():
        if reading.fields and plain(condition.field) not in reading.tested:
            return (
                f"no record has a field {condition.field!r}, only "
                f"{listed(reading.fields, MOST_FIELDS_NOTED)}: give --where one of these"
            )
    return None
