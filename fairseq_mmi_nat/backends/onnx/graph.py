"""Candidates from a packed graph model, for one source."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.backends.onnx.parts import Gains, Parts, Search
from fairseq_mmi_nat.backends.onnx.top_tokens import best_columns
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding import graph_paths
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.decoding.controls import FREE, Control
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.graph_paths import Texts
from fairseq_mmi_nat.decoding.lengths import length_limit
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search import GraphLattice

NETWORKS = {"graph"}


class GraphPass:
    """One pass of the network. `needed` tokens are scored even if the shortlist lacks them."""

    def __init__(self, parts: Parts, source: np.ndarray, needed: np.ndarray | None = None) -> None:
        self.parts, self.vocabulary = parts, parts.vocabulary(source, needed)
        self.log_links, self.log_probs = parts.emit("graph", self.vocabulary, source=source)

    def best_lattice(
        self, backward: Gains | None, options: DecodingOptions, control: Control = FREE
    ) -> GraphLattice:
        """The candidates are the union of each vertex's best tokens, gains included."""
        vocabulary = self.vocabulary
        gains = backward.unplaced(vocabulary) if backward else np.zeros(len(vocabulary))
        bias = graph_paths.gain_weight(options) * gains + self.parts.bans[vocabulary]
        chosen, width = np.isfinite(bias), control.width(options)
        if 0 < width < len(vocabulary):
            best = best_columns(self.log_probs[1:], bias.astype(np.float32), width)
            chosen = np.bincount(best[best >= 0], minlength=len(vocabulary)) > 0
        if not len(control.needed):
            return self.lattice(vocabulary[chosen], gains[chosen])
        tokens = np.union1d(vocabulary[chosen], control.needed)
        return self.lattice(
            tokens, backward.unplaced(tokens) if backward else np.zeros(len(tokens))
        )

    def lattice(self, tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
        columns = self.vocabulary.searchsorted(self.parts.known(np.append(tokens, EOS)))
        return graph_paths.as_lattice(
            self.log_links, self.log_probs.take(columns, 1), tokens, gains
        )


def searcher(
    parts: Parts, source: np.ndarray, options: DecodingOptions, control: Control
) -> Search:
    """Runs the network once, for any number of searches."""
    backward = parts.gains(source, options) if options.eq7_lambda else None
    needed = control.needed if len(control.needed) else None
    lattice = GraphPass(parts, source, needed).best_lattice(backward, options, control)
    limit = length_limit(options, len(source), parts.about.longest)

    def search(options: DecodingOptions, course: Course) -> list[Candidate]:
        lm = parts.language_model(options)
        found = graph_paths.search_graph(lattice, options, lm, limit, course)
        return _ranked(graph_paths.finalists(found, options, parts.text), backward, options)

    return search


def score(
    parts: Parts, source: np.ndarray, replies: Sequence[Sequence[int]], options: DecodingOptions
) -> list[Candidate]:
    backward, lm = parts.gains(source, options), parts.language_model(options)
    usual, found = GraphPass(parts, source), []
    for reply in replies:
        tokens = np.unique(np.array(reply, np.int64))
        listed = np.isin(parts.known(tokens), usual.vocabulary).all()
        graph = usual if listed else GraphPass(parts, source, tokens)
        lattice = graph.lattice(tokens, np.zeros(len(tokens)))
        found += _ranked(graph_paths.given_texts(lattice, reply, options, lm), backward, options)
    return found


def _ranked(texts: Texts, backward: Gains | None, options: DecodingOptions) -> list[Candidate]:
    if backward is None or not options.eq7_lambda:
        return graph_paths.ranked(texts, options, count=options.nbest)
    gains = backward.placed(*texts.placed())
    return graph_paths.ranked(texts, options, gains + backward.neutral(), gains, options.nbest)
