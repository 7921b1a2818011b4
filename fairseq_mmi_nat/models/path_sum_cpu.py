"""Forward-backward over graphs, compiled. Probabilities are doubles, rescaled at each token."""

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled

NEGLIGIBLE = 1e-300  # dividing by less could overflow
_vectorised = compiled(nogil=True, fastmath={"reassoc", "contract"})


@_vectorised
def forward_backward(
    emissions: np.ndarray, links: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `path_sum.Posteriors`, from probabilities instead of their logs."""
    count, _, size = emissions.shape
    log_sums, emitted, followed = np.zeros(count), np.zeros(emissions.shape), np.zeros(links.shape)
    for row in range(count):
        link, length = links[row], lengths[row]
        end = size
        while end and not link[:, end - 1].any():
            end -= 1  # padding
        log_sums[row], alphas, reached = _forward(emissions[row, :length], link, end)
        if log_sums[row] == -np.inf:
            continue
        here = alphas[length].copy()
        for t in range(length - 1, -1, -1):
            emitted[row, t] = here
            shares = np.where(reached[t] > NEGLIGIBLE, here / (reached[t] + NEGLIGIBLE), 0.0)
            here[:] = 0
            for u in range(t, end):
                alpha, leaving = alphas[t, u], 0.0
                for v in range(size):
                    flow = alpha * link[u, v] * shares[v]
                    followed[row, u, v] += flow
                    leaving += flow
                here[u] = leaving
    return log_sums, emitted, followed


@_vectorised
def _forward(
    emissions: np.ndarray, link: np.ndarray, end: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log-sum, and each vertex's weight after [T + 1, G] and before [T, G] it emits."""
    length, size = emissions.shape
    alphas, reached = np.zeros((length + 1, size)), np.zeros((length, size))
    alphas[0, 0] = 1
    log_sum = 0.0
    for t in range(length):
        # Vertices too late to finish from are left out, or they could swamp the scale.
        stop = end - (length - 1 - t)
        for u in range(t, stop):
            alpha = alphas[t, u]
            for v in range(size):
                reached[t, v] += alpha * link[u, v]
        for v in range(stop):
            alphas[t + 1, v] = reached[t, v] * emissions[t, v]
        total = alphas[t + 1].sum()
        if total == 0:
            return -np.inf, alphas, reached
        log_sum += np.log(total)
        alphas[t + 1] /= total
    return log_sum, alphas, reached
