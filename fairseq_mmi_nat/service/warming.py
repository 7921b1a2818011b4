"""Calling a model in each way that a request can, since numba compiles at a first call."""

from contextlib import suppress
from itertools import product

import numpy as np

from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.decoding.reply_list import FREELY
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Model


def warm_up(model: Model) -> None:
    first, second = _words(model)
    source = f"{first} {second}"
    model.respond([source])  # if this fails, so would every request
    model.rerank(source, [first, source])
    # With a reply set, a prefix that no reply has still leads to a search.
    sets: list[Flags] = [{}, {"replies": FREELY}] if model.options().replies else [{}]
    searches: list[Flags] = [{}, {"nbest": 2, "varied": True}, {"nbest": 2, "sampling": True}]
    steering: list[Flags] = [
        {},
        {"mmi_lambda": 0},
        {"ban_words": [first]},
        {"prefix": first, "require_words": [second]},
    ]
    for replies, search, steered in product(sets, searches, steering):
        with suppress(UserError):  # the system refuses this, and would refuse a caller too
            model.respond([source], **replies, **search, **steered)


def _words(model: Model) -> tuple[str, str]:
    """Two words that the model can write, in whatever language it has."""
    vocabulary = model.vocabulary
    texts = (vocabulary.text([token]) for token in np.flatnonzero(vocabulary.writable).tolist())
    words = filter(str.isalpha, texts)
    return next(words, "a"), next(words, "b")
