"""`--task mmi`: fairseq's translation task, with the MMI generator and cut lines."""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Optional

import numpy as np
import torch
from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.models.transformer import TransformerModelBase
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II
from torch import Tensor, nn

from fairseq_mmi_nat.checkpoints import check_stock_vocabulary
from fairseq_mmi_nat.datasets import ThinnedDataset, cut, cut_pairs
from fairseq_mmi_nat.decoding.options import GenerationFlags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.flags import flag
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.syntax.orders import Plan, read_orders
from fairseq_mmi_nat.tensors import UNK
from fairseq_mmi_nat.text import COUNTS_FILE, TextCodec, warn_of_cuts


def _at_plain_spaces(line: str) -> list[str]:
    return line.split(" ") if line else []


@dataclass
class MmiTaskConfig(TranslationConfig, GenerationFlags):
    cpu_autocast: bool = flag(
        False, "multiply in bfloat16 on the CPU: faster where it has AVX512-BF16 or AMX"
    )
    valid_tokens: int = flag(
        0, "validate on an even sample of about this many tokens; 0 is the whole valid set"
    )
    post_process: Optional[str] = II("common_eval.post_process")


@register_task("mmi", dataclass=MmiTaskConfig)
class MmiTask(TranslationTask):
    def __init__(self, cfg: MmiTaskConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.limit = min(cfg.max_source_positions, cfg.max_target_positions)
        self._lines_read = 0
        self._orders: dict[str, list[list[Plan]]] = {}

    def precision(self) -> AbstractContextManager[Any]:
        return torch.autocast("cpu", torch.bfloat16) if self.cfg.cpu_autocast else nullcontext()

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> nn.Module:
        model = super().build_model(cfg, from_checkpoint)
        if isinstance(model, StampedModel) and not from_checkpoint:
            model.load_frozen_parts(self)
        if isinstance(model, TransformerModelBase):
            model.register_load_state_dict_pre_hook(check_stock_vocabulary)
        self.limit = min(self.limit, *model.max_positions())
        return model

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        super().load_dataset(split, epoch, combine, **kwargs)
        self.datasets[split] = cut_pairs(self.datasets[split], self.limit, split)
        if self.cfg.source_orders:
            self.orders(self.cfg.source_orders, len(self.datasets[split]))
        if self.cfg.valid_tokens > 0 and split.startswith("valid"):
            self.datasets[split] = ThinnedDataset(self.datasets[split], self.cfg.valid_tokens)

    def training_shards(self) -> list[tuple[Any, Any]]:
        """The binarised sources and targets of every part that training will read."""
        langs, shards = (self.cfg.source_lang, self.cfg.target_lang), []
        for folder, pair in itertools.product(utils.split_paths(self.cfg.data), (1, -1)):
            for number in itertools.count():
                name = f"{folder}/{self.cfg.train_subset}{number or ''}.{'-'.join(langs[::pair])}"
                source, target = (
                    data_utils.load_indexed_dataset(
                        f"{name}.{x}", self.tgt_dict, self.cfg.dataset_impl
                    )
                    for x in langs
                )
                if source is None or target is None:
                    break
                shards.append((source, target))
        if not shards:
            raise UserError(f"{self.cfg.data} has no {self.cfg.train_subset} set to train on")
        return shards

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        # fairseq would also split at no-break spaces, which SentencePiece's pieces may hold.
        split = _at_plain_spaces if self.codec.keeps_text else str.split
        encode = self.source_dictionary.encode_line
        tokens = [encode(encode_fn(line), split, add_if_not_exist=False).long() for line in lines]
        warn_of_cuts(np.array(list(map(len, tokens))), self.limit, "input", self._lines_read + 1)
        self._lines_read += len(lines)
        for line in tokens:
            line[:-1].masked_fill_(line[:-1] < UNK, UNK)  # text that spells a special symbol
        tokens = [cut(line, self.limit) for line in tokens]
        return tokens, [len(line) for line in tokens]

    def build_bpe(self, args: Any) -> Any:
        bpe = super().build_bpe(args)
        if isinstance(bpe, SentencepieceBPE):
            bpe.decode = partial(data_utils.post_process, symbol="sentencepiece")
            if self.codec.keeps_text and not bpe.enable_sampling:
                codec = replace(self.codec, sentencepiece=bpe.sp.serialized_model_proto())
                bpe.encode = lambda line: " ".join(codec.encode(line))
        if bpe is not None and self.cfg.post_process:
            # The pieces are joined already, and SentencePiece would now strip the spaces.
            bpe.decode = str
        return bpe

    def token_ids(self, text: str) -> list[int]:
        """Raw text as the data was encoded, without </s>."""
        return [self.source_dictionary.index(piece) for piece in self.codec.encode(text)]

    @cached_property
    def codec(self) -> TextCodec:
        return TextCodec.of(Path(utils.split_paths(self.cfg.data)[0]))

    @property
    def counts_path(self) -> str | None:
        """The counted table of the run that the data stands in, if it has one."""
        path = Path(utils.split_paths(self.cfg.data)[0]).absolute().parent / COUNTS_FILE
        return str(path) if path.exists() else None

    def orders(self, path: str, expected: int | None = None) -> list[list[Plan]]:
        if path not in self._orders:
            self._orders[path] = read_orders(Path(path))
        if expected not in (None, found := len(self._orders[path])):
            raise UserError(
                f"{path} has {found} sentences and the input {expected}: "
                "make the side file from the same text"
            )
        return self._orders[path]

    def build_generator(self, models: Sequence[nn.Module], args: Any, **kwargs: Any) -> Any:
        # Imported here so that training does not wait for the compiler of the search.
        from fairseq_mmi_nat.generator import MmiGenerator

        # A copy, since fairseq-generate adds the words that it prints to the task's dictionary.
        plain = TranslationTask(self.cfg, self.src_dict, copy.deepcopy(self.tgt_dict))

        def beam_search(forward: list[nn.Module], settings: Any) -> Any:
            return plain.build_generator(forward, settings, **kwargs)

        return MmiGenerator(self, list(models), args, beam_search)
