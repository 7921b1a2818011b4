"""Running a pack's ONNX networks, and picking the best of their scores."""

import ctypes
import math
from weakref import WeakSet

import numpy as np
import onnxruntime

from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.forks import at_fork
from fairseq_mmi_nat.common.symbols import UNK


def open_network(onnx: bytes, threads: int) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4  # errors are raised, and need not be printed too
    settings.enable_mem_pattern = False  # planned for each shape, and shapes seldom repeat
    # Idle workers would otherwise spin, on the cores that other lines' searches need.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(onnx, settings, ["CPUExecutionProvider"], enable_fallback=0)


class _Network:
    """A session, which a forked process opens anew if it had a pool of threads."""

    def __init__(self, onnx: bytes, threads: int) -> None:
        self._settings = (onnx, threads)  # the session holds on to these bytes in any case
        self._session: onnxruntime.InferenceSession | None = open_network(onnx, threads)
        if threads > 1:  # without a pool, forked processes can share its memory
            _POOLED.add(self)

    def run(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        if self._session is None:
            self._session = open_network(*self._settings)
        return self._session.run(None, inputs)

    def abandon(self) -> None:
        """Leak the session: its destructor would wait for the lost threads, even at exit."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None


_POOLED: WeakSet[_Network] = WeakSet()


def _abandon_pools() -> None:
    for network in _POOLED:
        network.abandon()


at_fork(after_in_child=_abandon_pools)


class Networks:
    """The ONNX Runtime sessions of a pack. They never change, so threads share them."""

    def __init__(self, pack: Pack, writable: np.ndarray, threads: int) -> None:
        """`writable` [V] says which tokens a reply may hold."""
        self.outputs = pack.outputs
        self.shortlist = pack.shortlist
        self.bans = np.where(writable, 0, -np.inf).astype(np.float32)  # [V] to add to scores
        self._networks = {name: _Network(x, threads) for name, x in pack.networks.items()}
        self._as_output = np.full(len(pack.symbols), UNK)
        self._as_output[pack.outputs] = pack.outputs

    def known(self, tokens: np.ndarray) -> np.ndarray:
        """Put <unk> in the place of each token that the network cannot emit."""
        return self._as_output[tokens]

    def vocabulary(self, source: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """[W] the tokens that the network scores for this source, with `needed`. Ascending."""
        if self.shortlist is None:
            return self.outputs
        tokens = self.shortlist.tokens(source)
        return np.union1d(tokens, self.known(needed)) if len(needed) else tokens

    def run(
        self, network: str, vocabulary: np.ndarray | None = None, **inputs: np.ndarray
    ) -> list[np.ndarray]:
        """Run a network. One that ends in the output layer needs the `vocabulary` to score."""
        if vocabulary is not None and self.shortlist is not None:
            inputs["vocabulary"] = vocabulary
        return self._networks[network].run(inputs)


def best_columns(
    scores: np.ndarray, bias: np.ndarray, count: int, margin: float = math.inf
) -> np.ndarray:
    """[R, count] each row's best columns of `scores` [R, W] + `bias` [W], best first.

    Where too few are above -inf, and within `margin` of the row's best, the rest are -1.
    """
    columns = np.empty((len(scores), count), np.int64)
    _fill_best(scores, bias, np.float32(margin), np.empty(count, np.float32), columns)
    return columns


_BLOCK = 64


@compiled(allocates=False, nogil=True)
def _fill_best(
    scores: np.ndarray, bias: np.ndarray, margin: np.float32, best: np.ndarray, columns: np.ndarray
) -> None:
    last = len(best) - 1
    for row in range(len(scores)):
        bar = np.float32(-np.inf)
        for place in range(len(best)):
            best[place] = bar
        for start in range(0, len(bias), _BLOCK):
            block, added = scores[row, start : start + _BLOCK], bias[start : start + _BLOCK]
            # Most blocks hold nothing good enough, which vector instructions find out at once.
            above = False
            for offset in range(len(block)):
                above |= block[offset] + added[offset] > bar
            for offset in range(len(block) if above else 0):
                value, place = block[offset] + added[offset], last
                if value > bar:
                    while place and value > best[place - 1]:
                        best[place], columns[row, place] = best[place - 1], columns[row, place - 1]
                        place -= 1
                    best[place], columns[row, place] = value, start + offset
                    bar = max(best[last], best[0] - margin)
        for place in range(len(best)):
            if best[place] == -np.inf or best[place] < best[0] - margin:
                columns[row, place] = -1
