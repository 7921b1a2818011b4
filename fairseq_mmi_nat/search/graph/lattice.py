"""The graph lattice that a DAG model gives for one source, and the texts that it spells.

A path starts at vertex 0, follows links to later vertices, and emits a token at each. A text's
probability is the sum over all paths that spell it. Axes: G vertices, C candidate tokens.

A search keeps its hypotheses in a prefix tree, an array of PREFIX records. Node 0 is the empty
text, and every other adds one token.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import BOS
from fairseq_mmi_nat.search.lm.automaton import Automaton, score_sentence

LEAST_LOG_PROB = -80.0  # nearly the least that single precision holds
LEAST_PROB = math.exp(LEAST_LOG_PROB)
VERTEX_MARGIN = 4.0  # nats beyond a threshold, since a vertex's share bears on every later token
PREFIX = np.dtype(
    [(name, "i4") for name in ("parent", "choice", "length", "state")]  # the state is the LM's
    # Unweighted log-probabilities of the last token, and of </s> after it.
    + [(name, "f4") for name in ("forward", "lm", "end", "end_lm")]
    + [("total", "f8")]  # the weighted score, with </s> once the hypothesis is finished
    + [("is_paid", "?")],  # whether an earlier token has had the last one's gain
    align=True,
)


class GraphLattice(NamedTuple):
    """One source's graph: the links between its vertices, and the tokens that each emits.

    Probabilities are contiguous and in single precision, but their sums over paths are doubles:
    a long prefix may leave only very unlikely paths open. Vertex 0 emits nothing.
    """

    links: np.ndarray  # [G, G] from a vertex to each later one
    emissions: np.ndarray  # [G, C]
    ends: np.ndarray  # [G] of </s>, which ends a path
    tokens: np.ndarray  # int64 [C], distinct; a "choice" is an index into these
    gains: np.ndarray  # [C] each token's PMI with the source, log p(x | y_t) - log p(x), in nats


def from_log_probs(
    log_links: np.ndarray,
    log_probs: np.ndarray,
    columns: np.ndarray,
    tokens: np.ndarray,
    gains: np.ndarray,
) -> GraphLattice | None:
    """The `columns` [C + 1] of `log_probs` [G, W] are the tokens', and then that of </s>.

    Return None if any score is NaN.
    """
    size = len(log_links)
    shapes = ((size, size), (size, len(tokens)), size)
    links, emissions, ends = (np.empty(shape, np.float32) for shape in shapes)
    lattice = GraphLattice(links, emissions, ends, tokens, gains)
    return lattice if exponentiate(log_links, log_probs, columns, lattice) else None


@inlined()
def _prob(log_prob: np.float32) -> np.float32:
    """Only what is impossible becomes 0, so that a required word can always be written."""
    if log_prob < LEAST_LOG_PROB:
        return np.float32(LEAST_PROB if log_prob > -np.inf else 0)
    return np.float32(math.exp(log_prob))


@compiled(allocates=False, nogil=True)
def exponentiate(
    log_links: np.ndarray, log_probs: np.ndarray, columns: np.ndarray, out: GraphLattice
) -> bool:
    """Fill in the probabilities of `from_log_probs`, and return whether all are numbers."""
    links, emissions, ends, _, _ = out
    total = 0.0
    for vertex in range(len(links)):
        for later in range(len(links)):
            links[vertex, later] = _prob(log_links[vertex, later])
            total += links[vertex, later]
        for choice in range(len(columns) - 1):
            emissions[vertex, choice] = _prob(log_probs[vertex, columns[choice]])
            total += emissions[vertex, choice]
        ends[vertex] = _prob(log_probs[vertex, columns[-1]])
        total += ends[vertex]
    return not math.isnan(total)


def token_margins(log_links: np.ndarray, log_ends: np.ndarray, threshold: float) -> np.ndarray:
    """[G] the nats by which a candidate token may trail the likeliest of its vertex.

    That is the threshold at a vertex which every path visits, and less at the others.
    """
    margins = np.full(len(log_ends), np.inf)
    if threshold < math.inf:
        fill_margins(log_links, log_ends, threshold, margins)
    margins[0] = -np.inf
    return margins


@compiled(allocates=False)
def fill_margins(
    log_links: np.ndarray, log_ends: np.ndarray, threshold: float, out: np.ndarray
) -> None:
    """`token_margins`. Until its turn, a vertex's place holds the probability of a visit."""
    for vertex in range(len(out)):
        out[vertex] = vertex == 0
    for vertex in range(len(out)):
        visits = out[vertex]
        out[vertex] = threshold + math.log(visits) if vertex else -np.inf
        onward = visits * (1 - math.exp(log_ends[vertex])) if vertex else 1.0
        for later in range(vertex + 1, len(out)):
            if log_links[vertex, later] > -threshold - VERTEX_MARGIN:
                out[later] += onward * math.exp(log_links[vertex, later])


