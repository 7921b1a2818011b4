"""The picture of speed.py: BLEU against time, at batch 1 and in bulk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

STYLES = {"packed": ("#0b6bcb", "o"), "CTranslate2": ("#d9730d", "s"), "fairseq": ("#777777", "^")}
PANELS = {"alone": "One line at a time", "bulk": "In bulk"}
SHOWN_BELOW_BEST = 6  # BLEU; a far worse system would squeeze the others together
LABEL_GAP = 0.25  # BLEU


def draw(results: Sequence[Any], path: Path) -> None:
    best = max(result.bleu for result in results)
    shown = [result for result in results if result.bleu > best - SHOWN_BELOW_BEST]
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (time, title) in zip(panels, PANELS.items(), strict=True):
        _draw_panel(panel, shown, time)
        panel.set(title=title, xlabel="ms a sentence")
    panels[0].set_ylabel("BLEU")
    panels[0].legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_panel(panel: Any, results: Sequence[Any], time: str) -> None:
    # A peer stands once, with or without its vocabulary map, whichever is faster here.
    fastest: dict[tuple[str, str], Any] = {}
    for result in sorted(results, key=lambda result: getattr(result, time)):
        fastest.setdefault((result.engine, result.system.removesuffix(", map")), result)
    height, seen = -1.0, set()
    for (engine, system), result in sorted(fastest.items(), key=lambda item: item[1].bleu):
        colour, marker = STYLES[engine.split()[0]]
        point = getattr(result, time), result.bleu
        panel.scatter(*point, c=colour, marker=marker, label=None if engine in seen else engine)
        seen.add(engine)
        height = max(result.bleu, height + LABEL_GAP)
        line = {"arrowstyle": "-", "color": colour, "linewidth": 0.4}
        place = 1.2 * point[0], height
        panel.annotate(system, point, place, color=colour, size=8, va="center", arrowprops=line)
    panel.set_xscale("log")
    panel.set_xlim(right=2.5 * panel.get_xlim()[1])
    panel.set_ylim(top=height + 2 * LABEL_GAP)
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.grid(alpha=0.2)
