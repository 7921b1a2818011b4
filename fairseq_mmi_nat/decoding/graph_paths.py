"""From a graph lattice to ranked candidates, without torch. A text of L tokens scores

    [(1 - λ) (forward + w lm) + λ gain] / (L + 1)^lenpen + (1 - λ) (reward L + v log p(L | x))

where forward and lm include </s>, gain is summed over the tokens, and v is `length_weight`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NatScores
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.paths import lm_weight
from fairseq_mmi_nat.search import NgramModel, graph
from fairseq_mmi_nat.search.graph import GraphLattice, GraphSearch

logger = logging.getLogger(__name__)


class Hypotheses(NamedTuple):
    """What a search found, before lengths are compared."""

    tree: np.ndarray  # PREFIX [H]
    tokens: np.ndarray  # [C] what its choices stand for
    length_log_probs: np.ndarray
    with_lm: bool


def kept_candidates(options: DecodingOptions) -> int:
    """How many texts are scored exactly, and reranked where there is an AR model."""
    return max(options.global_candidates or options.search_beam, options.nbest)


def comparable(total: Any, length: Any, length_log_prob: Any, options: DecodingOptions) -> Any:
    prior = options.length_reward * length + options.length_weight * length_log_prob
    return total / (length + 1.0) ** options.lenpen + (1 - options.eq7_lambda) * prior


def search_graph(
    lattice: GraphLattice, options: DecodingOptions, lm: NgramModel | None, limit: int
) -> Hypotheses:
    """`limit` is the most tokens that a text may have."""
    probs = graph.length_probs(lattice)
    limit = min(limit, int(np.flatnonzero(probs >= graph.TINY).max(initial=1)))
    if options.min_len > limit:
        logger.warning(
            f"--min-len {options.min_len} is cut to {limit}, the most that a line allows"
        )
    shortest = max(1, min(options.min_len, limit))
    longest = min(limit, graph.longest_likely(probs, shortest))
    search = GraphSearch(
        beam=max(options.search_beam, options.nbest),
        forward_weight=1 - options.eq7_lambda,
        lm_weight=lm_weight(options, lm),
        gain_weight=options.eq7_lambda,
        once=options.pays_once,
        block=options.repeats in ("block", "both"),
    )
    tree = search.run(lattice, lm, shortest, longest)
    if not np.isfinite(tree["total"]).any():  # too few tokens to get this far without a repeat
        tree = replace(search, block=False).run(lattice, lm, shortest, longest)
    return Hypotheses(tree, lattice.tokens, np.log(probs.clip(graph.TINY)), lm is not None)


def best_texts(
    found: Hypotheses, options: DecodingOptions, spell: Callable[[Sequence[int]], str]
) -> list[Candidate]:
    """Best first. Of token sequences that spell one text, only the best is kept."""
    tree, wanted = found.tree, kept_candidates(options)
    priors = found.length_log_probs[tree["length"]]
    scores = comparable(tree["total"], tree["length"], priors, options)
    kept: dict[str, Candidate] = {}
    for node in np.argsort(-scores, kind="stable"):
        if len(kept) == wanted or scores[node] == -np.inf:
            break
        steps, last = graph.lineage(tree, node), tree[node]
        tokens = tuple(found.tokens[steps["choice"]].tolist())
        parts = NatScores(
            float(priors[node]),
            steps["forward"],
            None,
            None,
            np.append(steps["lm"], last["end_lm"]) if found.with_lm else None,
            float(last["total"]),
            float(last["end"]),
        )
        kept.setdefault(spell(tokens), Candidate(tokens, float(scores[node]), parts))
    return list(kept.values())


def given_text(
    lattice: GraphLattice, tokens: Sequence[int], options: DecodingOptions, lm: NgramModel | None
) -> Candidate:
    """A text from elsewhere, still without its backward term. The lattice's tokens ascend."""
    log_probs = graph.text_log_probs(lattice, np.searchsorted(lattice.tokens, tokens).tolist())
    length = max(graph.length_probs(lattice)[len(tokens) :][:1].sum(), graph.TINY)
    fluency = None if lm is None else lm.score(tokens)
    parts = NatScores(np.log(length), log_probs[:-1], None, None, fluency, 0.0, log_probs[-1])
    return rescored(Candidate(tuple(tokens), nat=parts), options)


def rescored(
    candidate: Candidate,
    options: DecodingOptions,
    backward: np.ndarray | None = None,
    gain: np.ndarray | None = None,
) -> Candidate:
    """With Eq. 7's exact terms [T], for which the position and the length had to be known."""
    nat, tokens, weight = candidate.nat, candidate.tokens, options.eq7_lambda
    assert nat is not None and nat.end is not None
    fluency = 0.0 if nat.lm is None else options.ngram_weight * float(nat.lm.sum())
    total = (1 - weight) * (float(nat.forward.sum()) + nat.end + fluency)
    if gain is not None:
        if options.pays_once and len(set(tokens)) < len(tokens):
            again = [tokens.index(token) < place for place, token in enumerate(tokens)]
            gain = np.where(again, np.minimum(gain, 0), gain)
        total += weight * float(gain.sum())
    parts = NatScores(nat.length, nat.forward, backward, gain, nat.lm, total, nat.end)
    return Candidate(tokens, float(comparable(total, len(tokens), nat.length, options)), parts)
