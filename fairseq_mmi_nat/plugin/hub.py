"""A run's Python interface, which is also a fairseq hub model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from fairseq.hub_utils import GeneratorHubInterface
from fairseq.utils import set_torch_seed
from torch import Tensor, nn

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import WORDING_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.decoding.stock_flags import WATCHED
from fairseq_mmi_nat.replies import Replier
from fairseq_mmi_nat.tensors import Sentences
from fairseq_mmi_nat.text.codec import warn_of_cuts
from fairseq_mmi_nat.text.history import newest_turns, turn_marks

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
        self.context_turns, self._marks = task.context_turns, turn_marks(self.symbols)

    @property
    def loaded_options(self) -> DecodingOptions:
        return self.generator.options

    @loaded_options.setter
    def loaded_options(self, options: DecodingOptions) -> None:
        self.generator.options = options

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
        # fairseq makes a new generator from its config, which lacks these.
        for name in WORDING_FLAGS:
            if value := getattr(self.loaded_options, name):
                flags.setdefault(name, value if isinstance(value, str) else list(value))
        return GeneratorHubInterface.generate(self, sentences, *args, **flags)

    def candidates(
        self,
        sources: Sequence[Sequence[int]],
        first_line: int = 1,
        *,
        specific: bool = False,
        seed: int | None = None,
        **flags: Any,
    ) -> NBest:
        options = self.options(**flags)
        found: NBest = [[Candidate(())] for _ in sources]
        with nullcontext() if seed is None else set_torch_seed(seed + first_line - 1):
            for batch in self.batches(sources, first_line, blanks=bool(options.source_orders)):
                groups = self.search(batch, options, None, first_line, specific)
                for row, group in zip(batch.rows, groups, strict=True):
                    found[row] = group
        return found

    def rescore_all(
        self,
        sources: Sequence[Sequence[int]],
        groups: Sequence[Sequence[Sequence[int]]],
        options: DecodingOptions,
    ) -> NBest:
        fitted = [self._fit(source) for source in sources]
        pairs = [(row, reply) for row, group in enumerate(groups) for reply in group]
        sizes = [max(len(fitted[row]), *map(len, groups[row])) + 1 for row, _ in pairs]
        scored: dict[int, Candidate] = {}
        for places in self._batched(np.array(sizes, int), range(len(pairs))):
            rows, replies = zip(*(pairs[place] for place in places), strict=True)
            source = Sentences.from_lists([fitted[row] for row in rows], self.device)
            with self.task.precision():
                found = self.generator.decoder.rescore(source, replies, options, specific=True)
            scored.update(zip(places, found, strict=True))
        ordered = (scored[place] for place in range(len(pairs)))
        return [list(islice(ordered, len(group))) for group in groups]

    def encode(self, sentence: str) -> Tensor:
        """In the ids of the source's dictionary, as fairseq's own batches are."""
        pieces = self.task.newest_pieces(self.codec.encode(sentence))[: self.limit - 1]
        return torch.tensor([*map(self.src_dict.index, pieces), EOS])

    def decode(self, tokens: Tensor) -> str:
        return self.text(token for token in tokens.tolist() if token != EOS)

    def batches(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, blanks: bool = True
    ) -> Iterator[Batch]:
        """Sources of like length together, cut to the models' limit."""
        sources = [newest_turns(x, self.limit - 1, self._marks) for x in sources]
        sizes = np.array([len(source) + 1 for source in sources], int)
        warn_of_cuts(sizes, self.limit, "input", first_line)
        for rows in self._batched(
            sizes, (row for row, x in enumerate(sources) if blanks or len(x))
        ):
            cut = [self._fit(sources[row]) for row in rows]
            yield Batch(rows, Sentences.from_lists(cut, self.device))

    def search(
        self,
        batch: Batch,
        options: DecodingOptions,
        memo: Memo | None = None,
        first_line: int = 1,
        specific: bool = False,
    ) -> list[list[Candidate]]:
        lines = [first_line - 1 + row for row in batch.rows]
        return self.generator.candidates(batch.source, lines, options, memo, specific=specific)

    def _fit(self, source: Sequence[int]) -> Sequence[int]:
        return newest_turns(source, self.limit - 1, self._marks)[: self.limit - 1]

    def _batched(self, sizes: np.ndarray, rows: Iterable[int]) -> Iterator[list[int]]:
        most = self.cfg.dataset.batch_size or DEFAULT_BATCH_SIZE
        tokens = self.cfg.dataset.max_tokens or max(DEFAULT_BATCH_TOKENS, 32 * most)
        order, start = sorted(rows, key=lambda row: -sizes[row]), 0
        while start < len(order):
            count = max(1, min(most, tokens // min(self.limit, sizes[order[start]])))
            yield order[start : start + count]
            start += count
