"""From a packed fixed-length model's states for one source to its lattices."""

import numpy as np

from fairseq_mmi_nat.backends.onnx.lexical import Gains
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.decoding.chain_lattice import ChainLattice, Lengths
from fairseq_mmi_nat.search.best_columns import best_columns


class LatticeBuilder:
    """The `ChainBuilder` of a packed model. `states` are the encoder's."""

    threads = 1  # a packed model spreads its lines over the cores instead
    has_bound = True

    def __init__(
        self,
        networks: Networks,
        source: np.ndarray,
        states: np.ndarray,
        backward: Gains | None,
        chosen: Lengths,
        needed: np.ndarray,
    ) -> None:
        self.networks = networks
        self.states = states
        self.backward = backward
        self.chosen = chosen
        self.needed = needed
        self.vocabulary = networks.vocabulary(source, needed)
        self.needed_columns = self.vocabulary.searchsorted(networks.known(needed))
        self.bans = networks.bans[self.vocabulary].astype(np.float32)
        self.vocabulary_size = int(np.isfinite(self.bans).sum())

    def build(self, mmi_lambda: float, width: int, revealed: np.ndarray | None) -> ChainLattice:
        lengths = self.chosen.lengths
        if revealed is None:
            revealed = np.full((len(lengths), lengths.max()), PAD)
        tokens = np.full((*revealed.shape, width + len(self.needed)), PAD)
        forward = np.full(tokens.shape, -np.inf, np.float32)
        for row, length in enumerate(lengths.tolist()):
            shown = revealed[row, :length]
            slots = np.flatnonzero(shown == PAD)
            log_probs = self._log_probs(shown)[slots]
            columns = self._best_by_mmi(log_probs, slots, length, mmi_lambda, width)
            tokens[row, slots, :width] = self.vocabulary[columns]
            forward[row, slots, :width] = np.take_along_axis(log_probs, columns, 1)
            tokens[row, slots, width:] = self.needed
            forward[row, slots, width:] = log_probs[:, self.needed_columns]
        return self._lattice(tokens, forward, mmi_lambda > 0)

    def as_one_path(self) -> ChainLattice:
        """The lattice whose only path is `needed`, in that order, to score a given reply."""
        log_probs = self._log_probs(np.full(len(self.needed), PAD))
        forward = np.take_along_axis(log_probs, self.needed_columns[:, None], 1)
        return self._lattice(self.needed[None, :, None], forward[None], with_gains=True)

    def _log_probs(self, shown: np.ndarray) -> np.ndarray:
        inputs = {"states": self.states, "revealed": shown}
        (log_probs,) = self.networks.run("decoder", self.vocabulary, **inputs)
        if np.isnan(log_probs[:, 0]).any():
            raise NotFiniteError
        return log_probs

    def _best_by_mmi(
        self, forward: np.ndarray, slots: np.ndarray, length: int, mmi_lambda: float, width: int
    ) -> np.ndarray:
        """[P, width] the best columns by Eq. 7. Only tokens whose bound could win are scored."""
        bans, backward = self.bans, self.backward
        if not mmi_lambda or backward is None:
            return best_columns(forward, bans, width)
        forward = np.float32(1 - mmi_lambda) * forward
        weight = mmi_lambda / length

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

    def _lattice(self, tokens: np.ndarray, forward: np.ndarray, with_gains: bool) -> ChainLattice:
        backward = gain = None
        if with_gains and self.backward is not None:
            used = np.isfinite(forward).nonzero()
            gain, backward = np.zeros_like(forward), np.zeros_like(forward)
            gain[used] = self.backward.placed(
                tokens[used], used[1].copy(), self.chosen.lengths[used[0]]
            )
            backward[used] = gain[used] + self.backward.neutral()
        return ChainLattice(*self.chosen, tokens, forward, backward, gain)
