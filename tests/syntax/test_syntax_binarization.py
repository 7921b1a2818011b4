"""Binarization, rule extraction and EM against enumeration."""

import math
import random
from collections import Counter
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from syntax_fixtures import make_pair, random_pair, shape

from fairseq_mmi_nat.syntax import em
from fairseq_mmi_nat.syntax.binarize import Binarizer, parallel_binarize
from fairseq_mmi_nat.syntax.corpus import Pair, Sentence, parse_sentence
from fairseq_mmi_nat.syntax.ghkm import MAX_RULES_PER_NODE, Alignment, extract_rules
from fairseq_mmi_nat.syntax.trees import bottom_up, phrase_node, tag_node, virtual_label

PAIRS = [random_pair(random.Random(seed), 2 + seed % 6) for seed in range(150)]


def admissible(pair, start, end):
    inside = [t for s, t in pair.links if start <= s < end]
    outside = [t for s, t in pair.links if not start <= s < end]
    return bool(inside) and not any(min(inside) <= t <= max(inside) for t in outside)


def all_binarizations(node, factorizable):
    def may_group(children):
        return any(factorizable(a.start, b.end) for a, b in combinations(children, 2))

    def divide(label, children):
        ways = []
        if may_group(children[:-1]):
            ways += [[part, children[-1]] for part in divide(virtual_label(label), children[:-1])]
        if may_group(children[1:]):
            ways += [[children[0], part] for part in divide(virtual_label(label), children[1:])]
        return [phrase_node(label, way) for way in ways or [children]]

    if not node.children:
        return [node]
    below = product(*(all_binarizations(child, factorizable) for child in node.children))
    return [tree for children in below for tree in divide(node.label, children)]


def unpack(node):
    return [
        f"({node.label} {' '.join(parts)})"
        for option in node.options
        for parts in product(*map(unpack, option))
    ] or [f"({node.label} {node.start})"]


def as_forest(tree):
    """The forest that holds only this tree."""
    return parallel_binarize(tree, lambda *span: False)


def derivation_forest(pair):
    return extract_rules(parallel_binarize(pair.source.tree, Alignment(pair).admissible), pair)


def derivations(forest, node=None):
    """Each derivation as its (node, rule) steps in pre-order."""
    node = node or list(forest)[-1]
    return [
        sum(parts, ((node, application.rule),))
        for application in forest[node]
        for parts in product(*(derivations(forest, tail) for tail in application.tails))
    ]


def rule_sequences(forest):
    return [tuple(rule for _, rule in steps) for steps in derivations(forest)]


@pytest.mark.parametrize(
    ("method", "label", "expected"),
    [
        ("left", "VP", "(VP (@VP (@VP (VB 0) (DT 1)) (JJ 2)) (NN 3))"),
        ("right", "VP", "(VP (VB 0) (@VP (DT 1) (@VP (JJ 2) (NN 3))))"),
        ("head", "VP", "(VP (@VP (@VP (VB 0) (DT 1)) (JJ 2)) (NN 3))"),
        ("head", "NP", "(NP (VB 0) (@NP (DT 1) (@NP (JJ 2) (NN 3))))"),
        ("head", "ADJP", "(ADJP (VB 0) (@ADJP (DT 1) (@ADJP (JJ 2) (NN 3))))"),
    ],
)
def test_simple_binarizations(method, label, expected):
    tree = parse_sentence("a b c d", f"({label} (VB a) (DT b) (JJ c) (NN d))").tree
    assert shape(Binarizer(method).binarize(tree)) == expected


def test_head_binarization_keeps_the_head_in_the_lower_part():
    tree = parse_sentence("a b c d", "(S (NP a) (VP b) (PP c) (. d))").tree
    binary = Binarizer("head").binarize(tree)
    assert shape(binary) == "(S (NP 0) (@S (@S (VP 1) (PP 2)) (. 3)))"
    assert {node.head for node in bottom_up(binary) if node.children} == {1}


def test_the_forest_holds_exactly_the_allowed_binarizations():
    limited = 0
    for pair in PAIRS:
        tree = pair.source.tree
        free = unpack(parallel_binarize(tree, lambda *span: True)[-1])
        assert sorted(free) == sorted(map(shape, all_binarizations(tree, lambda *span: True)))
        assert len(set(free)) == math.prod(
            2 ** max(0, len(node.children) - 2) for node in bottom_up(tree)
        )
        assert {shape(Binarizer(m).binarize(tree)) for m in ("left", "right", "head")} <= set(free)

        aligned = unpack(parallel_binarize(tree, Alignment(pair).admissible)[-1])
        allowed = all_binarizations(tree, lambda *span, pair=pair: admissible(pair, *span))
        assert sorted(aligned) == sorted(map(shape, allowed))
        limited += len(aligned) < len(free)
    assert limited > 20


