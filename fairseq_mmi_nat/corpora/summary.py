"""Telling the user what was left out, with what is no cause for worry apart from the rest."""

import logging
from collections import Counter

logger = logging.getLogger(__name__)


class Expected(str):
    """A reason to leave something out that any healthy input has, or that a flag asked for."""


def tally(counts: Counter[str]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in (+counts).most_common())


def sections(counts: Counter[str]) -> dict[str, Counter[str]]:
    """Sort the reasons under two titles. A plain string is a surprise."""
    expected = Counter[str]({what: n for what, n in counts.items() if isinstance(what, Expected)})
    return {"left out as expected": +expected, "left out, and worth a look": counts - expected}


def log_summary(counts: Counter[str]) -> None:
    for title, section in sections(counts).items():
        if section:
            logger.info(f"{title}: {tally(section)}")
    if not counts.total():
        logger.info("nothing was left out")
