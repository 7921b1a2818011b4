"""Candidates from a packed fixed-length model, for one source."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.backends.onnx.parts import Parts, Search
from fairseq_mmi_nat.backends.onnx.top_tokens import best_columns
from fairseq_mmi_nat.common.symbols import EOS, PAD
from fairseq_mmi_nat.decoding import paths
from fairseq_mmi_nat.decoding.candidate import Candidate, NotFiniteError
from fairseq_mmi_nat.decoding.controls import FREE, Control
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.lengths import chain_bounds
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.paths import ChainLattice
from fairseq_mmi_nat.decoding.refine import refine
from fairseq_mmi_nat.decoding.steered_paths import steered_paths

NETWORKS = {"encoder", "decoder"}


class ChainBuilder:
    """Encodes a source once, and decodes its likeliest lengths with any tokens revealed."""

    threads = 1  # of the search; a packed model spreads its lines over the cores instead

    def __init__(
        self, parts: Parts, source: np.ndarray, options: DecodingOptions, control: Control = FREE
    ) -> None:
        self.parts, self.source, self.backward = parts, source, parts.gains(source, options)
        self.states, log_probs = parts.networks["encoder"].run(None, {"source": source})
        if np.isnan(log_probs).any():
            raise NotFiniteError
        self.length_log_probs = paths.shifted_lengths(log_probs, options.length_shift)
        bounds = control.lengths(*chain_bounds(options, len(source), parts.about.longest))
        allowed = paths.bounded_lengths(self.length_log_probs, [bounds])
        self.lengths = paths.likeliest_lengths(allowed, options.length_beam)[1]
        np.maximum(self.length_log_probs, allowed, out=self.length_log_probs)
        self.needed, self.vocabulary = control.needed, parts.vocabulary(source, control.needed)
        self.bans = parts.bans[self.vocabulary]

    def build(
        self, mmi_lambda: float, width: int, revealed: np.ndarray | None = None
    ) -> ChainLattice:
        """`width` tokens for each slot that `revealed` [N, T] leaves as padding."""
        if revealed is None:
            revealed = np.full((len(self.lengths), self.lengths.max()), PAD)
        tokens = np.full((*revealed.shape, width + len(self.needed)), PAD)
        needed = self.vocabulary.searchsorted(self.parts.known(self.needed))
        forward = np.full(tokens.shape, -np.inf, np.float32)
        for row, length in enumerate(self.lengths.tolist()):
            shown = revealed[row, :length]
            slots = np.flatnonzero(shown == PAD)
            log_probs = self._log_probs(self.vocabulary, shown)[slots]
            columns = self._best_by_mmi(log_probs, slots, length, mmi_lambda, width)
            tokens[row, slots, :width] = self.vocabulary[columns]
            forward[row, slots, :width] = np.take_along_axis(log_probs, columns, 1)
            tokens[row, slots, width:], forward[row, slots, width:] = (
                self.needed,
                log_probs[:, needed],
            )
        return self._lattice(self.lengths, tokens, forward, mmi_lambda > 0)

    def build_for(self, reply: np.ndarray) -> ChainLattice:
        """The lattice whose one path is `reply`, to score text from elsewhere."""
        vocabulary = self.parts.vocabulary(self.source, reply)
        log_probs = self._log_probs(vocabulary, np.full(len(reply), PAD))
        columns = vocabulary.searchsorted(self.parts.known(reply))
        forward = np.take_along_axis(log_probs, columns[:, None], 1)
        return self._lattice(np.array([len(reply)]), reply[None, :, None], forward[None], True)

    def _log_probs(self, vocabulary: np.ndarray, shown: np.ndarray) -> np.ndarray:
        (log_probs,) = self.parts.emit("decoder", vocabulary, states=self.states, revealed=shown)
        if np.isnan(log_probs[:, 0]).any():
            raise NotFiniteError
        return log_probs

    def _best_by_mmi(
        self, forward: np.ndarray, slots: np.ndarray, length: int, mmi_lambda: float, width: int
    ) -> np.ndarray:
        """[P, width] the best columns by Eq. 7. Only tokens whose bound could win are scored."""
        bans, backward = self.bans.astype(np.float32), self.backward
        if not mmi_lambda or backward is None:
            return best_columns(forward, bans, width)
        forward, weight = np.float32(1 - mmi_lambda) * forward, mmi_lambda / length

        def exactly(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            lengths = np.full(len(rows), length)
            gains = backward.placed(self.vocabulary[columns], slots[rows], lengths)
            return forward[rows, columns] + weight * gains

        most = (weight * backward.bound(self.vocabulary, length) + bans).astype(np.float32)
        first = np.arange(len(slots)).repeat(width), best_columns(forward, most, width).ravel()
        mixed = np.full_like(forward, -np.inf)
        mixed[first] = scores = exactly(*first)
        rivals = (forward + most > scores.reshape(-1, width).min(1, keepdims=True)).nonzero()
        mixed[rivals] = exactly(*rivals)
        return best_columns(mixed, bans, width)

    def _lattice(
        self, lengths: np.ndarray, tokens: np.ndarray, forward: np.ndarray, with_gains: bool
    ) -> ChainLattice:
        backward = gain = None
        if with_gains and self.backward is not None:
            used = np.isfinite(forward).nonzero()
            gain, backward = np.zeros_like(forward), np.zeros_like(forward)
            gain[used] = self.backward.placed(tokens[used], used[1].copy(), lengths[used[0]])
            backward[used] = gain[used] + self.backward.neutral()
        log_probs = self.length_log_probs[0, lengths - 1]
        return ChainLattice(lengths * 0, lengths, log_probs, tokens, forward, backward, gain)


def searcher(
    parts: Parts, source: np.ndarray, options: DecodingOptions, control: Control
) -> Search:
    """Makes the first pass once, for any number of searches."""
    builder, lm = ChainBuilder(parts, source, options, control), parts.language_model(options)
    allowed = int(np.isfinite(builder.bans).sum())
    width = min(max(control.width(options) or allowed, options.nbest), allowed)
    first = builder.build(options.eq7_lambda, width)

    def search(options: DecodingOptions, course: Course) -> list[Candidate]:
        lattice = refine(builder, first, options, lm, [course])
        best = steered_paths(lattice, options, lm, options.nbest, courses=[course])
        return paths.compare_lengths(paths.read_paths(lattice, best, True)[0], options)

    return search


def score(
    parts: Parts, source: np.ndarray, replies: Sequence[Sequence[int]], options: DecodingOptions
) -> list[Candidate]:
    builder, lm = ChainBuilder(parts, source, options), parts.language_model(options)
    lattices = (builder.build_for(np.array(reply or [EOS], np.int64)) for reply in replies)
    return [paths.given_paths(lattice, options, lm)[0] for lattice in lattices]
