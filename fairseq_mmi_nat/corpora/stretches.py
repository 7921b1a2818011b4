"""Cutting conversations into stretches of consecutive pairs, where a split by whole ones fails."""

import logging
from collections import Counter

logger = logging.getLogger(__name__)

FEWEST_CONVERSATIONS = 20
LARGEST_SHARE = 0.2
"""Holding out a conversation with more of the pairs would leave too few to train on."""
LONGEST_STRETCH = 100
_COUNTERS = 200


class Stretches:
    """Finds the groups to cut, in constant memory, by Misra and Gries's count of frequent items."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._recorded = 0

    def count(self, group: int, is_recorded: bool) -> None:
        """Note a pair of a group that may be cut, and whether the input names that group."""
        self._recorded += is_recorded
        self._counts[group] += 1
        if len(self._counts) > _COUNTERS:
            self._counts -= Counter(self._counts.keys())

    def plan(self, total: int) -> tuple[set[int], int]:
        """Return the groups to cut and the length of a stretch, for `total` pairs in all."""
        are_few = self._recorded == self._counts.total() == total
        are_few &= len(self._counts) < FEWEST_CONVERSATIONS
        cut = {group for group, n in self._counts.items() if are_few or n > LARGEST_SHARE * total}
        length = max(1, min(total // FEWEST_CONVERSATIONS, LONGEST_STRETCH))
        if cut:
            logger.info(
                f"conversations too {'few' if are_few else 'long'} to keep whole: {len(cut)}; "
                f"they are split by stretches of {length} consecutive pairs, "
                "so the parts may share turns"
            )
        return cut, length
