"""A graph's source, as a pretrained encoder reads it: turn by turn."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.models.layers import dense
from fairseq_mmi_nat.models.pretrained import PretrainedEncoder
from fairseq_mmi_nat.tensors import Sentences, length_mask, rank_and_workers
from fairseq_mmi_nat.text.history import AGES, ages_of_rows

SUMMARY_WIDTH = 512
BLOCK_PAIRS = 2048  # whose texts are sorted by length together, while the cache is filled


class PretrainedReader(nn.Module):
    """Takes the place of a graph's embeddings and positions, on the side of the source.

    Each of the encoder's states is projected to the model's width. To it are added a vector for the
    age of its turn, and a summary of the newest turn.
    """

    def __init__(
        self, encoder: PretrainedEncoder, vocabulary: Vocabulary, width: int, longest: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.vocabulary = vocabulary
        self.longest = longest
        self.projection = nn.Sequential(nn.LayerNorm(encoder.width), dense(encoder.width, width))
        self.ages = nn.Parameter(torch.randn(AGES, width) * 0.5)
        self.summary = nn.Sequential(
            nn.LayerNorm(encoder.width),
            dense(encoder.width, SUMMARY_WIDTH),
            nn.GELU(),
            dense(SUMMARY_WIDTH, width),
        )

    def turn_states(self, sources: Sequence[Sequence[int]]) -> list[list[Tensor]]:
        """For each source, the states [S, H] of each of its turns, oldest first."""
        turns = list(map(self.vocabulary.turn_texts, sources))
        states = iter(self.encoder([text for texts in turns for text in texts]))
        return [[next(states) for _ in texts] for texts in turns]

    def reply_states(self, replies: Sequence[Sequence[int]]) -> list[Tensor]:
        return self.encoder(list(map(self.vocabulary.whole_text, replies)))

    def forward(self, source: Sentences) -> tuple[Tensor, Tensor]:
        """The input [B, S, D] of the graph's own encoder layers, and its lengths [B]."""
        turns = self.turn_states(source.lists or source.to_lists())
        states = [torch.cat(rows)[-self.longest :] for rows in turns]
        ages = [torch.from_numpy(ages_of_rows(rows)[-self.longest :]) for rows in turns]
        lengths = torch.tensor(list(map(len, states)), device=source.tokens.device)
        padded = pad_sequence(states, True), pad_sequence(ages, True).to(lengths.device)
        return self.project(*padded, lengths), lengths

    def project(self, states: Tensor, ages: Tensor, lengths: Tensor) -> Tensor:
        newest = (ages.eq(0) & length_mask(lengths, ages.size(1))).to(states.dtype)[..., None]
        mean = (states * newest).sum(1, keepdim=True) / newest.sum(1, keepdim=True)
        return self.projection(states) + self.ages[ages] + self.summary(mean)

    def fill_cache(self, shards: list[tuple[Any, Any]], with_replies: bool, device: str) -> None:
        """Encode the training data. Several workers each take a share."""
        rank, workers = rank_and_workers()
        starts = [(shard, x) for shard in shards for x in range(0, len(shard[0]), BLOCK_PAIRS)]
        starts = starts[rank::workers]

        def blocks() -> Iterator[list[str]]:
            for (sources, targets), start in starts:
                texts = []
                for row in range(start, min(start + BLOCK_PAIRS, len(sources))):
                    texts += self.vocabulary.turn_texts(sources[row][:-1].tolist())
                    texts += [self.vocabulary.text(targets[row][:-1].tolist())] * with_replies
                yield texts

        self.encoder.fill_cache(blocks(), len(starts), device)
