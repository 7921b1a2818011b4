"""Runs at the start of every Python that a test launches, through conftest.py's PYTHONPATH.

A command on a toy corpus spends a fifth of its time in the garbage collector, which scans the
objects of torch and fairseq while they are imported, and again at exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
