"""Decoding a graph model: search each source's lattice, then rank the finalists exactly.

A text of L tokens scores

    [(1 - λ) (forward + w lm) + λ gain] / (L + 1)^lenpen + (1 - λ) (reward L + v log p(L | x))

where forward and lm include </s>, and v is `length_weight`. The gain is a sum over the tokens, or
under `--counts-score sentence` IBM model 1's gain of the whole text.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.decoding.backend import BackwardScores, Batch, Placed
from fairseq_mmi_nat.decoding.candidate import (
    Candidate,
    NatScores,
    NBest,
    NotFiniteError,
    Tokens,
    padded,
)
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup, graph_search
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.graph import lattice as graph
from fairseq_mmi_nat.search.graph.best_texts import Shape
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.search.graph.lengths import (
    LengthWeights,
    across_lengths,
    length_probs,
    likeliest,
    longest_likely,
    longest_possible,
)
from fairseq_mmi_nat.search.lm.model import automaton_for
from fairseq_mmi_nat.search.model1.sentence import SentenceGain, sentence_gains
from fairseq_mmi_nat.search.model1.table import Model1Gains

Spell = Callable[[Tokens], str]
MOST_TOP_TOKENS = 64  # in one call, whose arrays are made for the worst case


class Hypotheses(NamedTuple):
    """What a search found, before lengths are compared."""

    tree: np.ndarray  # as `GraphSearch.run` returns it
    tokens: np.ndarray  # [C] the ids that its choices stand for
    length_probs: np.ndarray  # by length
    with_lm: bool
    setup: SearchSetup

    def log_priors(self, lengths: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(self.length_probs, graph.TINY))[lengths]


class Texts(NamedTuple):
    """N finished texts of one source. Rows are padded with zeros."""

    tokens: np.ndarray  # [N, T]
    lengths: np.ndarray  # [N]
    forward: np.ndarray  # [N, T + 1] with </s> after the last token
    lm: np.ndarray | None  # the same
    length_log_probs: np.ndarray  # [N]
    totals: np.ndarray  # [N] the formula's square bracket, as the search had it


def propose(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    """Each source's candidates, best first: the `nbest`, or all if a later step will choose."""
    if not options.search_threshold:
        return _step_by_step(batch, options, setups)
    if _keeps_all(batch, options) or not _seeks_the_best(options, setups):
        return _unpruned(batch, options, setups)
    if setups[0].texts_only and _suits_one_call(batch, options):
        nbest = _in_one_call(batch, options)
    else:
        nbest = _step_by_step(batch, options, setups)
    return [  # pruning may have left a line no text
        group or _unpruned(batch.backend.batch([source]), options, [setup])[0]
        for group, source, setup in zip(nbest, batch.sources, setups, strict=True)
    ]


