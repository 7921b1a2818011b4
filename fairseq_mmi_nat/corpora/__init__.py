"""Readers of raw corpora, one per format. Nothing here imports torch or fairseq."""

TURN_SEPARATOR = "¦"
"""The word between the turns of a source that holds earlier turns, with a space on each side."""
