"""A run's Python interface, which is also a fairseq hub model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.hub_utils import GeneratorHubInterface
from torch import Tensor, nn

from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.decoding.stock_flags import WATCHED
from fairseq_mmi_nat.replies import Replier, Reply, Token
from fairseq_mmi_nat.tensors import EOS, Sentences
from fairseq_mmi_nat.text import warn_of_cuts

__all__ = ["Batch", "MmiHub", "Reply", "Token"]

DEFAULT_BATCH_SIZE = 32
DEFAULT_BATCH_TOKENS = 4096


@dataclass(frozen=True)
class Batch:
    rows: list[int]  # places in the input
    source: Sentences


class MmiHub(Replier, GeneratorHubInterface):
    """Made by `fairseq_mmi_nat.load`."""

    def __init__(self, cfg: Any, task: Any, models: list[nn.Module]) -> None:
        generator = task.build_generator(models, cfg.generation)  # first: it checks the flags
        super().__init__(cfg, task, models)
        self.generator = generator
        self.codec, self.symbols, self.limit = task.codec, task.dictionary.symbols, task.limit
        self.kind = self.generator.decoder.ensemble.kind

    @property
    def loaded_options(self) -> DecodingOptions:  # type: ignore[override]
        return self.generator.options

    def token_ids(self, text: str) -> list[int]:
        return self.task.token_ids(text)

    def reply_ids(self, text: str) -> list[int]:
        return [self.tgt_dict.index(piece) for piece in self.codec.encode(text)]

    def settle(self, options: DecodingOptions) -> DecodingOptions:
        return self.generator.decoder.ensemble.settle(options)

    def generate(self, sentences: Any, *args: Any, **flags: Any) -> Any:
        """Tensors of token ids get fairseq's dictionaries, as from any hub model."""
        sentences = list(sentences) if isinstance(sentences, Iterator) else sentences
        if not (isinstance(sentences, Iterable) and any(map(torch.is_tensor, sentences))):
            return super().generate(sentences, **flags)
        flags.setdefault("typed_flags", " ".join(name for name in flags if name in WATCHED))
        return GeneratorHubInterface.generate(self, sentences, *args, **flags)

    def candidates(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> NBest:
        options = self.options(**flags)
        found: NBest = [[Candidate(())] for _ in sources]
        for batch in self.batches(sources, first_line, blanks=bool(options.source_orders)):
            groups = self.search(batch, options, first_line=first_line)
            for row, group in zip(batch.rows, groups, strict=True):
                found[row] = group
        return found

    def rescore(
        self, source: Sequence[int], replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        scored: dict[int, Candidate] = {}
        for batch in self.batches(replies):
            sources = Sentences.from_lists([source] * len(batch.rows), self.device)
            with self.task.precision():
                found = self.generator.decoder.rescore(
                    sources, [replies[row] for row in batch.rows], options
                )
            scored.update(zip(batch.rows, found, strict=True))
        return [scored[row] for row in range(len(replies))]

    def encode(self, sentence: str) -> Tensor:
        """In the ids of the source's dictionary, as fairseq's own batches are."""
        pieces = self.codec.encode(sentence)[: self.limit - 1]
        return torch.tensor([*map(self.src_dict.index, pieces), EOS])

    def decode(self, tokens: Tensor) -> str:
        return self.text(token for token in tokens.tolist() if token != EOS)

    def batches(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, blanks: bool = True
    ) -> Iterator[Batch]:
        """Sources of like length together, cut to the models' limit."""
        limit, sizes = self.limit, np.array([len(source) + 1 for source in sources], int)
        warn_of_cuts(sizes, limit, "input", first_line)
        most = self.cfg.dataset.batch_size or DEFAULT_BATCH_SIZE
        tokens = self.cfg.dataset.max_tokens or max(DEFAULT_BATCH_TOKENS, 32 * most)
        order, start = np.argsort(-sizes, kind="stable").tolist(), 0
        order = [row for row in order if blanks or len(sources[row])]
        while start < len(order):
            count = max(1, min(most, tokens // min(limit, sizes[order[start]])))
            rows, start = order[start : start + count], start + count
            cut = [sources[row][: limit - 1] for row in rows]
            yield Batch(rows, Sentences.from_lists(cut, self.device))

    def search(
        self, batch: Batch, options: DecodingOptions, memo: Memo | None = None, first_line: int = 1
    ) -> list[list[Candidate]]:
        lines = [first_line - 1 + row for row in batch.rows]
        return self.generator.candidates(batch.source, lines, options, memo)
