"""The pairs that `prepare` adds to a translation corpus."""

from collections import Counter

import pytest

from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.augmentation import augmented
from fairseq_mmi_nat.text.lexicon_learning import count_spellings, learn_lexicon
from fairseq_mmi_nat.text.spans import ALL_SLOTS

import phrasebook
from commands import mmi_nat, refusal
from synthetic import write_corpus

PAIRS = phrasebook.pairs(1200, 1)
GLOSSES = phrasebook.NOUNS | phrasebook.VERBS | phrasebook.PARTICIPLES | phrasebook.COLOURS
GLOSSES |= {f"{colour}n": english for colour, english in phrasebook.COLOURS.items()}
GLOSSES |= {"der": "the", "den": "the", "hat": "has", "um": "at"}


@pytest.fixture(scope="module")
def added():
    return augmented(PAIRS, learn_lexicon(PAIRS, count_spellings(x for x, _ in PAIRS)))


def words(text):
    return text.strip(".!").lower().split()


def test_the_new_pairs_are_translations(added):
    glosses = {german.lower(): english for german, english in GLOSSES.items()}
    right = [
        Counter(glosses.get(word, word) for word in words(source)) == Counter(words(target))
        for source, target in added
    ]
    assert sum(right) > 0.95 * len(added)


def test_there_are_slots_words_and_phrases(added):
    kinds = Counter("slots" if "⟦" in x else "phrase" if " " in x else "word" for x, _ in added)
    assert kinds["slots"] == 108 and kinds["phrase"] > 50 and kinds["word"] > 15
    for source, target in added:
        assert all(source.count(slot) == target.count(slot) <= 1 for slot in ALL_SLOTS)


def prepare(folder, *flags):
    splits = {"train": PAIRS, "valid": [("Tom lacht.", "Tom laughs.")]}
    text = write_corpus(folder / "text", splits)
    mmi_nat("prepare", *text, "--out", folder, "--overwrite", *flags)
    return Run(folder)


def test_prepare_augments_only_the_training_set_and_only_if_wanted(tmp_path, added):
    run, plain = prepare(tmp_path / "a"), prepare(tmp_path / "b", "--no-augment")
    assert (run.has_slots, plain.has_slots) == (True, False)
    sizes = [len(x.binarised(split, "src")) for x in (run, plain) for split in ("train", "valid")]
    assert sizes == [len(PAIRS) + len(added), 1, len(PAIRS), 1]
    assert not prepare(tmp_path / "c", "--init", plain.folder).has_slots


def test_a_trained_run_keeps_the_dictionary_of_its_checkpoints(tmp_path):
    before = prepare(tmp_path, "--no-augment").dictionary.symbols
    (tmp_path / "dag").mkdir()
    (tmp_path / "dag/checkpoint_last.pt").touch()
    assert prepare(tmp_path).dictionary.symbols == before


def test_dialogue_is_not_augmented(tmp_path):
    text = write_corpus(tmp_path)
    flags = ["--out", tmp_path / "run", "--kind", "dialogue", "--augment"]
    assert "--augment is for translation" in refusal("prepare", *text, *flags)
