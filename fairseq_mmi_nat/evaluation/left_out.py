"""The training pairs that a model did not learn from in full, as a report shows them."""

from dataclasses import dataclass

FATES = {
    "too_long_for_graph": "left out as too long for the graph (see --extra-vertices)",
    "too_long_for_batch": "left out as longer than a batch (see --max-tokens)",
    "length_out_of_reach": "of a length that the model cannot predict (see --absolute-length)",
    "cut": "cut short (see --max-positions)",
}


@dataclass(frozen=True)
class LeftOut:
    """Counts of one model's training pairs. A pair may be in more than one."""

    model: str
    pairs: int
    too_long_for_graph: int = 0
    too_long_for_batch: int = 0
    length_out_of_reach: int = 0
    cut: int = 0

    @property
    def fates(self) -> list[str]:
        counts = ((getattr(self, name), fate) for name, fate in FATES.items())
        return [f"{count:,} {fate}" for count, fate in counts if count]

    @property
    def sentence(self) -> str:
        fates = ", and ".join(self.fates) or "none left out or cut for their length"
        return f"Of {self.pairs:,} training pairs, {self.model} had {fates}."