def _unpruned(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    return _step_by_step(batch, replace(options, search_threshold=0.0), setups)


def _keeps_all(batch: Batch, options: DecodingOptions) -> bool:
    return batch.backend.capabilities.ar_forward or options.varied


def _step_by_step(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    keeps_all, models = _keeps_all(batch, options), _sentence_models(batch, options)
    searched = batch.cached_search(setups, options, lambda: _search(batch, options, setups, models))
    # Eq. 7's terms depend on a reply's length, so they may change the order that the search found.
    is_final = not keeps_all and bool(models or not options.eq7_lambda)
    spell = batch.backend.vocabulary.text
    if is_final and setups[0].texts_only:
        return [best_texts(found, options, options.nbest, spell) for found in searched]
    count = options.nbest if is_final else finalist_count(options)
    best = [finalists(found, options, count, spell) for found in searched]
    return _with_backward(batch, best, options, slice(None if keeps_all else options.nbest))


def _seeks_the_best(options: DecodingOptions, setups: Sequence[SearchSetup]) -> bool:
    """Any other search needs the unlikely tokens that a threshold would prune."""
    asks_more = options.nbest > 1 or options.min_len > 1 or options.match_source_len
    return not asks_more and all(setup.is_plain for setup in setups)


def _suits_one_call(batch: Batch, options: DecodingOptions) -> bool:
    """Not if the batch will be searched again, which is quicker with its lattices kept."""
    backend = batch.backend
    return (
        batch.memo is None
        and (not options.eq7_lambda or options.scores_sentences and not options.echo_discount)
        and 0 < options.top_tokens <= MOST_TOP_TOKENS
        and backend.hands_over_scores
        and backend.language_model(options) is not None
    )


def _in_one_call(batch: Batch, options: DecodingOptions) -> NBest:
    """The best texts, as `best_texts` would find them."""
    backend, found = batch.backend, []
    lm = backend.language_model(options)
    for sources, scores in batch.graph_scores(options):
        length, vertices = sources.shape[1], scores.log_links.shape[1]
        longest = options.length_limit(length, backend.capabilities.longest)
        searcher = backend.searcher(
            graph_search(options, lm, 1),
            _length_weights(options),
            Shape(length, vertices, options.top_tokens, longest),
            lm,
            options.counts_path,
        )
        found += searcher(scores, sources)
    return [[Candidate(*text)] if text else [] for text in found]


def _search(
    batch: Batch,
    options: DecodingOptions,
    setups: Sequence[SearchSetup],
    models: Sequence[Model1Gains],
) -> Iterator[Hypotheses]:
    constraints, longest = setups[0].constraints, batch.backend.capabilities.longest
    weights = (gain_weight(options), needs_token_gains(options), options.scores_sentences)
    choice = (constraints.top_tokens(options), options.threshold, *weights)
    lattices = batch.cached(
        ("lattices", constraints, choice, options.backward_key),
        lambda: batch.graph_lattices(options, constraints),
    )
    lm = batch.backend.language_model(options)
    for row, (lattice, length) in enumerate(zip(lattices, batch.source_lengths, strict=True)):
        limit, model = options.length_limit(length, longest), models[row] if models else None
        yield search_lattice(lattice, options, lm, limit, setups[row], model)


def score(batch: Batch, replies: Sequence[Sequence[Tokens]], options: DecodingOptions) -> NBest:
    """Score each source's given replies as if the search had found them, in their order."""
    lm = batch.backend.language_model(options)
    token_sets = [[np.array(sorted({*reply}), np.int64) for reply in group] for group in replies]
    graphs = zip(batch.graph_lattices_for(token_sets, options), replies, strict=True)
    texts = [given_texts(lattices, group, options, lm) for lattices, group in graphs]
    return _with_backward(batch, texts, options, ranks=None)


def _sentence_models(batch: Batch, options: DecodingOptions) -> list[Model1Gains]:
    """IBM model 1 for each source if it is to score whole texts, and otherwise nothing."""
    if not (options.scores_sentences and (table := batch.backend.table(options))):
        return []
    return [Model1Gains(table, source, options.echo_discount) for source in batch.source_arrays]


def _sentence_scores(
    model: Model1Gains, placed: Placed, lengths: np.ndarray, once: bool
) -> BackwardScores:
    gains = sentence_gains(model, placed.tokens, lengths, once)
    return BackwardScores(gains + model.neutral(), gains)


def _with_backward(
    batch: Batch, groups: list[Texts], options: DecodingOptions, ranks: slice | None
) -> NBest:
    """The search knew no token's place in its reply. Now Eq. 7's terms can be exact."""
    if not options.eq7_lambda:
        return [as_candidates(texts, options, None, ranks) for texts in groups]
    placed = [Placed.of(texts.tokens, texts.lengths) for texts in groups]
    if models := _sentence_models(batch, options):
        lines = zip(models, placed, (texts.lengths for texts in groups), strict=True)
        scores = [_sentence_scores(*line, options.pays_once) for line in lines]
    else:
        scores = batch.backward_scores(placed, options)
    scored = zip(groups, scores, strict=True)
    return [as_candidates(texts, options, backward, ranks) for texts, backward in scored]


def as_lattice(
    log_links: np.ndarray,
    log_probs: np.ndarray,
    columns: np.ndarray,
    tokens: np.ndarray,
    gains: np.ndarray,
) -> GraphLattice:
    """Make a lattice of a network's scores, as `from_log_probs` takes them."""
    if (lattice := graph.from_log_probs(log_links, log_probs, columns, tokens, gains)) is None:
        raise NotFiniteError
    return lattice


def gain_weight(options: DecodingOptions) -> float:
    """What a gain counts beside the forward model's 1, when a vertex's best tokens are chosen.

    A threshold goes by probability, and leaves too few tokens for the gains to choose among.
    """
    if options.search_threshold:
        return 0.0
    return options.eq7_lambda / max(1 - options.eq7_lambda, 1e-6)  # finite even at λ = 1


def needs_token_gains(options: DecodingOptions) -> bool:
    """Whether a lattice's own gains count for anything."""
    return bool(gain_weight(options) if options.scores_sentences else options.eq7_lambda)


def finalist_count(options: DecodingOptions) -> int:
    """How many texts are scored exactly, and reranked where there is an AR model."""
    return max(options.global_candidates or options.search_beam, options.nbest)


def search_lattice(
    lattice: GraphLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    limit: int,
    setup: SearchSetup,
    sentence_model: Model1Gains | None = None,
) -> Hypotheses:
    """Search the lengths that the graph is at all likely to write, up to `limit` tokens.

    With a `sentence_model`, its gain of whole texts replaces the lattice's gains.
    """
    probs = length_probs(lattice, options.threshold)
    limit = longest_possible(probs, limit)
    shortest = options.shortest_within(limit)
    longest = min(limit, longest_likely(probs, max(shortest, setup.constraints.min_length)))
    search = graph_search(options, lm, options.nbest)
    gains = None
    if sentence_model:  # an unfinished text is expected to reach the likeliest length
        gains = SentenceGain.of(sentence_model, lattice.tokens, likeliest(probs, shortest, longest))
    tree = setup.run(search, lattice, lm, (shortest, longest), options.nbest, gains)
    return Hypotheses(tree, lattice.tokens, probs, lm is not None, setup)


def _ranked(
    hypotheses: Hypotheses, options: DecodingOptions, count: int, spell: Spell
) -> list[tuple[int, Candidate]]:
    """The best texts with their nodes. Of the token sequences of one text, only the best counts."""
    tree, lengths = hypotheses.tree, hypotheses.tree["length"]
    priors = hypotheses.log_priors(lengths)
    scores = across_lengths(tree["total"], lengths, priors, _length_weights(options))
    order = [scores.argmax()] if count == 1 else np.argsort(-scores, kind="stable")
    kept: dict[str, tuple[int, Candidate]] = {}
    for node in map(int, order):
        if len(kept) == count or not math.isfinite(score := scores.item(node)):
            break
        tokens = tuple(map(hypotheses.tokens.item, graph.lineage(tree, node)))
        kept.setdefault(spell(tokens) if count > 1 else "", (node, Candidate(tokens, score)))
    return list(kept.values())


def best_texts(
    hypotheses: Hypotheses, options: DecodingOptions, count: int, spell: Spell
) -> list[Candidate]:
    """Best first, by the search's own totals, and without the parts of their scores."""
    return [candidate for _, candidate in _ranked(hypotheses, options, count, spell)]


def finalists(hypotheses: Hypotheses, options: DecodingOptions, count: int, spell: Spell) -> Texts:
    """`best_texts`, with all that scores them."""
    tree = hypotheses.tree
    nodes = np.array([node for node, _ in _ranked(hypotheses, options, count, spell)], np.int64)
    tokens, lengths, forward, lm = graph.read_texts(tree, hypotheses.tokens, nodes)
    totals = tree["total"][nodes] + (1 - options.eq7_lambda) * hypotheses.setup.penalty(tokens)
    fluency = lm if hypotheses.with_lm else None
    return Texts(tokens, lengths, forward, fluency, hypotheses.log_priors(lengths), totals)


def given_texts(
    lattices: Iterable[GraphLattice],
    replies: Sequence[Tokens],
    options: DecodingOptions,
    lm: NgramModel | None,
) -> Texts:
    """Score replies from elsewhere, but for the backward term.

    Each has a lattice that holds its tokens. Those that share one are scored together.
    """
    tokens, lengths = padded(replies)
    shared: dict[int, tuple[GraphLattice, list[int]]] = {}
    for row, lattice in zip(range(len(replies)), lattices, strict=True):
        shared.setdefault(id(lattice), (lattice, []))[1].append(row)
    forward, shares = np.zeros((len(replies), tokens.shape[1] + 1)), np.zeros(len(replies))
    for lattice, rows in shared.values():
        choices = lattice.tokens.searchsorted(tokens[rows])
        forward[rows] = graph.text_log_probs(lattice, choices, lengths[rows])
        probs = np.append(length_probs(lattice), 0)  # of every length that it cannot write
        shares[rows] = probs.take(lengths[rows], mode="clip")
    fluency = graph.text_lm_scores(automaton_for(lm, tokens), tokens, lengths) if lm else None
    priors = np.log(shares.clip(graph.TINY))
    texts = Texts(tokens, lengths, forward, fluency, priors, np.zeros(0))
    return texts._replace(totals=_forward_terms(texts, options))


def as_candidates(
    texts: Texts, options: DecodingOptions, backward: BackwardScores | None, ranks: slice | None
) -> list[Candidate]:
    """Score the texts by the formula, and return these `ranks` of them, or else all in order."""
    totals, gains = texts.totals, None
    if backward is not None:
        gains, sums = graph.paid_gains(
            texts.tokens, texts.lengths, backward.gains, options.pays_once
        )
        totals = _forward_terms(texts, options) + options.eq7_lambda * sums
        if math.isnan(sums.sum()):
            raise NotFiniteError
    scores = across_lengths(totals, texts.lengths, texts.length_log_probs, _length_weights(options))
    rows = np.arange(len(scores)) if ranks is None else np.argsort(-scores, kind="stable")[ranks]
    ends = texts.lengths.cumsum().tolist()
    candidates = []
    for row in rows.tolist():
        length = int(texts.lengths[row])
        span = slice(ends[row] - length, ends[row])
        parts = NatScores(
            float(texts.length_log_probs[row]),
            texts.forward[row, :length],
            None if backward is None else backward.log_probs[span],
            None if gains is None else gains[span],
            None if texts.lm is None else texts.lm[row, : length + 1],
            float(totals[row]),
            float(texts.forward[row, length]),
        )
        tokens = tuple(texts.tokens[row, :length].tolist())
        candidates.append(Candidate(tokens, float(scores[row]), parts))
    return candidates


def _forward_terms(texts: Texts, options: DecodingOptions) -> np.ndarray:
    fluency = 0.0 if texts.lm is None else options.ngram_weight * texts.lm.sum(1)
    return (1 - options.eq7_lambda) * (texts.forward.sum(1) + fluency)


def _length_weights(options: DecodingOptions) -> LengthWeights:
    share = 1.0 - options.eq7_lambda
    reward, prior = share * options.length_reward, share * options.length_weight
    return LengthWeights(float(options.lenpen), reward, prior)
