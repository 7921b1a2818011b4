"""The names of the searches and of the rules for repeats. Outside `search`, which loads numba."""

METHODS = ("rescore", "cube-pruning", "cube-growing", "two-pass")
REPEATS = ("allow", "once", "block", "both")
PAYING_ONCE, BLOCKING = ("once", "both"), ("block", "both")
