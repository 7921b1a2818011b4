"""The lexical backward model: IBM model 2 with a low-rank translation table.

    p(x_j | y_t) = a(j, t) T(x_j | y_t) + (1 - a(j, t)) U(x_j)
    T(x | y)     = U(x) R(x, y),   log R(x, y) = key(x) . query(y) - log Z(y)

U is a unigram and a a diagonal prior. No V x V table is ever held.
"""

import math
from typing import NamedTuple

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn

from fairseq_mmi_nat.models.backward import BackwardModel, register_backward_model
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.layers import dense
from fairseq_mmi_nat.models.loss import LossTerm, log_normaliser
from fairseq_mmi_nat.tensors import Sentences, Slots, chunks

INITIAL_TENSION = 4.0
TABLE_CHUNK_BYTES = 16 * 2**20
PRIOR_BYTES = 64  # of temporaries, for one a(j, t)


class Tables(NamedTuple):
    queries: Tensor  # [V, rank]
    keys: Tensor  # [V, rank]
    log_normalisers: Tensor  # [V]
    log_unigram: Tensor  # [V]


def diagonal_prior(t: Tensor, m: Tensor, j: Tensor, n: Tensor, tension: Tensor) -> Tensor:
    """exp(-tension |t/m - j/n|) normalised over t = 1..m, by two geometric series."""
    before = (j * m // n).minimum(m)  # how many t lie at or before the diagonal
    centre, step = (j / n).clamp_max(1), tension / m
    left = torch.exp(step * before - tension * centre) * torch.expm1(-step * before)
    right = torch.exp(tension * centre - step * (before + 1)) * torch.expm1(-step * (m - before))
    weight = torch.exp(-tension * (t / m - centre).abs())
    return (weight * torch.expm1(-step) / (left + right)).clamp_max(1)


def log_mixture(log_ratio: Tensor, prior: Tensor) -> Tensor:
    """log(a R + 1 - a): what y_t adds to log U(x_j). A prior of 0 gives 0."""
    return (prior * log_ratio.clamp(-60, 60).exp() + (1 - prior)).log()


@register_backward_model("lexical")
class LexicalModel(BackwardModel):
    def __init__(self, cfg: NatConfig, embedding: nn.Embedding, dictionary: Dictionary) -> None:
        super().__init__(cfg, embedding, dictionary)
        width, rank = cfg.embed_dim, cfg.lexical_rank
        self.query = nn.Sequential(
            nn.LayerNorm(width), dense(width, 4 * rank), nn.ReLU(), dense(4 * rank, rank, 0.5)
        )
        self.key = nn.Linear(width, rank, bias=False)
        nn.init.orthogonal_(self.key.weight)
        counts = torch.tensor(dictionary.count, dtype=torch.float).clamp_min(1)
        self.unigram = nn.Parameter(counts.log().log_softmax(0))
        # Learned, since translations keep near the diagonal and replies do not.
        self.log_tension = nn.Parameter(torch.tensor([math.log(INITIAL_TENSION)]))

    def _prior(self, source: Sentences, sentence: Tensor, t: Tensor, lengths: Tensor) -> Tensor:
        """a(j, t) with j on a new last axis, and 0 at the source's padding. `t` counts from 0."""
        j = torch.arange(1, source.tokens.size(1) + 1, device=t.device)
        n = source.lengths[sentence][..., None]
        tension = self.log_tension.float().exp()
        return diagonal_prior(t[..., None] + 1, lengths[..., None], j, n, tension) * (j <= n)

    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        table, log_unigram = self.embedding.weight, self.unigram.float().log_softmax(0)
        # Worth a GPU's wait: every copy of a word would need its own softmax.
        words, word_of = target.tokens.unique(return_inverse=True)
        queries, keys = self.query(self.embedding(words)), self.key(table)
        normalisers = log_normaliser(queries, keys, log_unigram.to(table.dtype))
        look_up = nn.functional.embedding
        logits = look_up(word_of, queries) @ look_up(source.tokens, keys).mT  # [B, T, S]
        pairs = torch.arange(len(source), device=words.device)[:, None]
        positions = torch.arange(target.tokens.size(1), device=words.device)[None]
        prior = self._prior(source, pairs, positions, target.lengths[:, None])
        log_ratio = logits.float() - normalisers[word_of][..., None]
        gains = log_mixture(log_ratio, prior * target.mask[..., None]).sum((1, 2)) / target.lengths
        loss = -gains.sum() - (log_unigram[source.tokens] * source.mask).sum()
        return LossTerm(loss, loss.detach(), source.lengths.sum())

    @torch.no_grad()
    def tables(self) -> Tables:
        """The factors of R in single precision, computed once. Racing threads make equal ones."""
        if "tables" not in self.cache:
            table = self.embedding.weight
            with torch.autocast(table.device.type, enabled=False):
                queries, keys = self.query(table).float(), self.key(table).float()
                log_unigram = self.unigram.float().log_softmax(0)
                sums = torch.empty_like(log_unigram)
                for part in chunks(len(table), 8 * len(table), TABLE_CHUNK_BYTES):
                    sums[part] = log_normaliser(queries[part], keys, log_unigram)
            self.cache["tables"] = Tables(queries, keys, sums, log_unigram)
        return self.cache["tables"]

    def neutral_score(self, source: Sentences) -> Tensor:
        return (self.tables().log_unigram[source.tokens] * source.mask).sum(1)

    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        tables, size = self.tables(), source.tokens.size(1)
        rank, width = tables.keys.size(1), tokens.size(1)
        gains = tables.keys.new_empty(tokens.shape)
        with torch.autocast(tokens.device.type, enabled=False):
            cost = 4 * (width * (rank + 4 * size) + size * rank) + PRIOR_BYTES * size
            for part in chunks(len(slots), cost, budget // 2, tokens.device):
                rows, words = slots.select(part), tokens[part]
                queries = nn.functional.embedding(words, tables.queries)
                keys = nn.functional.embedding(source.tokens[rows.sentence], tables.keys)
                log_ratio = queries @ keys.mT - tables.log_normalisers[words][..., None]
                prior = self._prior(source, rows.sentence, rows.position, rows.length)
                gains[part] = log_mixture(log_ratio, prior[:, None]).sum(-1)
        return gains + self.neutral_score(source)[slots.sentence, None]

    def score_all(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """A sentence's slots share one table of R, so a token costs far less than in `score`."""
        tables, size = self.tables(), source.tokens.size(1)
        gains = tables.keys.new_empty(len(slots), len(tables.keys))
        used, which = slots.sentence.unique(return_inverse=True)
        cost, one = 8 * gains.size(1) + PRIOR_BYTES, gains.new_ones(gains.size(1))
        # As many sentences as fit with all their slots: few on a CPU, so little is padding.
        per_sentence = cost * size * len(slots) // max(1, len(used))
        with torch.autocast(gains.device.type, enabled=False):
            for group in chunks(len(used), per_sentence, budget // 2, gains.device):
                rows = ((which >= group.start) & (which < group.stop)).nonzero()[:, 0]
                sources = source.select(used[group])
                ratios = self._ratios(sources.tokens, -60)
                for part in chunks(len(rows), cost * ratios.size(1), budget // 2, gains.device):
                    chosen = slots.select(rows[part])
                    sentence = which[rows[part]] - group.start
                    a = self._prior(sources, sentence, chosen.position, chosen.length)[..., None]
                    ratio = ratios if len(ratios) == 1 else ratios.index_select(0, sentence)
                    gains[rows[part]] = torch.lerp(one, ratio, a).log_().sum(1)
        return gains.add_(self.neutral_score(source)[slots.sentence, None])

    def upper_bound(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """log(1 + a (R - 1)) is at most its value at the largest a, with R raised to 1."""
        largest = torch.zeros(source.tokens.shape, device=source.tokens.device)
        for part in chunks(len(slots), PRIOR_BYTES * largest.size(1), budget, largest.device):
            rows = slots.select(part)
            prior = self._prior(source, rows.sentence, rows.position, rows.length)
            largest.scatter_reduce_(0, rows.sentence[:, None].expand_as(prior), prior, "amax")
        return self._gains(source, largest, 0, budget) + self.neutral_score(source)[:, None]

    def word_gains(self, source: Sentences, budget: int) -> Tensor:
        """The gains under a flat prior, with L_y taken as max(L_x, 2)."""
        prior = source.mask / source.lengths.clamp_min(2)[:, None]
        return self._gains(source, prior, -60, budget)

    def _ratios(self, tokens: Tensor, floor: float) -> Tensor:
        """R of each of these source tokens, with y on a new last axis."""
        tables = self.tables()
        logs = nn.functional.linear(tables.keys[tokens], tables.queries, -tables.log_normalisers)
        return logs.clamp_(floor, 60).exp_()

    def _gains(self, source: Sentences, prior: Tensor, floor: float, budget: int) -> Tensor:
        """[B, V] the sum over j of `log_mixture`, with log R no lower than `floor`."""
        tables, size = self.tables(), source.tokens.size(1)
        gains = tables.keys.new_empty(len(source), len(tables.keys))
        with torch.autocast(prior.device.type, enabled=False):
            for part in chunks(len(source), 8 * size * len(tables.keys), budget, prior.device):
                ratio, a = self._ratios(source.tokens[part], floor), prior[part, :, None]
                gains[part] = ratio.mul_(a).add_(1 - a).log_().sum(1)
        return gains
