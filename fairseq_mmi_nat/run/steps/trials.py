"""Decoding the same sources under many weights, running each network once where it can."""

from collections.abc import Sequence
from typing import Any

from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.replies import Model


class Trials:
    def __init__(self, model: Model, sources: Sequence[Tokens]) -> None:
        self.decoder = model.decoder
        self.size = len(sources)
        self.batches = list(self.decoder.batches(sources, self.decoder.options))
        for batch in self.batches:
            batch.memo = {}

    def tokens(self, **flags: Any) -> list[tuple[int, ...]]:
        """The best reply to each source."""
        options = self.decoder.options_with(flags)
        best: list[tuple[int, ...]] = [()] * self.size
        for batch in self.batches:
            for row, group in zip(batch.rows, self.decoder.search(batch, options), strict=True):
                best[row] = group[0].tokens
        return best

    def texts(self, **flags: Any) -> list[str]:
        return list(map(self.decoder.vocabulary.text, self.tokens(**flags)))
