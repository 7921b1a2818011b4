"""`--task mmi`: fairseq's translation task, with the MMI generator and cut lines."""

import copy
import itertools
import logging
import math
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Optional

import numpy as np
import torch
from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerModelBase
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II
from torch import Tensor, nn

from fairseq_mmi_nat.common.flags import check_shard, flag
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.decoding.options import Flags, GenerationFlags
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.checkpoints import check_stock_vocabulary, is_whole, trained_with
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.models.dag_forward import ENLARGE
from fairseq_mmi_nat.models.datasets import (
    PairLengths,
    RenumberedDataset,
    ThinnedDataset,
    cut,
    cut_pairs,
)
from fairseq_mmi_nat.models.graph_size import fitted
from fairseq_mmi_nat.plugin import typed_flags
from fairseq_mmi_nat.plugin.memory import Budget
from fairseq_mmi_nat.tensors import Sentences
from fairseq_mmi_nat.text.codec import COUNTS_FILE, CorpusFacts, TextCodec, warn_of_cuts
from fairseq_mmi_nat.text.dictionaries import joint_dictionary, renumbering
from fairseq_mmi_nat.text.history import newest_pieces, turn_marks

logger = logging.getLogger(__name__)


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
    max_batch_cost: int = flag(
        0,
        "train on a batch in parts that take the memory of at most this many tokens, counting a "
        "graph's vertices too; 0 is --max-tokens",
    )
    encoder_cache: Optional[str] = flag(
        None, "folder for the states of a frozen pretrained encoder (default: --save-dir)"
    )
    encoder_cache_size: int = flag(4000, "most megabytes of those states")
    training_folder: str = II("checkpoint.save_dir")
    training_restores: str = II("checkpoint.restore_file")
    training_starts_from: Optional[str] = II("checkpoint.finetune_from_model")
    training_tokens: Any = II("dataset.max_tokens")
    validation_tokens: Any = II("dataset.max_tokens_valid")
    training_resets: Any = II("checkpoint.reset_optimizer")
    training_on_cpu: Any = II("common.cpu")  # as a bool, fairseq would make it always true
    post_process: Optional[str] = II("common_eval.post_process")
    generation_path: Optional[str] = II("common_eval.path")
    generation_subset: str = II("dataset.gen_subset")
    generation_shards: int = II("dataset.num_shards")
    generation_shard: int = II("dataset.shard_id")
    typed_flags: str = field(default="", metadata={"help": SUPPRESS})


