"""The prefix tree in which a graph search keeps its hypotheses, and reading texts from it.

A tree is an array of PREFIX records. Node 0 is the empty text, and every other adds one token.
"""

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import BOS
from fairseq_mmi_nat.search.lm.automaton import Automaton

PREFIX = np.dtype(
    [(name, "i4") for name in ("parent", "choice", "length", "state")]  # the state is the LM's
    # Unweighted log-probabilities of the last token, and of </s> after it.
    + [(name, "f4") for name in ("forward", "lm", "end", "end_lm")]
    + [("total", "f8")],  # the weighted score, with </s> once the hypothesis is finished
    align=True,
)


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
