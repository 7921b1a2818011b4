"""Small random graphs, and their texts' scores by the enumeration of all paths."""

from itertools import combinations, pairwise

import numpy as np

from fairseq_mmi_nat.search import NgramModel, estimate_arpa
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, lineage

SIZE, WIDTH = 8, 3
VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *"abcd"]


def random_graph(seed, size=SIZE, tokens=(4, 6, 7)):
    rng = np.random.default_rng(seed)
    links = np.triu(rng.exponential(size=(size, size)), 1)
    links[:-1] /= links[:-1].sum(1, keepdims=True)
    probs = rng.dirichlet([0.5] * (len(tokens) + 1), size)
    gains = rng.normal(size=len(tokens))
    arrays = (x.astype(np.float32) for x in (links, probs[:, 1:], probs[:, 0]))
    return GraphLattice(*arrays, np.array(tokens), gains)


def random_lm(folder):
    corpus = np.append(np.random.default_rng(0).choice([2, 4, 4, 5, 5, 6, 7], 150), 2)
    estimate_arpa(corpus, VOCABULARY, 3, folder / "lm.arpa")
    return NgramModel.load(folder / "lm.arpa", VOCABULARY)


def probability(lattice, choices, ended=True):
    links, emissions, ends = (x.astype(float) for x in lattice[:3])
    columns = [emissions[:, choice] for choice in choices] + [ends] * ended
    return sum(
        np.prod([links[u, v] * columns[t][v] for t, (u, v) in enumerate(pairwise((0, *p)))])
        for p in combinations(range(1, len(lattice.ends)), len(columns))
    )


def total(lattice, choices, search, lm, ended=True):
    trigrams = list(zip(choices, choices[1:], choices[2:], strict=False))
    if search.block and (
        any(a == b for a, b in pairwise(choices)) or len(set(trigrams)) < len(trigrams)
    ):
        return -np.inf
    gains = [
        min(lattice.gains[c], 0) if search.once and c in choices[:t] else lattice.gains[c]
        for t, c in enumerate(choices)
    ]
    fluency = lm.score(lattice.tokens[list(choices)])[: len(choices) + ended].sum() if lm else 0
    forward = np.log(probability(lattice, choices, ended))
    return (
        search.forward_weight * forward
        + search.lm_weight * fluency
        + search.gain_weight * sum(gains)
    )


def texts(tree):
    return [tuple(lineage(tree, node)) for node in range(len(tree))]
