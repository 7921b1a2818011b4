"""From raw corpora to pairs: a reader in `formats` yields turns, and `pairs` pairs them."""

TURN_SEPARATOR = "¦"
"""The word between the turns of a source that holds earlier turns, with a space on each side."""

CONVERSATIONS = "conversations"
"""The suffix of the file beside a source and a target that gives each pair's conversation."""