def test_rules_of_an_example_worked_by_hand():
    # "not" links to both sides of "va", so the RB is inadmissible. "!" is unaligned.
    pair = make_pair(
        "he does not go",
        "(S (NP (PRP he)) (VP (AUX does) (RB not) (VB go)))",
        "il ne va pas !",
        "0-0 2-1 2-3 3-2",
    )
    shared = {
        ("(S x0:NP x1:VP )", "x0 x1 '!'"),
        ("(NP x0:PRP )", "x0"),
        ("(PRP he )", "'il'"),
        ("(VB go )", "'va'"),
    }

    def rules(forest):
        return {(rule.source, " ".join(rule.target)) for rule in sum(rule_sequences(forest), ())}

    assert rules(extract_rules(as_forest(pair.source.tree), pair)) == shared | {
        ("(VP (AUX does ) (RB not ) x0:VB )", "'ne' x0 'pas'")
    }
    assert rules(derivation_forest(pair)) == shared | {
        ("(VP (AUX does ) x0:@VP )", "x0"),
        ("(@VP (RB not ) x0:VB )", "'ne' x0 'pas'"),
    }


def test_the_derivation_forest_holds_the_derivation_of_each_binarization_once():
    def generate(rules):
        rule = next(rules)
        below = {f"x{i}": generate(rules) for i in range(rule.source.count(":"))}
        return [word for symbol in rule.target for word in below.get(symbol, [symbol[1:-1]])]

    for pair in PAIRS:
        trees = all_binarizations(pair.source.tree, Alignment(pair).admissible)
        expected = {rule_sequences(extract_rules(as_forest(tree), pair))[0] for tree in trees}
        assert sorted(rule_sequences(derivation_forest(pair))) == sorted(expected)
        for rules in expected:
            assert tuple(generate(iter(rules))) == pair.target


@pytest.mark.parametrize(
    ("targets", "derivation_nodes"),
    [
        (range(40), 40 + 780),
        # The admissible runs are the two middle words, all but the first word, and the root.
        ([*range(0, 38, 2), 38, 39, *range(1, 38, 2)], 40 + 3),
    ],
)
def test_a_flat_node_of_40_children_stays_polynomial(targets, derivation_nodes):
    tree = phrase_node("NP", [tag_node("NN", position) for position in range(40)])
    assert len(parallel_binarize(tree, lambda *span: True)) == 40 + 40 * 39 // 2
    pair = Pair(Sentence(("a",) * 40, tree), ("x",) * 40, tuple(enumerate(targets)))
    forest = derivation_forest(pair)
    assert len(forest) == derivation_nodes
    assert max(map(len, forest.values())) <= 2


def test_choices_in_many_inadmissible_siblings_are_capped():
    # Each of 30 phrases can go left or right, and its last word links to one shared target.
    phrases = [phrase_node("NP", [tag_node("NN", 4 * i + j) for j in range(4)]) for i in range(30)]
    links = tuple((position, 0 if position % 4 == 3 else position + 1) for position in range(120))
    pair = Pair(Sentence(("a",) * 120, phrase_node("S", phrases)), ("x",) * 121, links)
    assert max(map(len, derivation_forest(pair).values())) == MAX_RULES_PER_NODE


def test_inside_outside_and_viterbi_equal_enumeration():
    forests = [derivation_forest(pair) for pair in PAIRS]
    corpus = em.pack(forests)
    log_probs = np.random.default_rng(0).normal(size=len(corpus.rules))
    weight = dict(zip(corpus.rules, np.exp(log_probs), strict=True))
    expected, log_likelihood, best = Counter(), 0.0, 0.0
    counts, total = em.expected_counts(corpus.graph, log_probs)
    chosen = set(em.best_runs(corpus, log_probs))
    for forest in forests:
        every = derivations(forest)
        weights = [math.prod(weight[rule] for _, rule in steps) for steps in every]
        log_likelihood += math.log(sum(weights))
        own = chosen & {node.run for node in forest}
        for steps, value in zip(every, weights, strict=True):
            for _, rule in steps:
                expected[rule] += value / sum(weights)
            if own == {n.run for n, _ in steps if n.label[0] == "@"}:
                best += math.isclose(value, max(weights))
    assert best == len(forests)
    assert total == pytest.approx(log_likelihood)
    assert counts == pytest.approx([expected[rule] for rule in corpus.rules])


def test_the_likelihood_never_falls():
    corpus = em.pack(map(derivation_forest, PAIRS))
    log_probs, history = em.initial_log_probs(corpus), []
    for _ in range(30):
        counts, log_likelihood = em.expected_counts(corpus.graph, log_probs)
        history.append(log_likelihood)
        log_probs = em.maximize(corpus, counts)
    assert all(later >= earlier - 1e-9 for earlier, later in pairwise(history))
    assert history[0] + 1 < history[-1] < 0


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ("0-1 1-0 2-2", "(NP (@NP (DT 0) (JJ 1)) (NN 2))"),
        ("0-0 1-2 2-1", "(NP (DT 0) (@NP (JJ 1) (NN 2)))"),
    ],
)
def test_a_few_clear_pairs_decide_the_ambiguous_ones_and_new_input(links, expected):
    brackets = "(NP (DT a) (JJ b) (NN c))"
    clear = [make_pair("a b c", brackets, "x y z", links) for _ in range(3)]
    ambiguous = [make_pair("a b c", brackets, "x y z", "0-0 1-1 2-2") for _ in range(10)]
    binarizer = em.learn_binarizer(clear + ambiguous, iterations=20)
    assert sorted(binarizer.counts["NP = DT JJ NN"]) == [0, 13]
    assert shape(binarizer.binarize(parse_sentence("a b c", brackets).tree)) == expected
