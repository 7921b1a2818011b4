"""A cache of sequences of states under integer keys, held and searched in tensors."""

import threading

import torch
from torch import Tensor

from fairseq_mmi_nat.tensors import length_mask

NO_KEY = torch.iinfo(torch.long).max  # always the last, so that every search lands on an entry
_LOCK = threading.Lock()  # one for all caches, since a model that held a lock could not be copied


class StateCache:
    """Each entry is some states and one number. States lie in a ring: the oldest make room.

    Threads may share one. If two of them put the same key, either entry serves.
    """

    def __init__(self, like: Tensor, limit: int) -> None:
        """For `limit` bytes of rows such as those of `like` [any, D]."""
        self.limit, self.capacity = limit, max(1, limit // like[0].nbytes)
        self.ring = like.new_zeros(1, like.size(1))
        self.written = 0  # rows, ever
        self.keys = torch.full((1,), NO_KEY, device=like.device)  # sorted
        self.starts = self.keys.clone()  # what `written` was at each entry's first row
        self.numbers = torch.zeros(1, device=like.device)

    def get(self, keys: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Which keys [Q] are known, their states [Q, width, D] and their numbers [Q].

        The values of an unknown key, and the states beyond an entry's size, are arbitrary.
        """
        with _LOCK:
            places = torch.searchsorted(self.keys, keys)
            known = self.keys[places] == keys
            rows = (self.starts[places] * known)[:, None] + torch.arange(width, device=keys.device)
            states = torch.nn.functional.embedding(rows % len(self.ring), self.ring)
            return known, states, self.numbers[places]

    def put(self, keys: Tensor, states: Tensor, sizes: Tensor, numbers: Tensor) -> None:
        """Keys [Q], with states [Q, S, D] of which the first `sizes` [Q] are kept."""
        with _LOCK:
            starts = torch.cat([self.starts, self.written + sizes.cumsum(0) - sizes])
            self._write(states[length_mask(sizes, states.size(1))])
            whole = (starts >= self.written - self.capacity).nonzero()[:, 0]
            self.keys, order = torch.cat([self.keys, keys])[whole].sort()
            kept = whole[order]
            self.starts, self.numbers = starts[kept], torch.cat([self.numbers, numbers])[kept]

    def _write(self, rows: Tensor) -> None:
        self.written += len(rows)
        if len(self.ring) < min(self.written, self.capacity):
            # Old and new ring exist together, so the last step starts from half the limit at most.
            size = 2 * self.written if 4 * self.written <= self.capacity else self.capacity
            old, self.ring = self.ring, self.ring.new_empty(size, self.ring.size(1))
            self.ring[: len(old)] = old
        rows = rows[-self.capacity :]
        places = torch.arange(self.written - len(rows), self.written, device=rows.device)
        self.ring.index_copy_(0, places % self.capacity, rows)
