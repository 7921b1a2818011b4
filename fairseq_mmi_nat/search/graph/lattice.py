"""The graph lattice that a DAG model gives for one source, and the texts that it spells.

A path starts at vertex 0, follows links to later vertices, and emits a token at each. A text's
probability is the sum over all paths that spell it. Axes: G vertices, C candidate tokens.

A search keeps its hypotheses in a prefix tree, an array of PREFIX records. Node 0 is the empty
text, and every other adds one token.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import BOS
from fairseq_mmi_nat.search.lm.automaton import Automaton, score_sentence

UNLIKELY_TAIL = 1e-3
PREFIX = np.dtype(
    [(name, "i4") for name in ("parent", "choice", "length", "state")]  # the state is the LM's
    # Unweighted log-probabilities of the last token, and of </s> after it.
    + [(name, "f4") for name in ("forward", "lm", "end", "end_lm")]
    + [("total", "f8")],  # the weighted score, with </s> once the hypothesis is finished
    align=True,
)


class GraphLattice(NamedTuple):
    """One source's graph: the links between its vertices, and the tokens that each emits.

    Probabilities, as contiguous doubles. Vertex 0 emits nothing.
    """

    links: np.ndarray  # [G, G] from a vertex to each later one
    emissions: np.ndarray  # [G, C]
    ends: np.ndarray  # [G] of </s>, which ends a path
    tokens: np.ndarray  # int64 [C], distinct; a "choice" is an index into these
    gains: np.ndarray  # [C] each token's PMI with the source, log p(x | y_t) - log p(x), in nats


def mixture(lattices: Sequence[GraphLattice]) -> GraphLattice:
    """Join graphs over the same tokens into one, which gives a text its mean probability."""
    if len(lattices) == 1:
        return lattices[0]
    starts = np.cumsum([0, *(len(lattice.ends) for lattice in lattices)])
    links = np.zeros((starts[-1], starts[-1]))
    for lattice, start, stop in zip(lattices, starts, starts[1:], strict=False):
        links[start + 1 : stop, start:stop] = lattice.links[1:]
        links[0, start:stop] = lattice.links[0] / len(lattices)
    return lattices[0]._replace(
        links=links,
        emissions=np.concatenate([lattice.emissions for lattice in lattices]),
        ends=np.concatenate([lattice.ends for lattice in lattices]),
    )


@compiled(nogil=True, fastmath={"reassoc", "contract"}, forceinline=True)
def spread(weights: np.ndarray, matrix: np.ndarray, first: int, out: np.ndarray) -> None:
    """Set out = weights @ matrix, where the weights before `first` are known to be 0."""
    out[:] = 0
    for row in range(first, len(weights)):
        weight = weights[row]
        for column in range(len(out)):
            out[column] += weight * matrix[row, column]


@compiled(nogil=True)
def length_probs(lattice: GraphLattice) -> np.ndarray:
    """[G - 1] the probability that the graph writes 0, 1, ... tokens, of any kind."""
    size = len(lattice.ends)
    probs = np.zeros(size - 1)
    place, reached = np.zeros(size), np.zeros(size)
    place[0] = 1
    for length in range(size - 1):
        spread(place, lattice.links, length, reached)
        for vertex in range(size):
            probs[length] += reached[vertex] * lattice.ends[vertex]
            place[vertex] = reached[vertex] * (1 - lattice.ends[vertex])
    return probs


def longest_likely(probs: np.ndarray, shortest: int) -> int:
    """The length past which lies only a negligible share of the texts from `shortest` up."""
    longer = np.cumsum(probs[:shortest:-1])[::-1]
    return shortest + int((longer > UNLIKELY_TAIL * probs[shortest:].sum()).sum())


@compiled(nogil=True)
def text_log_probs(lattice: GraphLattice, choices: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[N, T + 1] log p of each of the `choices` [N, T] after those before it, then of </s>."""
    links, emissions, ends = lattice[:3]
    log_probs = np.zeros((len(choices), choices.shape[1] + 1))
    place, reached = np.empty(len(ends)), np.empty(len(ends))
    for row, length in enumerate(lengths):
        place[:] = 0
        place[0] = prob = 1.0
        for step in range(length + 1):
            spread(place, links, step, reached)
            scale, prob = 1 / prob, 0.0
            for vertex in range(len(ends)):
                emitted = emissions[vertex, choices[row, step]] if step < length else ends[vertex]
                place[vertex] = reached[vertex] * scale * emitted
                prob += place[vertex]
            prob = max(prob, TINY)
            log_probs[row, step] = np.log(prob)
    return log_probs


@compiled(nogil=True)
def text_lm_scores(lm: Automaton, texts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[N, T + 1] the LM's log-probability of each token of the `texts` [N, T], then of </s>."""
    log_probs = np.zeros((len(texts), texts.shape[1] + 1))
    for row, length in enumerate(lengths):
        score_sentence(lm, texts[row, :length], log_probs[row])
    return log_probs


def empty_tree(capacity: int, lm: Automaton) -> np.ndarray:
    """Room for `capacity` hypotheses, with the empty text in place."""
    tree = np.zeros(capacity, PREFIX)
    tree["choice"][0] = -1
    tree["state"][0] = lm.arcs["target"][BOS]
    return tree


@compiled(nogil=True)
def lineage(tree: np.ndarray, node: int) -> np.ndarray:
    """PREFIX [T]: the records of a hypothesis, from its first token to its last."""
    steps = np.empty(tree[node].length, PREFIX)
    while node:
        steps[tree[node].length - 1] = tree[node]
        node = tree[node].parent
    return steps


@compiled(nogil=True)
def read_texts(
    tree: np.ndarray, tokens: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The tokens [N, T], lengths [N], and forward and LM scores [N, T + 1] of the `nodes`."""
    lengths = np.zeros(len(nodes), np.int64)
    longest = 0
    for row in range(len(nodes)):
        lengths[row] = tree[nodes[row]].length
        longest = max(longest, lengths[row])
    texts = np.zeros((len(nodes), longest), np.int64)
    forward, lm = np.zeros((len(nodes), longest + 1)), np.zeros((len(nodes), longest + 1))
    for row in range(len(nodes)):
        last = tree[nodes[row]]
        forward[row, last.length], lm[row, last.length] = last.end, last.end_lm
        for place, step in enumerate(lineage(tree, nodes[row])):
            texts[row, place] = tokens[step.choice]
            forward[row, place], lm[row, place] = step.forward, step.lm
    return texts, lengths, forward, lm


@compiled(nogil=True)
def paid_gains(
    texts: np.ndarray, lengths: np.ndarray, gains: np.ndarray, once: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What the tokens of `texts` [N, T] earn of their `gains` [P], and each text's sum [N].

    Gains stand end to end, without padding. With `once`, a repeated token earns no positive gain.
    """
    paid, sums = np.zeros(len(gains)), np.zeros(len(lengths))
    index = 0
    for row in range(len(lengths)):
        for place in range(lengths[row]):
            paid[index] = gains[index]
            for earlier in range(place if once else 0):
                if texts[row, earlier] == texts[row, place] and paid[index] > 0:
                    paid[index] = 0
            sums[row] += paid[index]
            index += 1
    return paid, sums
