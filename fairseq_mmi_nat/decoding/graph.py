"""Decoding a graph model: search each source's lattice, then rank the finalists exactly."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairseq_mmi_nat.decoding.backend import Batch, Placed
from fairseq_mmi_nat.decoding.candidate import NBest, Tokens
from fairseq_mmi_nat.decoding.graph_texts import (
    Hypotheses,
    Texts,
    as_candidates,
    finalists,
    given_texts,
    search_lattice,
)
from fairseq_mmi_nat.decoding.lengths import length_limit
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup, memo_key


def propose(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    """Each source's candidates, best first: the `nbest`, or all if a later step will choose."""
    backend = batch.backend
    constraints = setups[0].constraints

    def search() -> Iterator[Hypotheses]:
        width = constraints.top_tokens(options)
        lattices = batch.cached(
            ("lattices", constraints, width, options.eq7_lambda, options.backward_key),
            lambda: batch.graph_lattices(options, constraints),
        )
        lm = backend.language_model(options)
        for lattice, length, setup in zip(lattices, batch.source_lengths, setups, strict=True):
            limit = length_limit(options, length, backend.capabilities.longest)
            yield search_lattice(lattice, options, lm, limit, setup)

    searched = batch.cached(memo_key(setups, options), search)
    best = [finalists(hypotheses, options, backend.vocabulary.text) for hypotheses in searched]
    keeps_all = backend.capabilities.ar_forward or options.varied
    return _with_backward(batch, best, options, slice(None if keeps_all else options.nbest))


def score(batch: Batch, replies: Sequence[Sequence[Tokens]], options: DecodingOptions) -> NBest:
    """Score each source's given replies as if the search had found them, in their order."""
    lm = batch.backend.language_model(options)
    token_sets = [[np.unique(np.array(reply, np.int64)) for reply in group] for group in replies]
    graphs = zip(batch.graph_lattices_for(token_sets, options), replies, strict=True)
    texts = [given_texts(lattices, group, options, lm) for lattices, group in graphs]
    return _with_backward(batch, texts, options, ranks=None)


def _with_backward(
    batch: Batch, groups: list[Texts], options: DecodingOptions, ranks: slice | None
) -> NBest:
    """The search knew no token's place in its reply. Now Eq. 7's terms can be exact."""
    if not options.eq7_lambda:
        return [as_candidates(texts, options, None, ranks) for texts in groups]
    placed = [Placed.of(texts.tokens, texts.lengths) for texts in groups]
    scored = zip(groups, batch.backward_scores(placed, options), strict=True)
    return [as_candidates(texts, options, backward, ranks) for texts, backward in scored]
