"""From a network's scores to each line's best text, in one compiled call.

For each line, it takes these steps:

    _choose_tokens   the candidates: each vertex's likeliest tokens, within the threshold
    exponentiate     their lattice
    sum_lengths      the lengths that are worth searching
    look_up          what each candidate says about the source, by IBM model 1
    grow_tree        the beam search
    _read_best       the best text of any length

Any other search takes the same steps from Python, which costs as much time as they do themselves,
and holds the GIL. Axes: B lines, J source tokens, G vertices, W columns, C candidates, K the most
candidates of a vertex.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined, wide
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.best_columns import fill_best
from fairseq_mmi_nat.search.graph.beam_search import (
    GraphSearch,
    Group,
    Room,
    as_compiled,
    grow_tree,
)
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, exponentiate, fill_margins
from fairseq_mmi_nat.search.graph.lengths import (
    LengthWeights,
    across_lengths,
    likeliest,
    longest_likely,
    longest_possible,
    sum_lengths,
)
from fairseq_mmi_nat.search.graph.objective import Objective
from fairseq_mmi_nat.search.lm.model import NgramModel
from fairseq_mmi_nat.search.model1.sentence import SMOOTHING, SentenceGain
from fairseq_mmi_nat.search.model1.table import NO_TABLE, Model1Table, look_up, look_up_room

Text = tuple[tuple[int, ...], float]
"""Its tokens, and its score."""
_view = compiled(allocates=False, inline="always")  # or it could not return an array


class GraphScores(NamedTuple):
    """What a network gives for some sources of one length."""

    log_links: np.ndarray  # [B, G, G]
    log_probs: np.ndarray  # [B, G, W]
    vocabulary: np.ndarray  # [B, W] each column's token, ascending; then -1 where there is none


class Shape(NamedTuple):
    source_length: int
    vertices: int
    top_tokens: int  # of a vertex
    longest: int  # text


class _Steps(NamedTuple):
    """The settings of the steps around the beam search, and the arrays in which they work."""

    threshold: float
    weights: LengthWeights
    bans: np.ndarray  # [V] -inf for a token that no text may hold
    table: Model1Table
    bias: np.ndarray  # [W] the bans by column
    margins: np.ndarray  # [G]
    best: np.ndarray  # [K]
    best_columns: np.ndarray  # [G, K]
    columns: np.ndarray  # [W + 1] the candidates', and then that of </s>
    lengths: np.ndarray  # [3, G]
    look_up: tuple[np.ndarray, np.ndarray]


class BestTexts:
    """Searches the graphs of sources of one length, and allocates nothing while it does.

    It serves one thread at a time.
    """

    def __init__(
        self,
        search: GraphSearch,
        weights: LengthWeights,
        shape: Shape,
        lm: NgramModel,
        table: Model1Table | None,
        bans: np.ndarray,
    ) -> None:
        """With a `table`, the gain is that of the whole text. Without one there is none."""
        size, most = shape.vertices, min(len(bans), shape.vertices * shape.top_tokens)
        links, emissions, ends = (np.empty(x, "f4") for x in ((size, size), (size, most), size))
        lattice = GraphLattice(links, emissions, ends, np.zeros(most, np.int64), np.zeros(most))
        gains = SentenceGain(np.empty((most, shape.source_length if table else 0)), 0, SMOOTHING)
        objective = search.objective(lattice, lm, (1, min(shape.longest, size)), gains=gains)
        steps = _Steps(
            search.threshold,
            weights,
            bans,
            table or NO_TABLE,
            np.empty(len(bans), np.float32),
            np.empty(size),
            np.empty(shape.top_tokens, np.float32),
            np.empty((size, shape.top_tokens), np.int64),
            np.zeros(len(bans) + 1, np.int64),
            np.empty((3, size)),
            look_up_room(table, most) if table else look_up_room(NO_TABLE, 0),
        )
        self._arguments = (as_compiled(objective), lm.ceilings, search.room(objective), steps)

    def __call__(self, scores: GraphScores, sources: np.ndarray) -> list[Text | None]:
        """None stands for a line with NaN scores, or of which the threshold has left no text."""
        texts, totals = np.empty(scores.log_links.shape[:2], np.int64), np.empty(len(sources))
        _search_lines(scores, sources, *self._arguments, texts, totals)
        rows: Any = texts.tolist()
        return [
            (tuple(text[: text.index(EOS)]), total) if total > -math.inf else None
            for text, total in zip(rows, totals.tolist(), strict=True)
        ]


@compiled(allocates=False, nogil=True)
def _search_lines(
    scores: GraphScores,
    sources: np.ndarray,
    widest: Objective,
    lm_ceilings: np.ndarray,
    room: Room,
    steps: _Steps,
    texts: np.ndarray,
    totals: np.ndarray,
) -> None:
    """`widest` has the weights, and room for the most candidates that a line can have."""
    for line in range(len(sources)):
        totals[line] = -np.inf
        log_links, log_probs, vocabulary = scores[0][line], scores[1][line], scores[2][line]
        count = _choose_tokens(log_links, log_probs, vocabulary, steps, widest.lattice.tokens)
        lattice = _lattice_for(widest.lattice, count)
        if not exponentiate(log_links, log_probs, steps.columns[: count + 1], lattice):
            continue
        probs = steps.lengths[0, : sum_lengths(lattice, room.group.vertex_floor, steps.lengths)]
        objective = _objective_for(widest, lattice, probs)
        for choice in range(count):
            objective.lm_ceilings[choice] = lm_ceilings[lattice.tokens[choice]]
        ratios, (places, excess) = objective.sentence.ratios, steps.look_up
        if ratios.shape[1]:
            look_up(steps.table, sources[line], lattice.tokens, places, excess, ratios)
        tree = room.hypotheses.tree[: grow_tree(objective, wide(0), _room_for(room, count))]
        totals[line] = _read_best(tree, lattice.tokens, probs, steps.weights, texts[line])


@_view
def _narrowed(matrix: np.ndarray, columns: int) -> np.ndarray:
    """The same memory with shorter rows, which stay contiguous."""
    return matrix.reshape(matrix.size)[: len(matrix) * columns].reshape(len(matrix), columns)


@_view
def _lattice_for(widest: GraphLattice, count: int) -> GraphLattice:
    links, emissions, ends, tokens, gains = widest
    return GraphLattice(links, _narrowed(emissions, count), ends, tokens[:count], gains[:count])


@_view
def _room_for(widest: Room, count: int) -> Room:
    probs, paid, boosts, extremes, token_floor, vertex_floor = widest.group
    probs, paid = _narrowed(probs, count), _narrowed(paid, count)
    group = Group(probs, paid, boosts[:count], extremes, token_floor, vertex_floor)
    return Room(widest.hypotheses, group, widest.banks)


@_view
def _objective_for(widest: Objective, lattice: GraphLattice, length_probs: np.ndarray) -> Objective:
    count, shortest = len(lattice.tokens), widest.shortest
    possible = longest_possible(length_probs, widest.longest)
    longest = min(possible, longest_likely(length_probs, shortest))
    slots = likeliest(length_probs, shortest, longest)
    return Objective(
        lattice,
        widest.lm,
        widest.constraints,
        _narrowed(widest.gains, count),
        widest.penalties[:count],
        SentenceGain(widest.sentence.ratios[:count], slots, SMOOTHING),
        widest.lm_ceilings[:count],
        shortest,
        longest,
        widest.forward_weight,
        widest.lm_weight,
        widest.gain_weight,
        widest.once,
        widest.block,
    )


@inlined()
def _choose_tokens(
    log_links: np.ndarray,
    log_probs: np.ndarray,
    vocabulary: np.ndarray,
    steps: _Steps,
    tokens: np.ndarray,
) -> int:
    """Write the candidates' `tokens` and `steps.columns`, ascending, and return their number."""
    width, ending, columns = 0, 0, steps.columns
    while width < len(vocabulary) and vocabulary[width] >= 0:
        ending = width if vocabulary[width] == EOS else ending
        steps.bias[width], columns[width] = steps.bans[vocabulary[width]], False
        width += 1
    fill_margins(log_links, log_probs[:, ending], steps.threshold, steps.margins)
    fill_best(log_probs, steps.bias[:width], steps.margins, steps.best, steps.best_columns)
    for vertex in range(len(log_links)):
        for place in range(len(steps.best)):
            columns[steps.best_columns[vertex, place]] = True  # -1 marks a spare place
    count = 0
    for column in range(width):
        if columns[column]:
            columns[count], tokens[count] = column, vocabulary[column]
            count += 1
    columns[count] = ending
    return count


@inlined()
def _read_best(
    tree: np.ndarray, tokens: np.ndarray, probs: np.ndarray, weights: LengthWeights, out: np.ndarray
) -> float:
    """Write the best text with its </s>, and return its score."""
    best, score = 0, -np.inf
    for node in range(len(tree)):
        total, length = tree[node].total, wide(tree[node].length)
        own = across_lengths(total, length, math.log(max(probs[length], TINY)), weights)
        if own > score:
            best, score = node, own
    out[tree[best].length] = EOS
    while best:
        out[tree[best].length - 1] = tokens[tree[best].choice]
        best = tree[best].parent
    return score