def mixture(lattices: Sequence[GraphLattice]) -> GraphLattice:
    """Join graphs over the same tokens into one, which gives a text its mean probability."""
    if len(lattices) == 1:
        return lattices[0]
    starts = np.cumsum([0, *(len(lattice.ends) for lattice in lattices)])
    links = np.zeros((starts[-1], starts[-1]), np.float32)
    for lattice, start, stop in zip(lattices, starts, starts[1:], strict=False):
        links[start + 1 : stop, start:stop] = lattice.links[1:]
        links[0, start:stop] = lattice.links[0] / len(lattices)
    return lattices[0]._replace(
        links=links,
        emissions=np.concatenate([lattice.emissions for lattice in lattices]),
        ends=np.concatenate([lattice.ends for lattice in lattices]),
    )


def vertex_floor(threshold: float) -> float:
    """The probability at which a search with this threshold stops following a vertex."""
    return math.exp(-threshold - VERTEX_MARGIN)


@inlined(fastmath={"reassoc", "contract"})
def spread(weights: np.ndarray, matrix: np.ndarray, floor: float, out: np.ndarray) -> None:
    """Set out = weights @ matrix, without the weights that do not exceed `floor`."""
    for column in range(len(out)):
        out[column] = 0
    for row in range(len(weights)):
        weight = weights[row]
        if weight > floor:
            for column in range(len(out)):
                out[column] += weight * matrix[row, column]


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
            spread(place, links, 0.0, reached)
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
    tree[0] = (0, -1, 0, lm.arcs[BOS]["target"], 0, 0, 0, 0, 0, False)
    return tree


def has_text(tree: np.ndarray) -> bool:
    """Whether any hypothesis could end. The longest mostly can, so it looks at those first."""
    return any(map(math.isfinite, tree["total"][::-1]))


def read_texts(
    tree: np.ndarray, tokens: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The tokens [N, T], lengths [N], and forward and LM scores [N, T + 1] of the `nodes`."""
    lengths = tree["length"][nodes].astype(np.int64)
    texts = np.zeros((len(nodes), max(lengths.tolist(), default=0)), np.int64)
    forward, lm = np.zeros((2, len(nodes), texts.shape[1] + 1))
    _trace_back(tree, tokens, nodes, texts, forward, lm)
    return texts, lengths, forward, lm


@compiled(allocates=False)
def _trace_back(
    tree: np.ndarray,
    tokens: np.ndarray,
    nodes: np.ndarray,
    texts: np.ndarray,
    forward: np.ndarray,
    lm: np.ndarray,
) -> None:
    for row in range(len(nodes)):
        step = tree[nodes[row]]
        forward[row, step.length], lm[row, step.length] = step.end, step.end_lm
        for place in range(step.length - 1, -1, -1):
            texts[row, place] = tokens[step.choice]
            forward[row, place], lm[row, place] = step.forward, step.lm
            step = tree[step.parent]


def lineage(tree: np.ndarray, node: int) -> list[int]:
    """The choices of a hypothesis, from its first token to its last."""
    parents, choices, found = tree["parent"], tree["choice"], []
    while node:
        found.append(choices.item(node))
        node = parents.item(node)
    return found[::-1]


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
