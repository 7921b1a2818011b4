"""Decoding several word orders of each source, and keeping the best (Li et al. 2007)."""

from collections.abc import Callable, Sequence

from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.syntax.orders import Plan, compose


def decode_orders(
    sentences: Sequence[Sequence[Plan]], decode: Callable[[list[str]], NBest], weight: float
) -> NBest:
    """All orders of all clauses are one batch. The best is by MMI score + weight log P(order)."""
    clauses = (clause for plans in sentences for plan in plans for clause in plan.clauses)
    texts = list(dict.fromkeys(order.text for clause in clauses for order in clause))
    best = {text: found[0] for text, found in zip(texts, decode(texts), strict=True)}
    scores = {text: candidate.score for text, candidate in best.items()}
    results = []
    for plans in sentences:
        score, chosen = compose(plans, scores, weight)
        parts = [best[order.text] for order in chosen]
        tokens = tuple(token for part in parts for token in part.tokens)
        only = parts[0] if len(parts) == 1 else Candidate(())
        results.append([Candidate(tokens, score, only.nat, only.ar_forward, only.ar_backward)])
    return results
