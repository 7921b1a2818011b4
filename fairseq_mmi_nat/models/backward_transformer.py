"""The backward model of section 4.3: the whole source from one token among placeholders."""

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn
from torch.nn.functional import embedding

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.models.backward import BackwardModel, register_backward_model
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.models.nat import NatTransformer, vocabulary_attention_layers
from fairseq_mmi_nat.models.state_cache import StateCache
from fairseq_mmi_nat.tensors import PLACEHOLDER, Sentences, Slots, chunks, length_mask, longest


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
        depth = cfg.backward_layers or cfg.decoder_layers
        chosen = vocabulary_attention_layers(
            cfg.vocab_attention_layers, max(depth, cfg.decoder_layers)
        )
        self.network = NatTransformer(
            cfg,
            embedding,
            cfg.backward_layers or cfg.encoder_layers,
            depth,
            [number for number in chosen if int(number) < depth],
        )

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
        """The network never sees x, so equal queries are computed once and kept for later.

        Queries are sorted by L_x and L_y, which leaves little padding. Half the budget is the
        cache's.
        """
        table = self.embedding.weight
        cache = self.cache.get("states")  # read once: another thread may replace it
        if cache is None or cache.limit != budget // 2:
            cache = self.cache["states"] = StateCache(table, budget // 2)
        sizes = source.lengths[slots.sentence]
        keys = self._keys(tokens, *(x[:, None] for x in (slots.position, slots.length, sizes)))
        keys, order = keys.flatten().sort()
        scores = torch.empty(len(keys), device=keys.device)
        cost = 16 * source.tokens.size(1) * table.size(1)
        for part in chunks(len(keys), cost, budget // 4, keys.device):
            distinct, which = keys[part].unique_consecutive(return_inverse=True)
            wanted = source.select(slots.sentence[order[part] // tokens.size(1)])
            states, normalisers = self._look_up(cache, distinct, wanted.tokens.size(1), budget // 4)
            logits = states.index_select(0, which).float().mul_(embedding(wanted.tokens, table))
            logits = logits.sum(2).masked_fill(~wanted.mask, 0)
            scores[order[part]] = logits.sum(1) - normalisers[which]
        return scores.view(tokens.shape)

    def _keys(self, tokens: Tensor, positions: Tensor, lengths: Tensor, sizes: Tensor) -> Tensor:
        """y_t, t, L_y and L_x, which is all that the network sees, as the digits of a number."""
        base, words = self.cfg.max_positions + 1, self.embedding.num_embeddings
        return ((sizes * base + lengths) * base + positions) * words + tokens

    def _queries(self, keys: Tensor) -> Tensor:
        """[4, Q] the arguments of `_keys`."""
        base, words = self.cfg.max_positions + 1, self.embedding.num_embeddings
        shape = keys // words
        return torch.stack([keys % words, shape % base, shape // base % base, shape // base**2])

    def _look_up(
        self, cache: StateCache, keys: Tensor, width: int, budget: int
    ) -> tuple[Tensor, Tensor]:
        """States [Q, width, D], and the sums [Q] of their log-normalisers, for distinct keys."""
        known, states, sums = cache.get(keys, width)
        missing = (~known).nonzero()[:, 0]
        if not len(missing):
            return states, sums
        queries, words = self._queries(keys[missing]), self.embedding.num_embeddings
        cost = self.network.working_bytes(longest(queries[2]), width) + 8 * width * words
        for part in chunks(len(missing), cost, budget, keys.device):
            fresh = self.states(*queries[:, part])
            logits, rows = self.network.logits(fresh), missing[part]
            # One entry of the log-softmax gives the normaliser, sooner than logsumexp does.
            each = logits[..., 0] - logits.log_softmax(-1, dtype=torch.float)[..., 0]
            sums[rows] = (each * length_mask(queries[3, part], fresh.size(1))).sum(1)
            states[rows, : fresh.size(1)] = fresh.to(states.dtype)
        cache.put(keys[missing], states[missing], queries[3], sums[missing])
        return states, sums
