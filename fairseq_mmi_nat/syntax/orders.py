"""The side file of n-best word orders, and the choice among their translations.

Each line of the file is one sentence:

    {"version": 1, "plans": [{"log_prob": -0.1, "clauses": [[{"text": "b a", "log_prob": -0.2}]]}]}
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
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
    """Write a side file at `path`, given the plans of each sentence, best first."""
    records = (
        {"version": FORMAT_VERSION, "plans": [asdict(plan) for plan in plans]}
        for plans in sentences
    )
    write_lines(path, (json.dumps(record, ensure_ascii=False) for record in records))


def read_orders(path: Path) -> list[list[Plan]]:
    """Read the side file at `path`, and return the plans of each sentence, best first."""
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

    `plans` are one sentence's. `scores` maps the text of every order to the model score of its
    translation, to which `weight` times the order's log-probability is added.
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
        tuple(Order(order["text"], float(order["log_prob"])) for order in _filled(clause))
        for clause in _filled(record["clauses"])
    )
    plan = Plan(clauses, float(record["log_prob"]))
    for order in chain(*clauses):
        if not isinstance(order.text, str) or not math.isfinite(plan.log_prob + order.log_prob):
            raise ValueError("expected a text and a finite log-probability")
    return plan


def _filled(items: Any) -> list[Any]:
    if not isinstance(items, list) or not items:
        raise ValueError("expected a list with at least one item")
    return items
