"""Scores of finished replies: Eq. 3 by the autoregressive pair, specificity and confidence."""

from dataclasses import replace

from fairseq_mmi_nat.decoding.backend import Batch, Placed
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, padded
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, DecodingOptions
from fairseq_mmi_nat.search.graph.lattice import paid_gains

TOO_VAGUE = "no reply reaches --min-specificity"
TOO_UNSURE = "no reply reaches --min-confidence"


def reranked(batch: Batch, nbest: NBest, options: DecodingOptions) -> NBest:
    """Replace each candidate's score by that of Eq. 3. Their order stays."""
    scored = batch.with_ar_scores(nbest, options, backward=options.eq3_lambda > 0)
    return [[replace(c, score=_eq3(c, options)) for c in group] for group in scored]


def _eq3(candidate: Candidate, options: DecodingOptions) -> float:
    """(1 - λ) log p(y|x) + λ log p(x|y): of per-token means as in Li et al.'s code, or of sums.

    The score by which a lattice search proposed the candidate may keep a say.
    """
    assert candidate.ar_forward is not None
    weight = options.eq3_lambda
    length = len(candidate.ar_forward)
    forward = candidate.ar_forward.sum() / (1 if options.rerank_sums else length**options.lenpen)
    score = (1 - weight) * (forward + options.length_reward * len(candidate.tokens))
    if weight and (backward := candidate.ar_backward) is not None:
        score += weight * backward.sum() / (1 if options.rerank_sums else len(backward))
    return float(score + options.proposal_weight * candidate.score)


def with_specificity(batch: Batch, nbest: NBest, options: DecodingOptions) -> NBest:
    """Give each candidate its PMI with the source, in nats for each of the source's tokens.

    PMI does not depend on how likely the source is, so it compares across sources. It comes from
    the system's per-token backward model, or else from IBM model 1 or the AR backward model.
    """
    can = batch.backend.capabilities
    if options.backward_model == CONTRASTIVE:  # which has measured it in ranking them
        return nbest
    if options.backward_model or can.has_table:
        pmi = _pmi_by_tokens(batch, nbest, options)
    elif can.ar_backward:
        pmi = _pmi_by_sentence(batch, nbest, options)
    else:
        return nbest
    return [
        [replace(c, specificity=nats / length) for c, nats in zip(group, values, strict=True)]
        for group, values, length in zip(nbest, pmi, batch.source_lengths, strict=True)
    ]


def measured(batch: Batch, nbest: NBest, options: DecodingOptions) -> NBest:
    """Give each candidate its specificity and its confidence, as far as the system can tell."""
    nbest, calibration = with_specificity(batch, nbest, options), options.calibrated
    return calibration.applied(nbest, batch.source_lengths) if calibration else nbest


def shortfall(candidate: Candidate, options: DecodingOptions) -> str:
    """Why the thresholds withhold a candidate, or "" if they do not."""
    for value, least, reason in (
        (candidate.specificity, options.min_specificity, TOO_VAGUE),
        (candidate.confidence, options.min_confidence, TOO_UNSURE),
    ):
        if value is not None and least is not None and value < least:
            return reason
    return ""


def _pmi_by_tokens(batch: Batch, nbest: NBest, options: DecodingOptions) -> list[list[float]]:
    """Sum the tokens' gains. A repeated token tells nothing new, and an echo is not discounted."""
    if options.echo_discount or not options.backward_model:
        options = replace(options, backward_model=options.backward_model or COUNTS, echo_discount=0)
    texts = [padded([candidate.tokens for candidate in group]) for group in nbest]
    scores = batch.backward_scores([Placed.of(*group) for group in texts], options)
    return [
        paid_gains(*group, backward.gains, True)[1].tolist()
        for group, backward in zip(texts, scores, strict=True)
    ]


def _pmi_by_sentence(batch: Batch, nbest: NBest, options: DecodingOptions) -> list[list[float]]:
    """Compare log p(x | y) with that of a blank reply, which says nothing."""
    with_blanks = [[*group, Candidate(())] for group in nbest]
    scored = batch.with_ar_scores(with_blanks, options, backward=True)
    sums = [[candidate.parts()["ar_backward"] for candidate in group] for group in scored]
    return [[value - group[-1] for value in group[:-1]] for group in sums]
