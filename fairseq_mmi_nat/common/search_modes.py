"""What flags need to know of the searches. It is outside `search`, which loads numba."""

METHODS = ("rescore", "cube-pruning", "cube-growing", "two-pass")
REPEATS = ("allow", "once", "block", "both")
PAYING_ONCE, BLOCKING = ("once", "both"), ("block", "both")
TINY = 1e-300
"""The probability of a text that a graph cannot spell. It is above 0 so that logs stay finite."""
