"""What is found in a line, and where its marks go in a translation."""

import itertools
import random

import numpy as np
import pytest

from fairseq_mmi_nat.text.alignment import TOLL, UNIT, best_gap, best_stretch
from fairseq_mmi_nat.text.markup import find_marks
from fairseq_mmi_nat.text.spans import find_spans
from fairseq_mmi_nat.text.words import Edit, edited, moved


@pytest.mark.parametrize(
    "thing",
    [
        *("1987", "283,50", "1.234.567,89", "14:35", "3.5.2024", "2024-05-03", "12/31/99", "-5"),
        *("$5.99", "20 €", "50 %", "21°C", "+4930123456", "½", "٤٢", "v2.1.0", "A7", "5kg", "12a"),
        *("XK-4821-B", "ab-12-cd", "123e4567-e89b-12d3-a456-426614174000", "#4711"),
        *("https://example.com/a7?x=1&y=%20#top", "www.example.de", "example.org/a", "a@b.org"),
        *("{name}", "{0}", "{}", "{{ user.name }}", "${HOME}", "%{count}", "{n, plural, one {#}}"),
        *("%s", "%1$d", "%(count)d", "%.2f", "%@", "%1", "%PATH%", "$USER", "[NAME]", "&amp;"),
        *("@anna", "#sommer", "max_len", "bericht.pdf", "/usr/bin/env", r"C:\Users\a", "`ls -l`"),
        *("⟦W1⟧", "https://de.wikipedia.org/wiki/Hund_(Tier)", "wien.at", "os.path.join", "a.PDF"),
        *("550e8400-e29b-41d4-a716-abcdefabcdef", "3dfcab", "%zu", "%%", "$HOME/bin", "__init__"),
        *("5,- €", "US$10", "5 km/h", "AT&T"),
    ],
)
def test_a_thing_is_one_span(thing):
    for line in (f"Er sieht {thing} im Park.", f"Er sieht ({thing}).", f"他看到 {thing}。"):
        assert [line[start:end] for start, end, _ in find_spans(line)] == [thing]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("Ein 20-jähriger Mann", ["20"]),
        ("the 3rd 5-day trip of the 1990s", ["3", "5", "1990"]),
        ("am 3. Mai", ["3"]),
        ("사과3개를 2024년 и 2020г", ["3", "2024", "2020"]),
        ("看https://a.cn/x然后走https://a.cn/wiki/狗", ["https://a.cn/x", "https://a.cn/wiki/狗"]),
        ("Hallo :name, nimm --verbose & geh", [":name", "--verbose", "&"]),
        ("7 %(n)s, 7 %s, 7 ${n} und 7 %.", ["7", "%(n)s", "7", "%s", "7", "${n}", "7 %"]),
        ("Er und/oder sie, z. B. zu 100%ig", ["100%"]),
        ("Gut.Das ist ein T-Shirt: mehr.", []),
    ],
)
def test_words_stay_outside_the_spans(line, found):
    assert [line[start:end] for start, end, _ in find_spans(line)] == found


@pytest.mark.parametrize(
    ("line", "marks"),
    [
        ('a <A href="x>y">b</a> c', [('<A href="x>y">', "</a>"), ("</a>", '<A href="x>y">')]),
        ("<0>a</0>", [("<0>", "</0>"), ("</0>", "<0>")]),
        ("<b><i>a</b></i>", [("<b>", "</b>"), ("<i>", None), ("</b>", "<b>"), ("</i>", None)]),
        ("a **b** c", [("**", "**"), ("**", "**")]),
        ("[a](http://x.de)", [("[", "](http://x.de)"), ("](http://x.de)", "[")]),
        ("a 👨‍👩‍👧🇩🇪 b 1️⃣ :-)", [("👨‍👩‍👧🇩🇪", None), ("1️⃣", None), (":-)", None)]),
        ("x < y und z > 3, Lehrer*innen, 3*4*5, __init__.py, <a@b.de>, drücke <Enter>", []),
    ],
)
def test_marks_and_their_partners(line, marks):
    assert [(x.text, x.partner and x.partner.text) for x in find_marks(line)] == marks


def test_units_keep_words_and_numbers_whole():
    units = ["Tom's", "T-Shirt", ",", "14:35", "⟦W1⟧", "犬", "が", "ボール", "."]
    assert UNIT.findall("Tom's T-Shirt, 14:35 ⟦W1⟧ 犬がボール.") == units


@pytest.mark.parametrize("seed", range(30))
def test_stretches_and_gaps_are_the_best_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    links = rng.dirichlet(np.full(8, 0.3), 6)
    source = range(*sorted(rng.choice(7, 2, replace=False)))
    within = [range(0, 3), range(4, 8)]

    def gain(stretch):
        cells = itertools.product(range(6), stretch)
        return sum(links[i, j] * (1 if i in source else -1) for i, j in cells) - TOLL * len(stretch)

    options = [range(a, b + 1) for free in within for a in free for b in free if a <= b]
    assert gain(best_stretch(links, source, within)) == pytest.approx(max(map(gain, options)))

    def crossing(gap):
        return sum(links[i, j] for i, j in np.ndindex(6, 8) if (i < source.start) != (j < gap))

    found = best_gap(links, source.start, range(1, 7))
    assert crossing(found) == pytest.approx(min(map(crossing, range(1, 8))))


@pytest.mark.parametrize("seed", range(20))
def test_a_moved_place_keeps_its_character(seed):
    rng, text = random.Random(seed), "abcdefghijklmnopqrst"
    cuts = sorted(rng.sample(range(len(text)), 6))
    edits = [Edit(a, b, "#" * rng.randrange(4)) for a, b in zip(cuts[::2], cuts[1::2], strict=True)]
    new = edited(text, edits)
    places = [place for place, letter in enumerate(text) if letter in new]
    assert [new[place] for place in moved(places, edits)] == [text[place] for place in places]
