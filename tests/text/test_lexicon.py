"""Learning a lexicon, and what truecasing and the search for names make of it."""

import pytest

from fairseq_mmi_nat.text.casing import Truecaser
from fairseq_mmi_nat.text.lexicon import Lexicon
from fairseq_mmi_nat.text.lexicon_learning import count_spellings, learn_lexicon
from fairseq_mmi_nat.text.names import NameFinder
from fairseq_mmi_nat.text.typography import sign_edits
from fairseq_mmi_nat.text.words import WORD, edited

PAIRS = 3 * [
    ("Wir essen den Schnee.", "We eat the snow."),
    ("Die Hunde essen nie.", "The dogs never eat."),
    ("Der Hund mag das Essen.", "The dog likes the food."),
    ("Dort liegt der Ball, sagt Tom.", "There lies the ball, says Tom."),
    ("Er sieht den Fußball in Quito.", "He sees the football in Quito."),
    ("Sie sagt: „Geht’s den Berg hinauf?“", 'She says, "Is it uphill?"'),
    ("Ich mag die USA und den Schutz.", "I like the USA and the protection."),
]


@pytest.fixture(scope="module")
def lexicon():
    return learn_lexicon(PAIRS, count_spellings(source for source, _ in PAIRS))


def recased(lexicon, text):
    return " ".join(Truecaser(lexicon, len).spellings(list(WORD.finditer(text))))


def test_what_is_learned(lexicon, tmp_path):
    assert set(lexicon.copied) == {"Tom", "Quito", "USA"}
    assert lexicon.collocations == ["das Essen"]
    assert {"den", "der"} <= lexicon.cues and "in" not in lexicon.cues
    assert (lexicon.stop, lexicon.target_script) == (".", "LATIN")
    lexicon.save(tmp_path / "lexicon.json")
    assert Lexicon.load(tmp_path / "lexicon.json") == lexicon


@pytest.mark.parametrize("change", [str.upper, str.lower, str.title, str])
def test_any_case_is_read_as_training_had_it(lexicon, change):
    for text in ("Wir essen das Essen", "Tom sieht den Fußball", "Der Hund mag die USA"):
        assert recased(lexicon, change(text)) == text


def test_only_odd_words_of_a_cased_sentence_change(lexicon):
    assert recased(lexicon, "Der hund mag den SCHNEE der USA") == "Der Hund mag den Schnee der USA"
    assert recased(lexicon, "Herr Nie mag die NASA") == "Herr Nie mag die NASA"
    assert recased(lexicon, "er mag den schneeball") == "Er mag den Schneeball"


def test_signs_take_the_forms_of_training(lexicon):
    text = 'Er\u00a0 sagt "geht\'s", « so » und »T\u2011Shirt« …'
    assert (
        edited(text, sign_edits(text, lexicon.signs)) == "Er sagt „geht’s“, „so“ und „T-Shirt“ ..."
    )


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Oberwinkler fährt nach Quito", ["Oberwinkler", "Quito"]),
        ("Er mag O'Neill und Frau Nie", ["O'Neill", "Frau", "Nie"]),
        ("Er liegt in Schneeberg", ["Schneeberg"]),
        ("Er sieht den Schneeberg", []),
        ("Er sieht den Gummiball und Schneeschutz", []),
        ("Er sieht Москва", []),  # which is no word of the target's script
    ],
)
def test_names_are_told_from_unseen_nouns(lexicon, text, names):
    words = list(WORD.finditer(text))
    found = NameFinder(lexicon, len).names(words, [word[0] for word in words])
    assert [text[start:end] for start, end, _ in found] == names


def test_a_fine_tuned_model_knows_the_words_of_both_corpora(lexicon):
    pairs = [("Das Konto ist leer.", "The account is empty.")]
    both = learn_lexicon(pairs, count_spellings(["Das Konto ist leer."])).extended(lexicon)
    assert (both.usual("KONTO"), both.usual("HUND"), both.is_complete) == ("Konto", "Hund", True)
