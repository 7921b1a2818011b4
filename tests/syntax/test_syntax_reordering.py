"""Instances, orientation models, n-best orders and Kendall's tau."""

import math
import random
from itertools import product

import pytest
from scipy.stats import kendalltau
from syntax_fixtures import make_pair, random_pair, random_tree

from fairseq_mmi_nat.syntax import kendall
from fairseq_mmi_nat.syntax.binarize import Binarizer
from fairseq_mmi_nat.syntax.corpus import parse_sentence
from fairseq_mmi_nat.syntax.nbest import best_permutations, best_plans
from fairseq_mmi_nat.syntax.orders import compose
from fairseq_mmi_nat.syntax.orientation import Point, is_inverted, link_probabilities, orientations
from fairseq_mmi_nat.syntax.reorderer import train_reorderer
from fairseq_mmi_nat.syntax.trees import bottom_up, phrase_node, tag_node


def all_orders(node, odds):
    if not node.children:
        return [(1.0, (node.start,))]
    if len(node.children) == 1:
        return all_orders(node.children[0], odds)
    inverted = 1 / (1 + math.exp(-odds[node]))
    return [
        order
        for (p, a), (q, b) in product(*(all_orders(child, odds) for child in node.children))
        for order in [(p * q * (1 - inverted), a + b), (p * q * inverted, b + a)]
    ]


def random_case(seed, length):
    rng = random.Random(seed)
    tree = Binarizer(rng.choice(["left", "right"])).binarize(random_tree(rng, 0, length))
    return tree, {node: rng.gauss(0, 2) for node in bottom_up(tree)}


@pytest.mark.parametrize("words", ["abcdefg", "abaabba"])
def test_the_n_best_orders_are_the_true_ones(words):
    for seed in range(100):
        length, n = 1 + seed % 7, 1 + seed % 9
        tree, odds = random_case(seed, length)
        by_text = {}
        for probability, positions in sorted(all_orders(tree, odds), reverse=True):
            by_text.setdefault(tuple(words[i] for i in positions), (probability, positions))
        probabilities, orders = zip(*list(by_text.values())[:n], strict=True)
        found = best_permutations(tree, words, odds.get, n)
        assert tuple(order.positions for order in found) == orders
        assert [math.exp(order.log_prob) for order in found] == pytest.approx(probabilities)
        assert all(sorted(order.positions) == list(range(length)) for order in found)


def test_unpruned_plans_spell_every_order_once_with_its_probability():
    words, split = "abcdefghi", 0
    for seed in range(40):
        tree, odds = random_case(seed, len(words))
        plans = best_plans(tree, words, odds.get, n=256, split_above=5)
        split += len(plans[0].clauses) > 1
        spelled = [
            (" ".join(o.text for o in choice), plan.log_prob + sum(o.log_prob for o in choice))
            for plan in plans
            for choice in product(*plan.clauses)
        ]
        expected = {
            " ".join(words[i] for i in order): math.log(p) for p, order in all_orders(tree, odds)
        }
        assert len(spelled) == len(expected)
        assert dict(spelled) == pytest.approx(expected)
        assert spelled[0][0] == max(expected, key=expected.get)

        rng = random.Random(seed)
        scores = {o.text: rng.gauss(0, 1) for plan in plans for c in plan.clauses for o in c}
        total, chosen = max(
            (0.3 * plan.log_prob + sum(scores[o.text] + 0.3 * o.log_prob for o in choice), choice)
            for plan in plans
            for choice in product(*plan.clauses)
        )
        assert compose(plans, scores, 0.3) == (pytest.approx(total), list(chosen))
    assert split > 3


def test_only_long_sentences_are_split_at_clauses():
    sentence = parse_sentence(
        "we ate the fish and they drank the tea .",
        "(S (S (NP we) (VP ate the fish)) (CC and) (S (NP they) (VP drank the tea)) (. .))",
    )
    tree = Binarizer("left").binarize(sentence.tree)

    def clauses(split_above):
        plans = best_plans(tree, sentence.words, lambda node: -1.0, 3, split_above)
        return [clause[0].text for clause in plans[0].clauses], len(plans)

    assert clauses(10) == ([" ".join(sentence.words)], 1)
    assert clauses(5) == (["we ate the fish and", "they drank the tea ."], 3)


