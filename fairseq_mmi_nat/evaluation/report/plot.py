"""The geometry of the plot of quality against diversity. The template draws it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.evaluation.results import HUMAN, Evaluation

WIDTH, HEIGHT = 440, 330
LEFT, RIGHT, TOP, BOTTOM = 46, 426, 14, 288
HOLLOW_REPEAT_RATE = 0.1
"""Above this, a point's diversity may well be garbage, and it is drawn hollow."""

_LETTER_WIDTH, _LINE_HEIGHT, _GAP = 6.3, 12, 3
_RADIUS, RING_RADIUS = 4, 8


@dataclass(frozen=True)
class SweepPoint:
    """One point of a system's curve in the report: its measures at one value of λ.

    Args:
        system: The system's name.
        mmi_lambda: λ, the weight of the backward model.
        bleu: BLEU, from 0 to 100.
        chrf: chrF, from 0 to 100.
        distinct2: The share of different bigrams, from 0 to 1.
        repeat_rate: The share of adjacent tokens that are equal, from 0 to 1.
        tuned: Whether the system decodes with this λ. The plot rings such a point.
    """

    system: str
    mmi_lambda: float
    bleu: float
    chrf: float
    distinct2: float
    repeat_rate: float
    tuned: bool = False

    @classmethod
    def of(
        cls, system: str, weight: float, scores: Mapping[str, float], tuned: bool = False
    ) -> "SweepPoint":
        """Make a point from the measures that `Scorer.score` returns."""
        shown = {key: scores[key] for key in ("bleu", "chrf", "distinct2", "repeat_rate")}
        return cls(system, weight, tuned=tuned, **shown)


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
class Marker:
    point: SweepPoint
    tooltip: str
    label: str
    x: float
    y: float
    label_at: tuple[float, float] | None = None

    @property
    def radius(self) -> float:
        return RING_RADIUS if self.point.tuned else _RADIUS


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Mapping[str, list[Marker]]
    human_x: float | None


def quality_plot(evaluation: Evaluation, sweep: Sequence[SweepPoint], title: str) -> Plot:
    """Plot BLEU or chrF against distinct-2: a curve over λ for each system, or else one point."""
    key = title.lower()
    points = sorted(sweep, key=lambda point: point.mmi_lambda)
    human = []  # distinct-2 depends on the corpus's size, and a sweep may have had another corpus
    if not sweep:
        scores = evaluation.to_dict()
        human = [100 * scores.pop(HUMAN)["distinct2"]]
        points = [SweepPoint.of(name, 0.0, scores[name]) for name in scores]
    x = Axis.covering([100 * point.distinct2 for point in points] + human, LEFT, RIGHT)
    y = Axis.covering([getattr(point, key) for point in points] or [0], BOTTOM, TOP)
    series: dict[str, list[Marker]] = {}
    for point in points:
        label = f"{point.mmi_lambda:g}" if sweep else point.system
        name = f"{point.system}, λ = {label}" if sweep else label
        quality = getattr(point, key)
        tooltip = (
            f"{name}{' (in use)' if point.tuned else ''}: {title} {quality:.2f}, "
            f"distinct-2 {point.distinct2:.1%}, repeats {point.repeat_rate:.1%}"
        )
        marker = Marker(point, tooltip, label, x.place(100 * point.distinct2), y.place(quality))
        series.setdefault(point.system, []).append(marker)
    _place_labels([marker for markers in series.values() for marker in markers])
    return Plot(title, x, y, series, x.place(human[0]) if human else None)


def _place_labels(markers: Sequence[Marker]) -> None:
    """Give each label the first free spot around its marker, or leave it out if there is none."""
    taken = [(m.x - m.radius, m.y - m.radius, m.x + m.radius, m.y + m.radius) for m in markers]
    for marker in sorted(markers, key=lambda marker: not marker.point.tuned):
        width, gap = _LETTER_WIDTH * len(marker.label), marker.radius + _GAP
        spots = [
            (-width / 2, -gap),
            (gap, 4),
            (-width / 2, gap + _LINE_HEIGHT - 2),
            (-width - gap, 4),
            (-4, -gap),
            (-4, gap + _LINE_HEIGHT - 2),
        ]
        for dx, dy in spots:
            left, bottom = marker.x + dx, marker.y + dy
            top, right = bottom - _LINE_HEIGHT + 2, left + width
            inside = left >= LEFT and right <= WIDTH and top >= 0 and bottom <= BOTTOM
            if inside and not any(
                left < x1 and x0 < right and top < y1 and y0 < bottom for x0, y0, x1, y1 in taken
            ):
                taken.append((left, top, right, bottom))
                marker.label_at = round(left, 1), round(bottom, 1)
                break
