"""The graph model p(y|x) (Huang et al. 2022): vertices that emit tokens, and links between them."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from fairseq_mmi_nat.common.symbols import EOS, PAD, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.models.datasets import PairLengths, flat_tokens
from fairseq_mmi_nat.models.layers import dense
from fairseq_mmi_nat.models.loss import LossTerm, log_normaliser
from fairseq_mmi_nat.models.nat import Encoded, NatTransformer
from fairseq_mmi_nat.models.path_sum import path_sum, posteriors
from fairseq_mmi_nat.models.reader import PretrainedReader
from fairseq_mmi_nat.tensors import Sentences, length_mask, pick, put_back

logger = logging.getLogger(__name__)

LONGEST_JUMP = 32  # longer links share one bias
INITIAL_JUMP_DECAY = 1.5  # a link starts as likely as its length to minus this power
SCAN_TOKENS = 2**24
ENLARGE = "raise --extra-vertices or --vertices-per-token"


class Vertices(NamedTuple):
    states: Tensor  # [B, G, D]
    links: Tensor  # [B, G, G] log p(to | from) in single precision; -inf unless to is later
    sizes: Tensor  # [B]


class DagForward(NatTransformer):
    cfg: DagConfig
    in_targets: Tensor

    def __init__(self, cfg: DagConfig, embedding: nn.Embedding) -> None:
        super().__init__(cfg, embedding, decoder_positions=cfg.graph_size(cfg.max_positions))
        self.link_ends = dense(2 * cfg.embed_dim, 2 * cfg.embed_dim, 0.5)
        jumps = torch.arange(LONGEST_JUMP + 1.0).clamp_min(1)
        self.jump_bias = nn.Parameter(-INITIAL_JUMP_DECAY * jumps.log())
        # The softmax is most of a step, so it spans only the tokens that training targets hold.
        self.register_buffer("in_targets", torch.ones(len(embedding.weight), dtype=torch.long))
        self.reader: PretrainedReader | None = None
        self._in_data: Tensor | None = None
        self._ids: Tensor | None = None  # kept, since the host waits for a GPU to find them
        self._output: tuple[Tensor, Tensor] | None = None

    def read_training_pairs(self, shards: list[tuple[Any, Any]]) -> None:
        """Find the output tokens, and count the pairs that do not fit their graphs."""
        seen = np.zeros(len(self.in_targets), bool)
        seen[[EOS, UNK]] = True
        for _, targets in shards:
            tokens = flat_tokens(targets)
            for start in range(0, len(tokens), SCAN_TOKENS):
                seen[tokens[start : start + SCAN_TOKENS]] = True
        self._in_data = torch.from_numpy(seen).long()
        self.in_targets.copy_(self._in_data)
        self._ids = None
        fits = self.cfg.fits(*PairLengths.of(shards, self.cfg.max_positions))
        if not fits.any():
            raise UserError(f"every training target is too long for its graph: {ENLARGE}")
        if too_long := (~fits).sum():
            logger.warning(
                f"{too_long} of {len(fits)} training targets are too long for their graphs, and "
                f"teach only the backward models: to keep them, {ENLARGE}"
            )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        name = f"{prefix}decoder_positions"
        if self._in_data is not None and name in state:  # fine-tuning may resize the graph
            own = self.decoder_positions.detach()
            state[name] = torch.cat([state[name][: len(own)].to(own), own[len(state[name]) :]])
        super()._load_from_state_dict(state, prefix, *args)
        self._ids = None
        if self._in_data is not None:  # training goes on, perhaps with other data
            self.in_targets |= self._in_data.to(self.in_targets.device)

    def use_reader(self, reader: PretrainedReader) -> None:
        self.reader = reader
        self.encoder_positions.requires_grad_(False)  # the pretrained encoder has its own

    def encode(self, source: Sentences) -> Encoded:
        return self.encode_states(*self.reader(source)) if self.reader else super().encode(source)

    def decoder_input(self, encoded: Encoded, lengths: Tensor, width: int) -> Tensor:
        if self.cfg.vertices_per_token:
            return super().decoder_input(encoded, lengths, width)
        return encoded.states.new_zeros(lengths.size(0), width, self.cfg.embed_dim)

    def vertices(self, encoded: Encoded, revealed: Tensor | None = None) -> Vertices:
        sizes = self.cfg.graph_size(encoded.lengths)
        width = self.cfg.graph_size(encoded.states.size(1))
        states = self.decode(encoded, sizes, revealed, width=width)
        places = self.decoder_positions[: states.size(1)].expand_as(states)
        queries, keys = self.link_ends(torch.cat([states, places], -1)).float().chunk(2, -1)
        order = torch.arange(states.size(1), device=states.device)
        jumps = order - order[:, None]
        barred = (jumps <= 0) | (order >= sizes[:, None, None])
        with torch.autocast(states.device.type, enabled=False):
            logits = queries @ keys.transpose(-1, -2) * queries.size(-1) ** -0.5
            logits = logits + self.jump_bias.float()[jumps.clamp(0, LONGEST_JUMP)]
            # Finite at first: the last vertex has no link, and its row must not become NaN.
            links = logits.masked_fill(barred, -1e30).log_softmax(-1)
        return Vertices(states, links.masked_fill(barred, -math.inf), sizes)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The ids [W] of the tokens that a vertex can emit, and their embeddings [W, D]."""
        if self._output is not None:
            return self._output
        if self._ids is None:
            self._ids = self.in_targets.nonzero()[:, 0]
        return self._ids, embedding(self._ids, self.embedding.weight)

    def log_probs(self, states: Tensor) -> Tensor:
        """[..., W] log-probabilities of the output layer's tokens."""
        return linear(states, self.output_layer()[1]).log_softmax(-1, dtype=torch.float)

    def known(self, tokens: Tensor) -> Tensor:
        """Replace by <unk> each token that no training target held."""
        return tokens.masked_fill(self.in_targets[tokens] == 0, UNK)

    def emissions(self, graph: Vertices, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities [B, T, G] of `tokens`, and the mean [B, G] of all tokens'."""
        states, table = graph.states, self.output_layer()[1]
        emits = length_mask(graph.sizes, states.size(1))
        emits[:, 0] = False
        normalisers = put_back(log_normaliser(pick(states, emits), table), emits)
        with torch.autocast(states.device.type, enabled=False):
            states = states.float()
            logits = self.embedding(self.known(tokens)).float() @ states.mT
            mean = states @ table.float().mean(0)
        gold = (logits - normalisers[:, None]).masked_fill(~emits[:, None], -math.inf)
        return gold, mean - normalisers

    def losses(
        self, source: Sentences, target: Sentences, smoothing: float, updates: int
    ) -> dict[str, LossTerm]:
        encoded, ended = self.encode(source), target.with_eos()
        revealed = pinned = None
        # Every other update, so that the model also trains as it decodes, and at less cost.
        if self.training and self.cfg.glancing and updates % 2:
            revealed, pinned = self._glance(encoded, ended, self.cfg.glancing_rate(updates))
        graph = self.vertices(encoded, revealed)
        emissions, mean = self.emissions(graph, ended.tokens)
        if pinned is not None:
            emissions = emissions.masked_fill(pinned.any(2, keepdim=True) & ~pinned, -math.inf)
        log_sums, emitted = path_sum(emissions, graph.links, ended.lengths)
        fits = ended.lengths < graph.sizes
        nll = -log_sums.masked_fill(~fits, 0).sum()
        loss = (1 - smoothing) * nll - smoothing * (emitted.sum(1) * mean).sum()
        return {
            "forward_loss": LossTerm(loss, nll.detach(), (ended.lengths * fits).sum()),
            "too_long": LossTerm(None, (~fits).sum(), len(source)),
        }

    @torch.no_grad()
    def _glance(self, encoded: Encoded, ended: Sentences, rate: float) -> tuple[Tensor, Tensor]:
        """Tokens [B, G] to show at their likeliest vertices, and which [B, T, G] they are.

        As in Qian et al. 2021, the more a first pass gets wrong, the more is shown.
        """
        device = ended.tokens.device
        # Its own autocast scope: weights cast without gradients must not be cached.
        autocast = torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=autocast, cache_enabled=False):
            graph = self.vertices(encoded)
            emissions, _ = self.emissions(graph, ended.tokens)
        share, vertex = posteriors(emissions, graph.links, ended.lengths).emitted.max(2)
        wrong = (emissions.gather(2, vertex[..., None])[..., 0] < math.log(0.5)) & ended.mask
        rates = rate * wrong.sum(1, keepdim=True) / ended.lengths[:, None]
        shown = (torch.rand(vertex.shape, device=device) < rates) & (share > 0)
        # Likeliest vertices need not lie on one path. Leave room for the tokens between them.
        slack = vertex - torch.arange(vertex.size(1), device=device)
        shown &= slack >= slack.masked_fill(~shown, 0).cummax(1).values
        pinned = torch.zeros_like(emissions, dtype=torch.bool)
        pinned.scatter_(2, vertex[..., None], shown[..., None])
        revealed = (pinned * ended.tokens[..., None]).sum(1).masked_fill(~pinned.any(1), PAD)
        return revealed, pinned

    def make_generation_fast_(self, **_: Any) -> None:
        """fairseq calls this when training is over, so the output layer can be kept."""
        self._output = None
        with torch.no_grad():
            self._output = self.output_layer()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        self._ids = None
        if self._output is not None:
            self.make_generation_fast_()
        return self