def test_a_tree_deeper_than_the_recursion_limit():
    length = 1200
    flat = phrase_node("S", [tag_node("NN", position) for position in range(length)])
    tree = Binarizer("right").binarize(flat)
    (plan,) = best_plans(tree, list(map(str, range(length))), lambda node: 1.0, 1, 30)
    assert plan.clauses[0][0].text == " ".join(map(str, reversed(range(length))))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ({0: 1, 1: 1}, {2: 1}, False),
        ({3: 1}, {1: 1, 2: 1}, True),
        ({}, {1: 1}, None),
        ({1: 1}, {1: 1}, None),
        ({0: 0.9, 5: 0.1}, {3: 0.5}, False),
        ({0: 0.1, 5: 0.9}, {3: 0.5}, True),
        ({0: 0.01, 4: 0.5}, {3: 0.2, 6: 0.9}, False),
        ({0: 0.1, 1: 0.2, 5: 0.9}, {3: 0.5}, None),
    ],
)
def test_the_least_probable_points_are_dropped_before_giving_up(left, right, expected):
    left, right = ([Point(*point) for point in side.items()] for side in (left, right))
    assert is_inverted(left, right) is expected


def test_link_probabilities_come_from_the_corpus():
    noisy = make_pair("eat fish", "(VP (VB eat) (NN fish))", "wa sakana taberu", "0-0 0-2 1-1")
    for usual, inverted in [("taberu", True), ("wa", False)]:
        links = link_probabilities([noisy, make_pair("eat", "(VB eat)", usual, "0-0")])
        assert [found for _, found in orientations(noisy.source.tree, noisy, links)] == [inverted]


def verb_pair(verb, links):
    return make_pair(f"{verb} it", f"(VP (VB {verb}) (NN it))", "x y", links)


def test_rules_give_relative_frequencies_and_maxent_tells_words_apart():
    pairs = [verb_pair("eat", "0-1 1-0")] * 60 + [verb_pair("be", "0-0 1-1")] * 20

    def best(orientation, pair):
        reorderer = train_reorderer(pairs, Binarizer("left"), orientation)
        return reorderer.plans(pair.source, 1, 30)[0].clauses[0][0]

    assert best("rules", pairs[-1]).text == "it be"
    assert math.exp(best("rules", pairs[-1]).log_prob) == pytest.approx(0.75)
    assert [best("maxent", pair).text for pair in (pairs[0], pairs[-1])] == ["it eat", "be it"]


@pytest.mark.parametrize("orientation", ["rules", "maxent"])
def test_a_corpus_without_inversions_is_learnable(orientation):
    pair = verb_pair("be", "0-0 1-1")
    reorderer = train_reorderer([pair] * 3, Binarizer("left"), orientation)
    kept, inverted = reorderer.plans(pair.source, 8, 30)[0].clauses[0]
    assert kept.text == "be it"
    assert math.exp(kept.log_prob) + math.exp(inverted.log_prob) == pytest.approx(1)


def test_tau():
    order = random.Random(0).sample(range(9), 9)
    ranks = kendall.target_ranks((i, i) for i in range(9))
    assert kendall.kendall_tau(order, ranks) == pytest.approx(kendalltau(order, range(9))[0])
    # Words 0 and 1 tie, 2 is unaligned, and four of the five other pairs agree.
    ranks = kendall.target_ranks([(0, 0), (0, 2), (1, 1), (3, 5), (4, 4)])
    assert kendall.kendall_tau(range(5), ranks) == pytest.approx(3 / 5)


def test_the_tree_oracle_is_the_best_reachable_order():
    for seed in range(60):
        pair = random_pair(random.Random(seed), 7)
        tree, ranks = Binarizer("head").binarize(pair.source.tree), kendall.target_ranks(pair.links)
        reachable = all_orders(tree, dict.fromkeys(bottom_up(tree), 0.0))
        best = max(kendall.kendall_tau(order, ranks) for _, order in reachable)
        oracle = kendall.oracle_positions(tree, pair.source.words, ranks)
        assert kendall.kendall_tau(oracle, ranks) == pytest.approx(best)
