"""From a graph lattice to ranked candidates, without torch. A text of L tokens scores

    [(1 - λ) (forward + w lm) + λ gain] / (L + 1)^lenpen + (1 - λ) (reward L + v log p(L | x))

where forward and lm include </s>, gain is summed over the tokens, and v is `length_weight`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NatScores, NotFiniteError
from fairseq_mmi_nat.decoding.course import PLAIN, Course
from fairseq_mmi_nat.decoding.lengths import shortest_within
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.paths import lm_weight
from fairseq_mmi_nat.search import NgramModel, graph
from fairseq_mmi_nat.search.graph import GraphLattice, GraphSearch


class Hypotheses(NamedTuple):
    """What a search found, before lengths are compared."""

    tree: np.ndarray  # PREFIX [H]
    tokens: np.ndarray  # [C] what its choices stand for
    length_log_probs: np.ndarray
    with_lm: bool
    course: Course = PLAIN


class Texts(NamedTuple):
    """N finished texts of one source, with P tokens in all. Rows are padded with zeros."""

    tokens: np.ndarray  # [N, T]
    lengths: np.ndarray  # [N]
    forward: np.ndarray  # [N, T + 1] with </s> after the last token
    lm: np.ndarray | None  # the same
    length_log_probs: np.ndarray  # [N]
    totals: np.ndarray  # [N] as the search had them

    def placed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[P] each token, its position and its text's length: all that Eq. 7 needs to know."""
        rows, positions = (np.arange(self.tokens.shape[1]) < self.lengths[:, None]).nonzero()
        return self.tokens[rows, positions], positions.copy(), self.lengths[rows]


def kept_candidates(options: DecodingOptions) -> int:
    """How many texts are scored exactly, and reranked where there is an AR model."""
    return max(options.global_candidates or options.search_beam, options.nbest)


def comparable(total: Any, length: Any, length_log_prob: Any, options: DecodingOptions) -> Any:
    prior = options.length_reward * length + options.length_weight * length_log_prob
    return total / (length + 1.0) ** options.lenpen + (1 - options.eq7_lambda) * prior


def as_lattice(
    log_links: np.ndarray, log_probs: np.ndarray, tokens: np.ndarray, gains: np.ndarray
) -> GraphLattice:
    """From a network's scores. `log_probs` [G, C + 1] are those of `tokens`, then of </s>."""
    links, probs = np.exp(log_links, dtype=float), np.exp(log_probs, dtype=float)
    if np.isnan(links.sum() + probs.sum()):
        raise NotFiniteError
    return GraphLattice(links, probs[:, :-1].copy(), probs[:, -1].copy(), tokens, gains)


def gain_weight(options: DecodingOptions) -> float:
    """What a gain counts beside the forward model's 1, when a vertex's best tokens are chosen."""
    return options.eq7_lambda / max(1 - options.eq7_lambda, 1e-6)


def graph_search(options: DecodingOptions, lm: NgramModel | None, count: int) -> GraphSearch:
    return GraphSearch(
        beam=max(options.search_beam, count),
        forward_weight=1 - options.eq7_lambda,
        lm_weight=lm_weight(options, lm),
        gain_weight=options.eq7_lambda,
        once=options.pays_once,
        block=options.blocks_repeats,
    )


def search_graph(
    lattice: GraphLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    limit: int,
    course: Course = PLAIN,
) -> Hypotheses:
    """`limit` is the most tokens that a text may have."""
    probs = graph.length_probs(lattice)
    limit = min(limit, int(np.flatnonzero(probs >= graph.TINY).max(initial=1)))
    shortest = shortest_within(options, limit)
    longest = min(limit, graph.longest_likely(probs, max(shortest, course.control.least)))
    search = graph_search(options, lm, options.nbest)
    tree = course.run(search, lattice, lm, (shortest, longest), options.nbest)
    return Hypotheses(tree, lattice.tokens, np.log(probs.clip(graph.TINY)), lm is not None, course)


