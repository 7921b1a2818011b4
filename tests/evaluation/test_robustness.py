"""The measures of robustness, on translators whose right figures are known."""

import re
import unicodedata
from random import Random

import pytest
from sacrebleu.metrics import BLEU

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.insertions import KINDS, insert
from fairseq_mmi_nat.evaluation.perturbations import joined, other_typography, paragraphs
from fairseq_mmi_nat.evaluation.robustness import Perturbed, measure_robustness

WORDS = ["Straße", "grüne", "T-Shirt", "geht's", '"Hund"', "zwischen", "am", "läuft", "Wasserfall"]
LINES = [f"Ein {' '.join(Random(n).sample(WORDS, 6))}." for n in range(60)]
SCRIPTS = {
    "german": LINES[:6],
    "chinese": ["我们明天去北京\uff0c然后回家。", "他有3个苹果。", "今天天气很好。"],
    "japanese": ["私は東京でコーヒーを飲みます。", "これはペンです。", "雨が降っている。"],
    "thai": ["ฉันชอบกินข้าว วันนี้อากาศดี", "เขาไปโรงเรียน", "น้ำเย็นมาก"],
    "hindi": ["मुझे किताबें पढ़ना पसंद है।", "वह विद्यालय जाता है।", "आज मौसम अच्छा है।"],
}


def measured(translate, lines=LINES):
    return measure_robustness(lines, lines, lambda texts: list(map(translate, texts)))


def things(kind, shape):
    made = (KINDS[kind](Random(seed)) for seed in range(500))
    return next((x, found) for x in made if (found := re.fullmatch(shape, x.text)))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_copy_keeps_everything_in_any_script(script):
    figures = measured(str, SCRIPTS[script])
    for name in ("clean", "joined", "capitals", "lower_case"):
        assert figures[name] == pytest.approx(100)
    assert [figures[kind] for kind in KINDS] == [1] * 6


def test_a_translator_that_knows_only_the_clean_lines_scores_only_there():
    figures = measured(lambda text: text if text in LINES else "")
    assert figures.pop("clean") == pytest.approx(100)
    assert len(figures) == 10 and not any(figures.values())


def test_joining_costs_nothing_by_itself():
    figures = measured(lambda text: text.replace("zwischen", "unter"))
    assert 20 < figures["clean"] < 90 and figures["joined"] == figures["clean"]


def test_a_translator_that_stops_after_a_sentence_loses_when_joined():
    figures = measured(lambda text: text.partition(".")[0] + ".")
    cuts = Perturbed(LINES).paragraphs
    firsts, wholes = [LINES[cut][0] for cut in cuts], [" ".join(LINES[cut]) for cut in cuts]
    assert figures["joined"] == pytest.approx(BLEU().corpus_score(firsts, [wholes]).score)
    assert figures["joined"] < 10 and figures["clean"] == pytest.approx(100)


def test_a_thing_that_is_written_twice_is_not_kept():
    figures = measured(lambda text: f"{text} {text}")
    assert [figures[kind] for kind in KINDS] == [0] * 6


def test_the_figure_is_the_share_of_its_own_kind():
    links = [text for text, _ in Perturbed(LINES).insertions["links"]]
    figures = measured(lambda text: text.replace("@", " @ "))
    assert 0 < figures["links"] == sum("@" not in text for text in links) / 50 < 1
    assert {figures[kind] for kind in KINDS if kind != "links"} == {1}


