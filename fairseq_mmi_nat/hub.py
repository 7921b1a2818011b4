"""The Python interface: strings in, typed N-best lists out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.hub_utils import GeneratorHubInterface
from torch import Tensor, nn

from fairseq_mmi_nat.datasets import warn_of_cuts
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import LENGTH_LIMITS, DecodingOptions
from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.tensors import EOS, Sentences

DEFAULT_BATCH_SIZE = 32
DEFAULT_BATCH_TOKENS = 4096


@dataclass(frozen=True)
class Token:
    """What each model gave one sub-word, in nats; None where a model took no part."""

    piece: str
    forward: float
    backward_gain: float | None
    lm: float | None


@dataclass(frozen=True)
class Reply:
    text: str
    score: float
    parts: dict[str, float]
    tokens: tuple[Token, ...]


@dataclass(frozen=True)
class Batch:
    rows: list[int]  # places in the input
    source: Sentences


class MmiHub(GeneratorHubInterface):
    """Made by `fairseq_mmi_nat.load`. Methods take generation flags as keywords, for that call."""

    def __init__(self, cfg: Any, task: Any, models: list[nn.Module]) -> None:
        super().__init__(cfg, task, models)
        self.generator = task.build_generator(models, cfg.generation)

    def generate(self, sentences: Any, *args: Any, **flags: Any) -> Any:
        """For a list of strings, each one's `nbest` best `Reply`s; for one string, its own.

        Tensors of token ids get fairseq's dictionaries, as from any hub model.
        """
        if isinstance(sentences, str):
            return self.replies([sentences], **flags)[0]
        if all(isinstance(sentence, str) for sentence in sentences):
            return self.replies(sentences, **flags)
        return super().generate(sentences, *args, **flags)

    def replies(
        self, sentences: Sequence[str], first_line: int = 1, **flags: Any
    ) -> list[list[Reply]]:
        """`first_line` is the number of the first sentence, for warnings and the side file."""
        found = self.candidates([self.task.token_ids(s) for s in sentences], first_line, **flags)
        return [[self.reply(candidate) for candidate in group] for group in found]

    def candidates(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> NBest:
        """As `replies`, from token ids without </s> to token ids."""
        options = self.options(**flags)
        found: NBest = [[] for _ in sources]
        for batch in self.batches(sources, first_line):
            groups = self.search(batch, options, first_line=first_line)
            for row, group in zip(batch.rows, groups, strict=True):
                found[row] = group
        return found

    def best_tokens(
        self, sources: Sequence[Sequence[int]], first_line: int = 1
    ) -> list[tuple[int, ...]]:
        return [group[0].tokens for group in self.candidates(sources, first_line)]

    def translate(self, sentences: Any, **flags: Any) -> Any:
        """The best reply's text, for a string or for each of a list."""
        if isinstance(sentences, str):
            return self.translate([sentences], **flags)[0]
        return [group[0].text for group in self.replies(sentences, **flags)]

    sample = translate

    def rerank(self, source: str, candidates: Sequence[str], **flags: Any) -> list[Reply]:
        """Candidates from anywhere, best first: by Eq. 3 with an AR model, otherwise by Eq. 7."""
        options = self.options(**flags)
        scored: dict[int, Candidate] = {}
        asked = self.task.token_ids(source)
        warn_of_cuts(np.array([len(asked) + 1]), self.task.limit, "source")
        replies = [self.task.token_ids(text) for text in candidates]
        for batch in self.batches(replies):
            sources = Sentences.from_lists([asked] * len(batch.rows), self.device)
            with self.task.precision():
                found = self.generator.decoder.rescore(
                    sources, [replies[row] for row in batch.rows], options
                )
            scored.update(zip(batch.rows, found, strict=True))
        ranked = [replace(self.reply(scored[i]), text=text) for i, text in enumerate(candidates)]
        return sorted(ranked, key=lambda reply: -reply.score)

    def encode(self, sentence: str) -> Tensor:
        return torch.tensor([*self.task.token_ids(sentence)[: self.task.limit - 1], EOS])

    def decode(self, tokens: Tensor) -> str:
        return self.text(token for token in tokens.tolist() if token != EOS)

    def text(self, tokens: Iterable[int]) -> str:
        return self.task.codec.decode([self.tgt_dict[token] for token in tokens])

    @cached_property
    def changeable(self) -> set[str]:
        """The flags that one call can set."""
        names = {field.name for field in fields(DecodingOptions)} - {
            "backward_path",
            "lexical_path",
        }
        return names - set(LENGTH_LIMITS if self.generator.decoder.ensemble.kind == "chain" else ())

    def options(self, **flags: Any) -> DecodingOptions:
        if unknown := set(flags) - self.changeable:
            raise UserError(
                f"{', '.join(sorted(unknown))} cannot be set for one call: give it to load()"
            )
        options = replace(self.generator.options, **flags)
        self.generator.decoder.ensemble.settle(options)
        return options

    def batches(self, sources: Sequence[Sequence[int]], first_line: int = 1) -> Iterator[Batch]:
        """Sources of like length together, cut to the models' limit."""
        limit, sizes = self.task.limit, np.array([len(source) + 1 for source in sources], int)
        warn_of_cuts(sizes, limit, "input", first_line)
        most = self.cfg.dataset.batch_size or DEFAULT_BATCH_SIZE
        tokens = self.cfg.dataset.max_tokens or max(DEFAULT_BATCH_TOKENS, 32 * most)
        order, start = np.argsort(-sizes, kind="stable").tolist(), 0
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

    def reply(self, candidate: Candidate) -> Reply:
        nat, absent = candidate.nat, [None] * len(candidate.tokens)
        columns = (
            [self.tgt_dict[token] for token in candidate.tokens],
            (nat.forward if nat else candidate.token_log_probs()).tolist(),
            absent if nat is None or nat.gain is None else nat.gain.tolist(),
            absent if nat is None or nat.lm is None else nat.lm.tolist(),
        )
        tokens = tuple(Token(*values) for values in zip(*columns, strict=False))
        return Reply(self.text(candidate.tokens), candidate.score, candidate.parts(), tokens)
