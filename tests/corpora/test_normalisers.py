import random

import pytest

from fairseq_mmi_nat.corpora.normalise import NORMALISERS


@pytest.mark.parametrize(
    ("text", "li2016", "opus"),
    [
        ("Mr. Lee, I don’t!", "mr . lee i don 't !", "Mr. Lee , I don 't !"),
        ("Pay $5,000 at 3:15…", "pay 5 000 at 3 15 ...", "Pay $ 5,000 at 3:15 ..."),
        ("“Well-fed”—or not?", "well fed or not ?", '" Well-fed " -- or not ?'),
        ("Get 'em goin', boys'", "get 'em goin boys", "Get 'em goin ' , boys '"),
        ("Say 'it isn't so'.", "say it isn 't so .", "Say ' it isn 't so ' ."),
        ("Cafe\u0301 ¦ a ⁇.", "café ¦ a ⁇ .", "Café ¦ a ⁇ ."),
    ],
)
def test_text_looks_like_the_corpus(text, li2016, opus):
    assert NORMALISERS["li2016"](text) == li2016
    assert NORMALISERS["opus"](text) == opus
    assert NORMALISERS["opus-lower"](text) == opus.lower()


def test_romanian_has_one_spelling_of_two_letters_and_changes_nothing_else():
    commas = "\u0218\u0219\u021a\u021b"
    decomposed = ("".join(letter + mark for letter in "SsTt") for mark in "\u0326\u0327")
    for spelling in (commas, "\u015e\u015f\u0162\u0163", *decomposed):
        assert NORMALISERS["romanian"](f"a{spelling}i") == f"a{commas}i"
    other = " Ça  „fa\u0306ră”\tc\u0327, s\u030c î… ’ "
    assert NORMALISERS["romanian"](other) == other


@pytest.mark.parametrize("name", NORMALISERS)
def test_normalising_twice_changes_nothing(name):
    pieces = [*"aAsté İß19.,:;-'’\"“?!…—$_¦⁇\u0301\u00ad\t  ", "Mr", "em", "n't", "U.S.", "..."]
    pieces += "\u015f\u0326\u0327"
    generator = random.Random(1)
    for _ in range(5000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 12)))
        once = NORMALISERS[name](text)
        assert NORMALISERS[name](once) == once, text
