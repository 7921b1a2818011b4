"""Bans, openings, required words and sampling on small graphs, against brute force on texts."""

import re
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
from graphs import probability, random_graph, texts, total

from fairseq_mmi_nat.decoding.constraints import ConstraintCompiler
from fairseq_mmi_nat.decoding.options import DecodingOptions, checked_flags
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.search.constraints import phrases
from fairseq_mmi_nat.search.constraints.automata import NO_AUTOMATA, ConstraintAutomata, need_after
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.sampling import Sampler
from fairseq_mmi_nat.text.codec import TextCodec

SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>", "cat", "C@@", "at", "cat@@", "s", "dog"]
TOKENS, CODEC, LONGEST = range(4, len(SYMBOLS)), TextCodec(), 4
SEARCH = GraphSearch(10**6, 0.7, 0, 0.3, once=True)
ASKED = [
    {"ban_words": ["cat"]},
    {"ban_words": ["CATS", "dog  at"]},
    {"require_words": ["dog"]},
    {"require_words": ["s", "cat dog"]},
    {"require_words": ["dog\tcat"]},
    {"prefix": "dog cat"},
    {"prefix": "cat "},
    {"prefix": "dog", "require_words": ["at"], "ban_words": ["cat", "dog dog"]},
]


def obeys(text, ban_words=(), require_words=(), prefix=""):
    def whole(phrase):
        return r"\b.*\b".join(" ".join(part.split()) for part in phrase.split("\t"))

    return (
        not any(re.search(rf"\b{whole(x)}\b", text, re.IGNORECASE) for x in ban_words)
        and all(re.search(rf"\b{whole(x)}\b", text) for x in require_words)
        and f"{text} ".startswith(prefix)
    )


def spelt(choices):
    return CODEC.decode([SYMBOLS[TOKENS[choice]] for choice in choices])


@cache
def graph_and_totals():
    lattice = random_graph(0, 6, TOKENS)
    every = (y for n in range(1, LONGEST + 1) for y in product(range(len(TOKENS)), repeat=n))
    return lattice, {y: total(lattice, y, SEARCH, None) for y in every}


def finished(asked, search=SEARCH, sampler=None, count=1, lattice=None):
    control = ConstraintCompiler(Vocabulary(SYMBOLS, CODEC, 9)).compile(
        DecodingOptions(**checked_flags(asked))
    )
    lattice = lattice or graph_and_totals()[0]
    tree = SearchSetup(control, sampler).run(search, lattice, None, (1, LONGEST), count)
    return {y: t for y, t in zip(texts(tree), tree["total"], strict=True) if t > -np.inf}


def allowed(asked):
    """A finished word of a prefix has the model's own spelling, and a last @@ leaves no space."""
    fixed = [SYMBOLS.index(word) - TOKENS[0] for word in asked.get("prefix", "").split(" ")[:-1]]
    return {
        y: score
        for y, score in graph_and_totals()[1].items()
        if obeys(spelt(y), **asked) and [*y[: len(fixed)]] == fixed
    }


@pytest.mark.parametrize("asked", ASKED, ids=str)
def test_a_wide_beam_finds_the_texts_that_obey_and_no_other(asked):
    truth = allowed(asked)
    assert 0 < len(truth) < len(graph_and_totals()[1])
    assert finished(asked) == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize("asked", ASKED, ids=str)