def finalists(
    found: Hypotheses, options: DecodingOptions, spell: Callable[[Sequence[int]], str]
) -> Texts:
    """Best first. Of token sequences that spell one text, only the best is kept."""
    tree, wanted = found.tree, kept_candidates(options)
    priors = found.length_log_probs[tree["length"]]
    scores = comparable(tree["total"], tree["length"], priors, options)
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    kept: dict[str, int] = {}
    for start in range(0, len(order), wanted):  # the first few are nearly always enough
        nodes = order[start : start + wanted]
        tokens, lengths, *_ = graph.read_texts(tree, found.tokens, nodes)
        for node, row, length in zip(*(x.tolist() for x in (nodes, tokens, lengths)), strict=True):
            kept.setdefault(spell(row[:length]), node)
        if len(kept) >= wanted:
            break
    nodes = np.array([*kept.values()][:wanted], np.int64)
    tokens, lengths, forward, lm = graph.read_texts(tree, found.tokens, nodes)
    totals = tree["total"][nodes] + (1 - options.eq7_lambda) * found.course.penalty(tokens)
    return Texts(tokens, lengths, forward, lm if found.with_lm else None, priors[nodes], totals)


def given_texts(
    lattice: GraphLattice, tokens: Sequence[int], options: DecodingOptions, lm: NgramModel | None
) -> Texts:
    """One text from elsewhere, still without its backward term. The lattice's tokens ascend."""
    log_probs = graph.text_log_probs(lattice, np.searchsorted(lattice.tokens, tokens).tolist())
    length = max(graph.length_probs(lattice)[len(tokens) :][:1].sum(), graph.TINY)
    return _one_text(tokens, log_probs, lm and lm.score(tokens), np.log(length), options)


def _one_text(
    tokens: Sequence[int], forward: np.ndarray, lm: Any, length: float, options: DecodingOptions
) -> Texts:
    lm = None if lm is None else lm[None]
    ids, lengths = np.array([tokens], np.int64), np.array([len(tokens)])
    texts = Texts(ids, lengths, forward[None], lm, np.array([length]), np.zeros(1))
    return texts._replace(totals=_forward_terms(texts, options))


def _forward_terms(texts: Texts, options: DecodingOptions) -> np.ndarray:
    fluency = 0.0 if texts.lm is None else options.ngram_weight * texts.lm.sum(1)
    return (1 - options.eq7_lambda) * (texts.forward.sum(1) + fluency)


def ranked(
    texts: Texts,
    options: DecodingOptions,
    backward: np.ndarray | None = None,
    gain: np.ndarray | None = None,
    count: int | None = None,
) -> list[Candidate]:
    """The `count` best. `backward` and `gain` [P] are Eq. 7's exact terms for `texts.placed()`."""
    totals, ends = texts.totals, texts.lengths.cumsum().tolist()
    if gain is not None:
        gain, sums = graph.paid_gains(texts.tokens, texts.lengths, gain, options.pays_once)
        totals = _forward_terms(texts, options) + options.eq7_lambda * sums
        if math.isnan(sums.sum()):
            raise NotFiniteError
    scores = comparable(totals, texts.lengths, texts.length_log_probs, options)
    candidates = []
    for row in np.argsort(-scores, kind="stable")[:count].tolist():
        length = int(texts.lengths[row])
        own = slice(ends[row] - length, ends[row])
        parts = NatScores(
            float(texts.length_log_probs[row]),
            texts.forward[row, :length],
            None if backward is None else backward[own],
            None if gain is None else gain[own],
            None if texts.lm is None else texts.lm[row, : length + 1],
            float(totals[row]),
            float(texts.forward[row, length]),
        )
        tokens = tuple(texts.tokens[row, :length].tolist())
        candidates.append(Candidate(tokens, float(scores[row]), parts))
    return candidates
