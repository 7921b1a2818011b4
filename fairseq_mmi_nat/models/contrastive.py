"""`--backward-model contrastive`: a dual encoder (Henderson et al. 2017) that scores whole replies.

It learns to pair each turn with its reply among others. The best score for that task is the PMI,
log p(x | y) - log p(x), which ranks the replies to one source as Eq. 3's backward term does.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, pad

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.options import CONTRASTIVE
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.backward import TrainedBackward, register_backward_model
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.models.layers import dense
from fairseq_mmi_nat.models.loss import LossTerm
from fairseq_mmi_nat.models.reader import PretrainedReader
from fairseq_mmi_nat.tensors import Sentences, rank_and_workers
from fairseq_mmi_nat.text.history import AGES, split_turns, turn_marks

BAG_WIDTH = 256
HIDDEN_WIDTH = 512
VECTOR_WIDTH = 128
SCALE = 15.0  # nats for a cosine of 1
DROPOUT = 0.2
OFFSET_RATE = 0.05  # of its moving average
PAIRS, FINE_TUNING_PAIRS = 256, 32


class Heads(nn.Module):
    """From the mean states of turns and replies to vectors whose dot product is the PMI."""

    offset: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.dropout = nn.Dropout(DROPOUT)
        # Shared by both sides, so that from the start a reply matches a turn on its topic.
        self.topic = dense(width, VECTOR_WIDTH)
        inputs = dense(AGES * width, HIDDEN_WIDTH), dense(width, HIDDEN_WIDTH)
        nn.init.zeros_(inputs[0].weight[:, width:])  # earlier turns count once the data has some
        self.turn, self.reply = (
            nn.Sequential(layer, nn.GELU(), dense(HIDDEN_WIDTH, VECTOR_WIDTH, 0.5))
            for layer in inputs
        )
        # The loss fixes the scores but for a constant. This one makes exp(PMI) average 1.
        self.register_buffer("offset", torch.zeros(1))

    def turn_vectors(self, means: Tensor) -> Tensor:
        """[N, E + 1] from [N, AGES, H], newest turn first, and 0 where there is none."""
        means = self.norm(means)
        vectors = self.turn(self.dropout(means.flatten(1))) + self.topic(means[:, 0])
        offsets = self.offset.expand(vectors.size(0), 1)
        return torch.cat([SCALE * normalize(vectors.float(), dim=1), -offsets.float()], 1)

    def reply_vectors(self, means: Tensor) -> Tensor:
        """[N, E + 1] from [N, H]."""
        means = self.norm(means)
        vectors = self.reply(self.dropout(means)) + self.topic(means)
        return pad(normalize(vectors.float(), dim=1), (0, 1), value=1.0)


@register_backward_model(CONTRASTIVE)
class ContrastiveModel(TrainedBackward):
    """It reads through the graph's pretrained encoder, or else has a bag of tokens of its own."""

    def __init__(self, cfg: DagConfig, embedding: nn.Embedding, dictionary: Dictionary) -> None:
        if not isinstance(cfg, DagConfig):
            raise UserError(f"{CONTRASTIVE} is a backward model for a graph: give --arch mmi_dag")
        super().__init__()
        usual = FINE_TUNING_PAIRS if cfg.fine_tune_encoder else PAIRS
        self.pairs = cfg.contrastive_pairs or usual
        self.marks = turn_marks(dictionary.symbols)
        self.shards: list[tuple[Any, Any]] = []
        self.reader: PretrainedReader | None = None
        if not cfg.pretrained_encoder:
            self.bag = nn.EmbeddingBag(len(dictionary), BAG_WIDTH)
            nn.init.normal_(self.bag.weight, std=0.1)
            self.heads = Heads(BAG_WIDTH)

    def use_reader(self, reader: PretrainedReader) -> None:
        vars(self)["reader"] = reader  # not as a submodule, since the graph holds its weights
        self.heads = Heads(reader.encoder.width)

    def turn_vectors(self, sources: Sequence[Tokens]) -> Tensor:
        if self.reader:
            turns = [[x.mean(0) for x in rows] for rows in self.reader.turn_states(sources)]
        else:
            split = [split_turns(source, self.marks) for source in sources]
            bags = iter(self._bags([turn for source in split for turn in source]))
            turns = [[next(bags) for _ in source] for source in split]
        absent = [torch.zeros_like(turns[0][0])] * AGES
        means = [mean for source in turns for mean in (source[::-1] + absent)[:AGES]]
        return self.heads.turn_vectors(torch.stack(means).unflatten(0, (-1, AGES)))

    def reply_vectors(self, replies: Sequence[Tokens]) -> Tensor:
        if not self.reader:
            return self.heads.reply_vectors(self._bags(replies))
        means = [states.mean(0) for states in self.reader.reply_states(replies)]
        return self.heads.reply_vectors(torch.stack(means))

    def _bags(self, texts: Sequence[Tokens]) -> Tensor:
        texts = [text or [EOS] for text in texts]
        tokens = torch.tensor([token for text in texts for token in text])
        starts = torch.tensor([0, *map(len, texts[:-1])]).cumsum(0)
        return self.bag(tokens.to(self.bag.weight.device), starts.to(self.bag.weight.device))

    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        """The loss of picking each turn's reply, and each reply's turn, among the others."""
        drawn = self.training and self.shards
        turns, replies = self._draw() if drawn else (source.to_lists(), target.to_lists())
        scores = (self.turn_vectors(turns) @ self.reply_vectors(replies).T).float()
        right = torch.arange(len(scores), device=scores.device)
        loss = (cross_entropy(scores, right) + cross_entropy(scores.T, right)) / 2 * len(source)
        if self.training:
            excess = scores.detach().flatten().logsumexp(0) - math.log(scores.numel())
            self.heads.offset += OFFSET_RATE * excess
        return LossTerm(loss, loss.detach(), len(source))

    def _draw(self) -> tuple[list[Tokens], list[Tokens]]:
        """Random training pairs.

        fairseq's batch is small and of one length, so in it long and short replies never compete.
        """
        starts = np.cumsum([0, *(len(sources) for sources, _ in self.shards)])
        rank, workers = rank_and_workers()  # fairseq gives every worker the same seed
        rows = torch.randint(int(starts[-1]), (workers, self.pairs))[rank].unique().numpy()
        shards = starts.searchsorted(rows, "right") - 1
        places = list(zip(shards.tolist(), (rows - starts[shards]).tolist(), strict=True))
        turns, replies = (
            [self.shards[shard][side][row][:-1].tolist() for shard, row in places]
            for side in (0, 1)
        )
        return turns, replies
