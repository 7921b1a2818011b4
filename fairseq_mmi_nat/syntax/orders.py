"""The side file of n-best word orders, and the choice among their translations.

Each line of the file is one sentence:

    {"version": 1, "plans": [{"log_prob": -0.1, "clauses": [[{"text": "b a", "log_prob": -0.2}]]}]}
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_lines, write_lines
from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Order:
    """One word order of one clause, its words joined by spaces."""

    text: str
    log_prob: float


@dataclass(frozen=True)
class Plan:
    """One order of a sentence's clauses, each with its n best inner orders, best first."""

    clauses: tuple[tuple[Order, ...], ...]
    log_prob: float


def write_orders(path: Path, sentences: Iterable[Sequence[Plan]]) -> None:
    records = (
        {"version": FORMAT_VERSION, "plans": [asdict(plan) for plan in plans]}
        for plans in sentences
    )
    write_lines(path, (json.dumps(record, ensure_ascii=False) for record in records))


def read_orders(path: Path) -> list[list[Plan]]:
    """Return the plans of each sentence, best first."""
    sentences = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue  # even a blank sentence has a record, so this is no sentence
        try:
            record = json.loads(line)
            check_format(f"{path}, line {number},", record["version"], FORMAT_VERSION)
            sentences.append([_parse_plan(plan) for plan in _filled(record["plans"])])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise UserError(
                f"{path}, line {number}, is not a sentence's word orders: "
                "write the file with mmi-nat reorder apply --orders"
            ) from error
    return sentences


def compose(
    plans: Sequence[Plan], scores: Mapping[str, float], weight: float
) -> tuple[float, list[Order]]:
    """Choose the best order of each clause, then the best plan; ties go to the likelier one.

    `scores` maps the text of every order to the model score of its translation.
    Returns the winning plan's total and its chosen orders in sequence.
    """

    def order_score(order: Order) -> float:
        return scores[order.text] + weight * order.log_prob

    def best_of(plan: Plan) -> tuple[float, list[Order]]:
        chosen = [max(clause, key=order_score) for clause in plan.clauses]
        return sum(map(order_score, chosen)) + weight * plan.log_prob, chosen

    return max(map(best_of, plans), key=lambda scored: scored[0])


def _parse_plan(record: Any) -> Plan:
    clauses = tuple(
        tuple(_parse_order(order) for order in _filled(clause))
        for clause in _filled(record["clauses"])
    )
    return Plan(clauses, _parse_log_prob(record))


def _parse_order(record: Any) -> Order:
    if not isinstance(record["text"], str):
        raise TypeError("text is not a string")
    return Order(record["text"], _parse_log_prob(record))


def _parse_log_prob(record: Any) -> float:
    if not math.isfinite(record["log_prob"]):
        raise ValueError("log_prob is not finite")
    return float(record["log_prob"])


def _filled(items: Any) -> list[Any]:
    if not isinstance(items, list) or not items:
        raise ValueError("expected a list with at least one item")
    return items
