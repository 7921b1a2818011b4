"""The geometry of the plot of quality against diversity. The template draws it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.evaluation.material import SweepPoint
from fairseq_mmi_nat.evaluation.results import HUMAN, Evaluation

WIDTH, HEIGHT = 440, 330
LEFT, RIGHT, TOP, BOTTOM = 46, 426, 14, 288
HOLLOW_REPEAT_RATE = 0.1
"""Above this, a point's diversity may well be garbage, and it is drawn hollow."""

_LETTER_WIDTH, _LINE_HEIGHT, _GAP = 6.3, 12, 3
_RADIUS, RING_RADIUS = 4, 8


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def covering(cls, values: Sequence[float], start: float, end: float) -> "Axis":
        """An axis with a few round ticks, and some room around the values."""
        margin = max(0.06 * (max(values) - min(values)), 0.05)
        low, high = max(min(values) - margin, 0), max(values) + margin
        power = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= (high - low) / 6)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([round(n * step, 10) for n in steps], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass
class Mark:
    x: float
    y: float
    label: str
    tooltip: str
    hollow: bool
    tuned: bool = False
    label_at: tuple[float, float] | None = None

    @property
    def radius(self) -> float:
        return RING_RADIUS if self.tuned else _RADIUS


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Mapping[str, list[Mark]]
    human_x: float | None


def quality_plot(evaluation: Evaluation, sweep: Sequence[SweepPoint], key: str, title: str) -> Plot:
    """Each system's curve as λ moves or, with no sweep, each system as one point."""
    points = [
        (p.system, f"{p.mmi_lambda:g}", p.distinct2, getattr(p, key), p.repeat_rate, p.tuned)
        for p in sorted(sweep, key=lambda p: p.mmi_lambda)
    ]
    if not sweep:
        estimates = {name: s.estimates for name, s in evaluation.systems.items() if name != HUMAN}
        points = [
            (name, name, e["distinct2"].value, e[key].value, e["repeat_rate"].value, False)
            for name, e in estimates.items()
        ]
    # Distinct-2 falls with the size of a corpus, and a sweep may have been run on another one.
    human = [] if sweep else [100 * evaluation.systems[HUMAN].estimates["distinct2"].value]
    x = Axis.covering([100 * point[2] for point in points] + human, LEFT, RIGHT)
    y = Axis.covering([point[3] for point in points] or [0], BOTTOM, TOP)
    series: dict[str, list[Mark]] = {}
    for system, label, distinct2, quality, repeats, tuned in points:
        name = f"{system}, λ = {label}" if sweep else system
        name += " (in use)" * tuned
        tooltip = (
            f"{name}: {title} {quality:.2f}, distinct-2 {distinct2:.1%}, repeats {repeats:.1%}"
        )
        hollow = repeats > HOLLOW_REPEAT_RATE
        mark = Mark(x.place(100 * distinct2), y.place(quality), label, tooltip, hollow, tuned)
        series.setdefault(system, []).append(mark)
    _place_labels([mark for marks in series.values() for mark in marks])
    return Plot(title, x, y, series, x.place(human[0]) if human else None)


def _place_labels(marks: Sequence[Mark]) -> None:
    """Give each label the first free spot around its mark. The tooltip serves where none is."""
    taken = [(m.x - m.radius, m.y - m.radius, m.x + m.radius, m.y + m.radius) for m in marks]
    for mark in sorted(marks, key=lambda mark: not mark.tuned):
        width, gap = _LETTER_WIDTH * len(mark.label), mark.radius + _GAP
        spots = [
            (-width / 2, -gap),
            (gap, 4),
            (-width / 2, gap + _LINE_HEIGHT - 2),
            (-width - gap, 4),
            (-4, -gap),
            (-4, gap + _LINE_HEIGHT - 2),
        ]
        for dx, dy in spots:
            left, bottom = mark.x + dx, mark.y + dy
            top, right = bottom - _LINE_HEIGHT + 2, left + width
            inside = left >= LEFT and right <= WIDTH and top >= 0 and bottom <= BOTTOM
            if inside and not any(
                left < x1 and x0 < right and top < y1 and y0 < bottom for x0, y0, x1, y1 in taken
            ):
                taken.append((left, top, right, bottom))
                mark.label_at = round(left, 1), round(bottom, 1)
                break
