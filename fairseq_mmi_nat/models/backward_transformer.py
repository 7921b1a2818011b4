"""The backward model of section 4.3: the whole source from one token among placeholders."""

from collections import defaultdict
from itertools import islice

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn
from torch.nn.functional import embedding

from fairseq_mmi_nat.models.backward import BackwardModel, register_backward_model
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.loss import LossTerm, token_loss
from fairseq_mmi_nat.models.nat import NatTransformer, vocabulary_attention_layers
from fairseq_mmi_nat.tensors import PAD, PLACEHOLDER, Sentences, Slots, chunks, length_mask

Query = tuple[int, int, int, int]  # y_t, t, L_y, L_x: all that the network sees


def among_placeholders(tokens: Tensor, positions: Tensor, lengths: Tensor) -> Sentences:
    """One sentence per token, real at its position only."""
    rows = torch.where(length_mask(lengths, int(lengths.max())), PLACEHOLDER, PAD)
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

    def states(self, tokens: Tensor, positions: Tensor, lengths: Tensor, sizes: Tensor) -> Tensor:
        """[Q, S, D] that predict sources of length `sizes`, for Q single target tokens."""
        encoded = self.network.encode(among_placeholders(tokens, positions, lengths))
        return self.network.decode(encoded, sizes)

    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        pairs, positions = self._training_positions(target)
        tokens, wanted = target.tokens[pairs, positions], source.select(pairs)
        states = self.states(tokens, positions, target.lengths[pairs], wanted.lengths)
        mask = wanted.mask
        weights = (1 / pairs.bincount())[pairs, None].expand_as(mask)[mask]  # Eq. 6's mean over t
        table = self.embedding.weight
        return token_loss(states[mask], table, wanted.tokens[mask], smoothing, weights)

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

        Slots are grouped by (L_y, L_x), which leaves no padding. Half the budget is the cache's.
        """
        scores = torch.empty(tokens.shape, device=tokens.device)
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        shapes = zip(slots.length.tolist(), source.lengths[slots.sentence].tolist(), strict=True)
        for row, shape in enumerate(shapes):
            groups[shape].append(row)
        for (length, size), rows in groups.items():
            group, width = slots.select(torch.tensor(rows)), tokens.size(1)
            flat = tokens[rows].flatten()
            positions = group.position.repeat_interleave(width)
            sentences = group.sentence.repeat_interleave(width)
            order = (flat * length + positions).argsort()  # equal queries side by side
            values = torch.empty(len(flat), device=flat.device)
            cost = self.network.working_bytes(length, size) + 8 * size * len(self.embedding.weight)
            for part in chunks(len(flat), cost, budget // 2, tokens.device):
                chosen = order[part]
                pairs = zip(flat[chosen].tolist(), positions[chosen].tolist(), strict=True)
                states, normalisers = self._look_up([(y, t, length, size) for y, t in pairs])
                wanted = embedding(source.tokens[sentences[chosen], :size], self.embedding.weight)
                values[chosen] = (states.float() * wanted).sum((1, 2)) - normalisers
                self._evict(budget // 2)
            scores[rows] = values.view(-1, width)
        return scores

    def _look_up(self, queries: list[Query]) -> tuple[Tensor, Tensor]:
        """States [Q, L_x, D], and the sums [Q] of their log-normalisers."""
        known = self.cache.setdefault("queries", {})
        table = self.embedding.weight
        if missing := [query for query in dict.fromkeys(queries) if query not in known]:
            states = self.states(*torch.tensor(missing, device=table.device).T)
            logits = self.network.logits(states)
            # One entry of the log-softmax gives the normaliser, sooner than logsumexp does.
            sums = (logits[..., 0] - logits.log_softmax(-1, dtype=torch.float)[..., 0]).sum(1)
            # Cloned, or one entry would keep its whole chunk alive.
            known.update(
                (query, (state.clone(), total))
                for query, state, total in zip(missing, states, sums.tolist(), strict=True)
            )
            self.cache["bytes"] = self.cache.get("bytes", 0) + states.nbytes
        for query in queries:
            known[query] = known.pop(query)  # the most recently used stand last
        found, totals = zip(*(known[query] for query in queries), strict=True)
        return torch.stack(found), torch.tensor(totals, device=table.device)

    def _evict(self, limit: int) -> None:
        known = self.cache["queries"]
        while self.cache["bytes"] > limit:
            for query in list(islice(known, 1 + len(known) // 8)):
                self.cache["bytes"] -= known.pop(query)[0].nbytes