def test_the_narrowest_beam_and_the_sampler_still_obey(asked):
    sampler = Sampler(np.random.default_rng(0), top_k=2)
    narrow = finished(asked, GraphSearch(1, 0.7, 0, 0.3, once=True))
    for found in (narrow, finished(asked, sampler=sampler, count=5)):
        truth = allowed(asked)
        assert found and found == pytest.approx({y: truth[y] for y in found}, abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_random_bans_match_as_a_regular_expression_does(seed):
    rng = np.random.default_rng(seed)
    pieces = ["a", "b", " a", " B", " ", "ab", "-", "A b"]
    banned = [re.sub(" +", " ", "".join(rng.choice([*"aab "], 4))).strip() or "a" for _ in range(3)]
    rules = ConstraintAutomata(
        phrases.token_spellings(pieces), phrases.banning(banned), NO_AUTOMATA.forced, 2
    )
    for tokens in rng.integers(len(pieces), size=(200, 6)).tolist():
        text = " ".join("".join(pieces[token] for token in tokens).split())
        assert (need_after(rules, tokens) == 0) == obeys(text, banned), (banned, text)


@pytest.mark.parametrize(
    ("banned", "pieces", "is_allowed"),
    [
        ("straße", [" STRA", "SSE", "!"], False),
        ("ΟΔΟΣ", [" οδ", "ος"], False),
        ("istanbul", [" İst", "anbul"], False),
        ("café", [" cafe", "\u0301"], False),
        ("cafe", [" cafe", "\u0301"], True),
        ("don't", [" Don", "\u2019", "t"], False),
        ("cat", [" ｃａｔ"], False),
        ("cat", [" c\u00ad", "at"], False),
        ("cat", [" cat", "'s"], False),
        ("cat", [" con", "cat"], True),
        ("कम", [" कम", "ी"], True),
        ("猫", ["小猫", "很"], False),
        ("小猫", ["小", "狗猫"], True),
    ],
)
def test_a_ban_holds_in_any_script(banned, pieces, is_allowed):
    rules = ConstraintAutomata(
        phrases.token_spellings(pieces), phrases.banning([banned]), NO_AUTOMATA.forced, 2
    )
    assert (need_after(rules, range(len(pieces))) == 0) == is_allowed


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"require_words": ["owl"]}, "cannot spell 'owl'"),
        ({"require_words": ["cat"], "ban_words": ["Cat"]}, "both required and banned"),
        ({"prefix": "cat dog", "ban_words": ["cat"]}, "opening holds a banned word"),
        ({"require_words": ["cat " * 101]}, "at least 101 tokens"),
    ],
)
def test_what_no_text_can_meet_is_named(asked, cause):
    assert (
        cause
        in ConstraintCompiler(Vocabulary(SYMBOLS, CODEC, 9))
        .compile(DecodingOptions(**checked_flags(asked)))
        .problem
    )


def ancestral(lattice, temperature=1.0, top_k=-1, top_p=-1.0):
    """Each text's chance if every token is drawn from the graph's own next-token distribution."""
    chances, open_texts, width = {}, {(): 1.0}, len(lattice.tokens)
    while open_texts:
        y, chance = open_texts.popitem()
        probs = [probability(lattice, (*y, c), False) * (len(y) < LONGEST) for c in range(width)]
        probs = np.array([*probs, probability(lattice, y) * bool(y)]) ** (1 / temperature)
        probs /= probs.sum()
        likelier = np.array([(probs[probs > p].sum(), (probs > p).sum()) for p in probs])
        probs *= likelier[:, 0] < top_p if top_p > 0 else (likelier[:, 1] < top_k) | (top_k < 0)
        *onward, chances[y] = chance * probs / probs.sum()
        open_texts |= {(*y, c): p for c, p in enumerate(onward) if p > 0}
    return chances


def distance(asked, lattice, chances, draws=1200, **cuts):
    """The total variation between the draws and `chances`."""
    sampler, search = Sampler(np.random.default_rng(1), **cuts), GraphSearch()
    drawn = Counter(y for _ in range(draws) for y in finished(asked, search, sampler, 1, lattice))
    assert all(chances[y] > 0 for y in drawn)
    return sum(abs(drawn[y] / draws - chance) for y, chance in chances.items()) / 2


@pytest.mark.parametrize("cuts", [{}, {"temperature": 0.4}, {"top_k": 2}, {"top_p": 0.6}], ids=str)
def test_samples_come_as_often_as_brute_force_says(cuts):
    lattice = random_graph(2, 7, (4, 9))
    chances, plain = ancestral(lattice, **cuts), ancestral(lattice)
    assert distance({}, lattice, chances, **cuts) < 0.06
    assert not cuts or sum(abs(chances.get(y, 0) - plain[y]) for y in plain) / 2 > 0.15
