"""The step of the second pass, which goes from right to left over whole sentences.

An item is a suffix, completed by the first pass's best prefix and scored as that sentence.
"""

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.chain.lattice import BLOCK_PENALTY, Columns, Item, Settings, mix
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance


@compiled(nogil=True, forceinline=True)
def substitute(
    lattice: Columns,
    settings: Settings,
    lm: Automaton,
    items: list[Item],
    parent: int,
    position: int,
    rank: int,
    choice: int,
    replaced_score: float,
) -> Item:
    """The item that puts `choice` before the suffix `items[parent]`.

    `replaced_score` is the local score there of the first pass's choice.
    """
    suffix = items[parent]
    change = local_score(lattice, settings, lm, items, parent, position, choice) - replaced_score
    token = lattice.tokens[position, choice]
    paid = suffix.paid
    if settings.once and settings.lm_weight == 0:
        paid += mix(0, token)
    # Seen from the left, a suffix's state is its first tokens.
    key, item = mix(paid, token), suffix
    for later in range(position + 1, min(position + settings.history, len(lattice.tokens))):
        key, item = mix(key, lattice.tokens[later, item.choice]), items[item.parent]
    return Item(suffix.cost - change, parent, rank, choice, 0, paid, key)


@compiled(nogil=True, forceinline=True)
def local_score(
    lattice: Columns,
    settings: Settings,
    lm: Automaton,
    items: list[Item],
    parent: int,
    position: int,
    choice: int,
) -> float:
    """All the terms of a sentence's score that depend on the choice at one position.

    The first pass's items stand first in `items`: item t is its prefix of t tokens.
    """
    tokens, scores, gains = lattice
    length, token = len(tokens), tokens[position, choice]
    score = scores[position, choice]
    if settings.lm_weight > 0:
        logprob, state = advance(lm, items[position].state, token)
        item = items[parent]
        for later in range(position + 1, min(position + settings.history, length) + 1):
            step, state = advance(lm, state, tokens[later, item.choice] if later < length else EOS)
            logprob, item = logprob + step, items[item.parent]
        score += settings.lm_weight * logprob
    if settings.block:
        if position and tokens[position - 1, items[position].choice] == token:
            score -= BLOCK_PENALTY
        if position + 1 < length and tokens[position + 1, items[parent].choice] == token:
            score -= BLOCK_PENALTY
    if settings.once:
        for earlier in range(position):
            if tokens[earlier, items[earlier + 1].choice] == token:
                return score - gains[position, choice]
        item = items[parent]
        for later in range(position + 1, length):
            if tokens[later, item.choice] == token:
                return score - gains[later, item.choice]
            item = items[item.parent]
    return score
