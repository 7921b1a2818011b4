"""The backward model of section 4.3: the whole source from one token among placeholders."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from fairseq.data import Dictionary
from torch import Tensor, nn
from torch.nn.functional import embedding

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.models.backward import BackwardModel, register_backward_model
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.models.nat import NatTransformer
from fairseq_mmi_nat.tensors import PLACEHOLDER, Sentences, Slots, chunks, length_mask, longest

ENTRY_OVERHEAD_BYTES = 800  # of the Python objects around a cached tensor
_CACHE_LOCK = threading.Lock()  # one for all models, since one that held a lock could not be copied


class _Prediction(NamedTuple):
    """The network's output for one query, from which any source of its length can be scored."""

    states: Tensor  # [L_x, D]
    log_normaliser: float  # summed over the source's positions


def _cached_bytes(prediction: _Prediction) -> int:
    return prediction.states.nbytes + ENTRY_OVERHEAD_BYTES


def among_placeholders(
    tokens: Tensor, positions: Tensor, lengths: Tensor, width: int | None = None
) -> Sentences:
    """One sentence per token, real at its position only."""
    rows = torch.where(length_mask(lengths, width or longest(lengths)), PLACEHOLDER, PAD)
    return Sentences(rows.scatter(1, positions[:, None], tokens[:, None]), lengths)


@register_backward_model("transformer")
class BackwardTransformer(BackwardModel):
    def __init__(self, cfg: NatConfig, embedding: nn.Embedding, dictionary: Dictionary) -> None:
        super().__init__(cfg, embedding, dictionary)
        self.network = NatTransformer(cfg, embedding, cfg.backward_layers)

    def states(
        self,
        tokens: Tensor,
        positions: Tensor,
        lengths: Tensor,
        sizes: Tensor,
        widths: tuple[int | None, int | None] = (None, None),
    ) -> Tensor:
        """[Q, S, D] that predict sources of length `sizes`, for Q single target tokens.

        `widths` are T and S, where they are known.
        """
        encoded = self.network.encode(among_placeholders(tokens, positions, lengths, widths[0]))
        return self.network.decode(encoded, sizes, width=widths[1])

    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        pairs, positions = self._training_positions(target)
        tokens, wanted = target.tokens[pairs, positions], source.take(pairs)
        lengths, widths = target.lengths[pairs], (target.tokens.size(1), source.tokens.size(1))
        states = self.states(tokens, positions, lengths, wanted.lengths, widths)
        weights = wanted.mask / (self.cfg.backward_positions or lengths[:, None])  # Eq. 6's mean
        return padded_loss(states, self.embedding.weight, wanted.tokens, smoothing, weights)

    def _training_positions(self, target: Sentences) -> tuple[Tensor, ...]:
        """Positions drawn uniformly, so that their mean estimates Eq. 6 without bias."""
        count = self.cfg.backward_positions
        if count == 0:
            return target.mask.nonzero(as_tuple=True)
        pairs = torch.arange(len(target), device=target.tokens.device).repeat_interleave(count)
        if self.training:
            draws = torch.randint_like(pairs, 2**31)
        else:  # a function of the sentence, so that validation repeats at any batch size
            draws = (target.tokens * target.mask).sum(1)[pairs]
        return pairs, draws % target.lengths[pairs]

    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        """[P, K] log p(x | y_t), in about `budget` bytes, of which half are a cache's.

        The network never sees x. Its query is only y_t, t, L_y and L_x, so the prediction for a
        query is computed once, and kept for later sentences.
        """
        table = self.embedding.weight
        cache = self.cache.get("predictions")  # read once: another thread may replace it
        if cache is None or cache.maxsize != budget // 2:
            cache = self.cache["predictions"] = LRUCache(budget // 2, _cached_bytes)
        # Sorted, queries of the same lengths stand together, which leaves little padding.
        keys, order = self._keys(source, slots, tokens).flatten().sort()
        scores = torch.empty(len(keys), device=keys.device)
        cost = 16 * source.tokens.size(1) * table.size(1)
        for part in chunks(len(keys), cost, budget // 4, keys.device):
            distinct, which = keys[part].unique_consecutive(return_inverse=True)
            states, normalisers = self._look_up(cache, distinct, budget // 4)
            wanted = source.select(slots.sentence[order[part] // tokens.size(1)])
            logits = states.index_select(0, which).float().mul_(embedding(wanted.tokens, table))
            scores[order[part]] = logits.sum(2).sum(1) - normalisers[which]
        return scores.view(tokens.shape)

    def _keys(self, source: Sentences, slots: Slots, tokens: Tensor) -> Tensor:
        """[P, K] each query as one number, whose digits are L_x, L_y, t and y_t."""
        base = self.cfg.max_positions + 1
        places = (source.lengths[slots.sentence] * base + slots.length) * base + slots.position
        return places[:, None] * self.embedding.num_embeddings + tokens

    def _queries(self, keys: Tensor) -> Tensor:
        """[4, Q] y_t, t, L_y and L_x: the digits of `keys`, as `states` takes them."""
        base, words = self.cfg.max_positions + 1, self.embedding.num_embeddings
        places = keys // words
        return torch.stack([keys % words, places % base, places // base % base, places // base**2])

    def _look_up(self, cache: LRUCache, keys: Tensor, budget: int) -> tuple[Tensor, Tensor]:
        """States [Q, S, D], padded with 0, and log-normalisers [Q] for distinct `keys`."""
        with _CACHE_LOCK:
            predictions = {key: cache.get(key) for key in keys.tolist()}
        if missing := [key for key, prediction in predictions.items() if prediction is None]:
            computed = self._predict(torch.tensor(missing, device=keys.device), budget)
            fresh = dict(zip(missing, computed, strict=True))
            predictions |= fresh
            with _CACHE_LOCK, suppress(ValueError):  # raised if one entry is over the whole limit
                cache.update(fresh)
        rows, normalisers = zip(*predictions.values(), strict=True)
        sizes = self._queries(keys)[3]
        mask = length_mask(sizes, longest(sizes))
        states = rows[0].new_zeros(*mask.shape, rows[0].size(1))
        states[mask] = torch.cat(rows)
        return states, torch.tensor(normalisers, device=keys.device)

    def _predict(self, keys: Tensor, budget: int) -> Iterator[_Prediction]:
        """Run the network on each query."""
        queries = self._queries(keys)
        lengths, sizes = queries[2:]
        cost = self.network.working_bytes(longest(lengths), longest(sizes))
        cost += 8 * longest(sizes) * self.embedding.num_embeddings
        for part in chunks(len(keys), cost, budget, keys.device):
            states = self.states(*queries[:, part])
            mask = length_mask(sizes[part], states.size(1))
            logits = self.network.logits(states)
            # One entry of the log-softmax gives the normaliser, sooner than logsumexp does.
            normalisers = logits[..., 0] - logits.log_softmax(-1, dtype=torch.float)[..., 0]
            # Copies, since a cached view would keep the whole batch in memory.
            rows: Any = torch.split_with_sizes_copy(states[mask], sizes[part].tolist())  # type: ignore[func-returns-value]
            yield from map(_Prediction, rows, (normalisers * mask).sum(1).tolist())
