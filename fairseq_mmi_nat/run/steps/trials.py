"""Decoding the same sources under many weights, running each network once where it can."""

from collections.abc import Sequence
from typing import Any

from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.plugin.hub import MmiHub


class Trials:
    def __init__(self, hub: MmiHub, sources: Sequence[Sequence[int]]) -> None:
        self.hub, self.size = hub, len(sources)
        self.batches = list(hub.batches(sources))
        self.memos: list[Memo] = [{} for _ in self.batches]

    def tokens(self, **flags: Any) -> list[tuple[int, ...]]:
        """The best reply to each source."""
        options = self.hub.options(**flags)
        best: list[tuple[int, ...]] = [()] * self.size
        for batch, memo in zip(self.batches, self.memos, strict=True):
            for row, group in zip(batch.rows, self.hub.search(batch, options, memo), strict=True):
                best[row] = group[0].tokens
        return best

    def texts(self, **flags: Any) -> list[str]:
        return [self.hub.text(tokens) for tokens in self.tokens(**flags)]