@register_task("mmi", dataclass=MmiTaskConfig)
class MmiTask(TranslationTask):
    """`--task mmi`: fairseq's translation task, with our text handling and our decoder."""

    def __init__(self, cfg: MmiTaskConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.limit = min(cfg.max_source_positions, cfg.max_target_positions)
        self._lines_read = 0
        self.graph: DagConfig | None = None  # of the model, if its loss is a graph's
        self._computes_losses = False
        self.loaded_flags: Flags = {}  # of `load`, which keeps most of them out of the config
        # A copy, since fairseq-generate adds the words that it prints to the target's dictionary.
        self.dictionary = joint_dictionary(src_dict, copy.deepcopy(tgt_dict))
        self.target_size = len(tgt_dict)
        self.source_ids: Tensor | None = None  # in `dictionary`, where they are not the same
        if src_dict.symbols != tgt_dict.symbols:
            self.source_ids = torch.tensor(renumbering(src_dict.symbols, self.dictionary.symbols))

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        typed_flags.watch(parser)

    def sources(self, tokens: Tensor) -> Sentences:
        """From a fairseq batch, in the ids of the joint dictionary."""
        if self.source_ids is not None:
            self.source_ids = self.source_ids.to(tokens.device)
            tokens = self.source_ids[tokens]
        return Sentences.from_padded(tokens)

    @contextmanager
    def turned_round(self) -> Iterator[None]:
        """For building a stock model that reads targets and writes sources."""
        self.src_dict, self.tgt_dict = sides = self.target_dictionary, self.source_dictionary
        try:
            yield
        finally:
            self.tgt_dict, self.src_dict = sides

    def precision(self) -> AbstractContextManager[Any]:
        return torch.autocast("cpu", torch.bfloat16) if self.cfg.cpu_autocast else nullcontext()

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> nn.Module:
        shares = getattr(cfg, "share_all_embeddings", False)
        if shares and self.source_ids is not None:
            raise UserError(
                "this stock model shares all embeddings, and the data has two dictionaries: "
                "give a data-bin made with --joined-dictionary"
            )
        if hasattr(cfg, "extra_vertices") and not from_checkpoint:
            self._size_graph(cfg)
        model = super().build_model(cfg, from_checkpoint)
        if isinstance(shape := getattr(model, "cfg", None), DagConfig) and not shape.frozen_forward:
            self.graph = shape
        if isinstance(model, StampedModel) and not from_checkpoint:
            model.load_frozen_parts(self)
        if isinstance(model, TransformerModelBase):
            model.register_load_state_dict_pre_hook(check_stock_vocabulary)
        start = isinstance(model, FairseqNATModel)  # its <s> takes a position
        self.limit = min(self.limit, min(model.max_positions()) - start)
        return model

    def _size_graph(self, cfg: Any) -> None:
        """Write the graph's size into fairseq's config of the model, which checkpoints store."""
        asked = DagConfig.from_namespace(cfg)
        path = Path(cfg.frozen_forward) if cfg.frozen_forward else self.starting_checkpoint()
        stored = trained_with(path, "model") if path else {}
        start = (
            DagConfig.from_namespace(Namespace(**stored)) if "extra_vertices" in stored else None
        )
        anew = self.cfg.training_resets or path == Path(self.cfg.training_starts_from or "")
        if start and (cfg.frozen_forward or not anew):
            sized = asked.with_sizes_of(start)
            if any(
                getattr(sized, x) != stored[x] for x in ("vertices_per_token", "extra_vertices")
            ):
                raise UserError(
                    f"{path} has --vertices-per-token {start.vertices_per_token} and "
                    f"--extra-vertices {start.extra_vertices}: drop those flags, or name it as "
                    "--finetune-from-model with a new --save-dir"
                )
        else:
            limit = min(self.limit, cfg.max_positions)
            sized = fitted(asked, PairLengths.of(self.training_shards(), limit), start)
        cfg.vertices_per_token, cfg.extra_vertices = sized.vertices_per_token, sized.extra_vertices
        logger.info(
            f"a graph has {cfg.vertices_per_token} vertices for each source token, "
            f"and {cfg.extra_vertices} more"
        )

    def build_criterion(self, *args: Any, **kwargs: Any) -> Any:
        self._computes_losses = True
        return super().build_criterion(*args, **kwargs)

    @cached_property
    def training_budget(self) -> Budget:
        cfg = self.cfg
        if cfg.max_batch_cost < 0:
            raise UserError("--max-batch-cost is a number of tokens: give one above 0")
        usual = self.graph and cfg.training_tokens  # other models cost what fairseq counts
        return Budget("training", cfg.max_batch_cost or usual or math.inf, self.graph)

    @cached_property
    def validation_budget(self) -> Budget:
        usual = self.graph and self.cfg.validation_tokens
        return Budget("validation", usual or math.inf, self.graph)

    def train_step(self, sample: Any, *args: Any, **kwargs: Any) -> Any:
        with self.training_budget.passing(sample):
            return super().train_step(sample, *args, **kwargs)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Any:
        if isinstance(model, StampedModel):
            model.ready_for_validation(self)
        step = partial(super().valid_step, model=model, criterion=criterion)
        return self.validation_budget.validate(step, sample)

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """fairseq-generate has --num-shards and --shard-id, but does not pass them on."""
        cfg = self.cfg
        # The number of shards is no int where its interpolation is left unresolved.
        generating = cfg.generation_path and isinstance(cfg.generation_shards, int)
        if generating and (cfg.generation_shards, cfg.generation_shard) != (1, 0):
            check_shard(cfg.generation_shard, cfg.generation_shards)
            if dataset is not self.datasets.get(cfg.generation_subset):
                warn_once("--num-shards acts in fairseq-generate and `mmi-nat decode` alone")
            elif kwargs.get("num_shards", 1) == 1:
                kwargs |= {"num_shards": cfg.generation_shards, "shard_id": cfg.generation_shard}
        return super().get_batch_iterator(dataset, *args, **kwargs)

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        super().load_dataset(split, epoch, combine, **kwargs)
        marks = turn_marks(self.source_dictionary.symbols)
        self.datasets[split] = pairs = cut_pairs(self.datasets[split], self.limit, split, marks)
        scored = np.ones(len(pairs), bool)
        if self.graph and self._computes_losses:
            scored = self.graph.fits(*PairLengths.of([(pairs.src, pairs.tgt)], self.limit))
            if not scored.any():
                raise UserError(
                    f"every {split} target is too long for its graph, so there is no loss to "
                    f"measure: {ENLARGE}"
                )
        if self.cfg.valid_tokens > 0 and split.startswith("valid"):
            self.datasets[split] = ThinnedDataset(pairs, self.cfg.valid_tokens, scored)

    def training_shards(self) -> list[tuple[Any, Any]]:
        """The binarised sources and targets of every part that training will read."""
        langs, shards = (self.cfg.source_lang, self.cfg.target_lang), []
        load = partial(data_utils.load_indexed_dataset, dataset_impl=self.cfg.dataset_impl)
        for folder, pair in itertools.product(utils.split_paths(self.cfg.data), (1, -1)):
            for number in itertools.count():
                name = f"{folder}/{self.cfg.train_subset}{number or ''}.{'-'.join(langs[::pair])}"
                source, target = (load(f"{name}.{lang}", self.tgt_dict) for lang in langs)
                if source is None or target is None:
                    break
                shards.append((source, target))
        if not shards:
            raise UserError(f"{self.cfg.data} has no {self.cfg.train_subset} set to train on")
        return shards

    def joint_shards(self) -> list[tuple[Any, Any]]:
        """`training_shards`, with the sources in the ids of the joint dictionary."""
        if self.source_ids is None:
            return self.training_shards()
        ids = self.source_ids.cpu().numpy()
        return [(RenumberedDataset(x, ids), y) for x, y in self.training_shards()]

    def starting_checkpoint(self) -> Path | None:
        """A checkpoint of the model that training will go on from, if there is one."""
        cfg = self.cfg
        saved = sorted(Path(cfg.training_folder).glob("checkpoint*.pt"))
        named = map(Path, filter(None, [cfg.training_restores, cfg.training_starts_from]))
        return next((path for path in (*saved, *named) if path.is_file() and is_whole(path)), None)

    @property
    def training_device(self) -> str:
        return "cuda" if torch.cuda.is_available() and not self.cfg.training_on_cpu else "cpu"

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        # fairseq would also split at no-break spaces, which SentencePiece's pieces may hold.
        split = _at_plain_spaces if self.codec.keeps_text else str.split
        encode = self.source_dictionary.encode_line
        tokens = []
        for line in lines:
            pieces = split(encode_fn(line))
            newest = newest_pieces(pieces, self.limit - 1) if self.context_turns else pieces
            ids = encode(" ".join(newest), split, add_if_not_exist=False).long()
            ids[:-1].masked_fill_(ids[:-1] < UNK, UNK)  # text that spells a special symbol
            tokens.append(ids)
        warn_of_cuts(np.array(list(map(len, tokens))), self.limit, "input", self._lines_read + 1)
        self._lines_read += len(lines)
        tokens = [cut(line, self.limit) for line in tokens]
        return tokens, [len(line) for line in tokens]

    def build_bpe(self, args: Any) -> Any:
        bpe = super().build_bpe(args)
        if isinstance(bpe, SentencepieceBPE):
            bpe.decode = partial(data_utils.post_process, symbol="sentencepiece")
            if self.codec.keeps_text and not bpe.enable_sampling:
                codec = replace(self.codec, sentencepiece=bpe.sp.serialized_model_proto())
                bpe.encode = lambda line: " ".join(codec.encode(codec.redact(line)))
        if bpe is not None and self.cfg.post_process:
            # The pieces are joined already, and SentencePiece would now strip the spaces.
            bpe.decode = str
        return bpe

    def vocabulary(self, longest: int) -> Vocabulary:
        """For decoding with models that read at most `longest` tokens."""
        return Vocabulary(
            self.dictionary.symbols,
            self.codec,
            min(longest, self.limit - 1),
            self.context_turns,
            self.target_size,
            None if self.source_ids is None else self.source_ids.tolist(),
            self.facts,
        )

    @cached_property
    def context_turns(self) -> int:
        """The most before a turn in training. A stock data-bin shows only that some stood there."""
        if self.facts.source_lang is not None:
            return self.facts.context_turns
        return self.limit * bool(turn_marks(self.source_dictionary.symbols))

    @cached_property
    def facts(self) -> CorpusFacts:
        return CorpusFacts.of(Path(utils.split_paths(self.cfg.data)[0]))

    @cached_property
    def codec(self) -> TextCodec:
        return TextCodec.of(Path(utils.split_paths(self.cfg.data)[0]))

    @property
    def counts_path(self) -> str | None:
        """IBM model 1's table in the run that the data stands in, if it has one."""
        path = Path(utils.split_paths(self.cfg.data)[0]).absolute().parent / COUNTS_FILE
        return str(path) if path.exists() else None

    def build_generator(self, models: Sequence[nn.Module], args: Any, **kwargs: Any) -> Any:
        # Imported here so that training does not wait for the compiler of the search.
        from fairseq_mmi_nat.plugin.generator import MmiGenerator

        return MmiGenerator(self, models, args, **kwargs)
