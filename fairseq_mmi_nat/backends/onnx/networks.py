"""Running a pack's ONNX networks."""

import ctypes
from weakref import WeakSet

import numpy as np
import onnxruntime

from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.common.forks import at_fork
from fairseq_mmi_nat.common.symbols import UNK

SMALLEST_POOLED = 10**7  # bytes; a smaller network's nodes are over before threads could share them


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
        threads = threads if len(onnx) >= SMALLEST_POOLED else 1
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

    def __init__(self, pack: Pack, bans: np.ndarray, threads: int) -> None:
        """`bans` are those of the `Vocabulary`."""
        self.outputs = pack.outputs
        self.shortlist = pack.shortlist
        self.least_scored = len(pack.shortlist.common if pack.shortlist else pack.outputs)
        self.reads_batches = pack.about.reads_batches
        self.bans = bans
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
