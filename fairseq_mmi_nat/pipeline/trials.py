"""Decoding the same sources under many weights, running each network once where it can."""

from collections.abc import Sequence
from typing import Any

from fairseq_mmi_nat.decoding.decoder import Memo
from fairseq_mmi_nat.hub import MmiHub


class Trials:
    def __init__(self, hub: MmiHub, sources: Sequence[Sequence[int]]) -> None:
        self.hub, self.size = hub, len(sources)
        self.batches = list(hub.batches(sources))
        self.memos: list[Memo] = [{} for _ in self.batches]

    def texts(self, **flags: Any) -> list[str]:
        """The best reply to each source."""
        options, texts = self.hub.options(**flags), [""] * self.size
        for batch, memo in zip(self.batches, self.memos, strict=True):
            for row, group in zip(batch.rows, self.hub.search(batch, options, memo), strict=True):
                texts[row] = self.hub.text(group[0].tokens)
        return texts