@pytest.mark.parametrize(
    ("kind", "shape", "kept", "lost"),
    [
        ("numbers", r"(\d{4})", ["in {0}.", "{0}年"], ["1{0}", "{0}.5", "3,{0}"]),
        ("numbers", r"(\d+):(\d+)", ["{0}.{1}", "{0} h {1}"], ["{0}{1}", "{1}:{0}"]),
        (
            "numbers",
            r"\$(\d),(\d+)\.(\d+)",
            ["{0}.{1},{2} $", "${0}{1}.{2}", "{0}\u202f{1},{2}$"],
            ["${0},{1}{2}", "€{0},{1}.{2}", "${1}.{2}"],
        ),
        ("tags", "<(b)>", ["<b> a </b>"], ["</b>a<b>", "<b>a", "< b>a</b>", "<b>a</b></b>"]),
        ("placeholders", r"(\{\w+\})", ["({0})"], ["{{{0}}}", "${0}"]),
        ("names", r"(\w)(\w+)", ["{0}{1}'s", "{0}{1}은"], ["{0}{1}s", "{0} {1}", "{1}"]),
    ],
)
def test_what_counts_as_kept(kind, shape, kept, lost):
    thing, found = things(kind, shape)
    assert [x for x in kept + lost if thing.is_kept(x.format(*found.groups()))] == kept


@pytest.mark.parametrize("kind", KINDS)
def test_an_insertion_cuts_no_word_and_changes_nothing_else(kind):
    for seed, line in enumerate([*LINES, *SCRIPTS["hindi"]]):
        text, thing = insert(line, kind, Random(seed))
        assert not thing.is_kept(line)
        if thing.closing:
            assert text.replace(thing.text, "").replace(thing.closing, "") == line
        else:
            before, _, after = text.partition(f" {thing.text}")
            assert before + after == line and after[0] in ' ."।'


def test_text_without_spaces_gets_none_and_is_cut_only_at_sure_boundaries():
    def places(line):
        pairs = (insert(line, "names", Random(seed)) for seed in range(40))
        return {text.replace(thing.text, "_") for text, thing in pairs}

    assert places("明天去北京、然后回家。") == {
        "明天去北京_、然后回家。",
        "明天去北京、然后回家_。",
    }
    assert places("私は東京です。") == {"私は_東京です。", "私は東京です_。"}
    assert places("我们 回家") == {"我们 _ 回家", "我们 回家 _"}


def test_a_thing_that_the_line_has_already_is_not_inserted():
    tags = {insert("a <b>c</b>", "tags", Random(seed))[1].text for seed in range(50)}
    assert len(tags) > 3 and "<b>" not in tags


def test_names_are_new_each_time_and_some_have_accents():
    names = [thing.text for _, thing in Perturbed(LINES).insertions["names"]]
    assert len(set(names)) == 50 and all(name.isalpha() and name.istitle() for name in names)
    assert 5 < sum(not name.isascii() for name in names) < 25


def test_paragraphs_hold_every_line_once_and_three_to_six_each():
    for count in range(1, 40):
        groups = [range(count)[cut] for cut in paragraphs(count, Random(count))]
        assert [line for group in groups for line in group] == list(range(count))
        assert all(min(3, count) <= len(group) <= 6 for group in groups)
    assert joined(["A.", "", "B. "]) == "A. B." and joined(["好。", "是。"]) == "好。是。"


def test_typography_changes_the_signs_and_no_letter():
    text = " ".join(LINES)
    changed = other_typography(text, Random(1))
    assert set("\u00a0\u2009\u00ad\u0308 ") <= set(changed) and not set("\"'-ü") & set(changed)
    letters = re.compile("[A-Za-zßäü]")
    assert letters.findall(unicodedata.normalize("NFC", changed)) == letters.findall(text)


def test_the_seed_decides_the_texts_and_each_is_translated_once():
    inputs = Perturbed(LINES).inputs()
    assert inputs == Perturbed(LINES).inputs() != Perturbed(LINES, 2).inputs()
    chinese = Perturbed(SCRIPTS["chinese"]).inputs()
    assert len(chinese) == len(set(chinese))
    assert [len(Perturbed(x).insertions["tags"]) for x in (LINES[:7], LINES * 10)] == [7, 100]


def test_blank_lines_have_no_insertions_and_unequal_sides_are_refused():
    assert not measured(str, ["", " "]).keys() & KINDS.keys()
    with pytest.raises(UserError, match="60 sources and 59 references"):
        measure_robustness(LINES, LINES[1:], list)
