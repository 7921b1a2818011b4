"""From raw corpora to pairs: a reader in `formats` yields turns, and `pairs` pairs them."""

TURN_SEPARATOR = "¦"
"""The word between the turns of a source that holds earlier turns, with a space on each side."""
