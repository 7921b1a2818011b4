"""A third backward model: p(x | y_t) is a bag of words, drawn from a softmax given y_t."""

from fairseq.data import Dictionary
from torch import Tensor, nn

from fairseq_mmi_nat.models.backward import BackwardModel, register_backward_model
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.loss import LossTerm, log_normaliser
from fairseq_mmi_nat.tensors import Sentences, Slots, chunks


@register_backward_model("bag")
class BagOfWords(BackwardModel):
    def __init__(self, cfg: NatConfig, embedding: nn.Embedding, dictionary: Dictionary) -> None:
        super().__init__(cfg, embedding, dictionary)
        self.query = nn.Sequential(
            nn.LayerNorm(cfg.embed_dim), nn.Linear(cfg.embed_dim, cfg.embed_dim)
        )
        self.words = nn.Linear(cfg.embed_dim, len(dictionary))

    def log_probs(self, source: Sentences, tokens: Tensor) -> Tensor:
        """[B, K] log p(x | token), for K tokens per source."""
        distinct, places = tokens.unique(return_inverse=True)
        queries = self.query(self.embedding(distinct))
        normalisers = log_normaliser(queries, self.words.weight, self.words.bias)[places]
        logits = queries[places] @ self.words.weight[source.tokens].mT
        log_probs = logits + self.words.bias[source.tokens][:, None] - normalisers[..., None]
        return (log_probs * source.mask[:, None]).sum(-1)

    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        log_probs = self.log_probs(source, target.tokens) * target.mask
        loss = -(log_probs.sum(1) / target.lengths).sum()  # Eq. 6: the mean over positions
        return LossTerm(loss, loss.detach(), source.lengths.sum())

    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        scores = tokens.new_empty(tokens.shape, dtype=self.words.weight.dtype)
        for part in chunks(len(slots), 8 * tokens.size(1) * self.words.out_features, budget):
            scores[part] = self.log_probs(source.select(slots.sentence[part]), tokens[part])
        return scores
