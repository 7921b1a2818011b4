"""Translating lines as people write them, with a model of `phrasebook.py`."""

import itertools
import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.decoding.translation.constraints import in_order
from fairseq_mmi_nat.decoding.translation.stand_ins import StandIns

import phrasebook
from commands import best_texts, generate, mmi_nat

FROZEN = Path(__file__).parent.parent / "frozen"
PACK = FROZEN / "packs/sixth-format.mmi"
DOG, BIRD = "Der Hund sieht den Ball.", "Der rote Vogel malt den Tisch."
THE_DOG, THE_BIRD = "The dog sees the ball.", "The red bird paints the table."
THE_RED_BALL = "The dog sees the red ball."


@pytest.fixture(scope="module")
def model():
    return fairseq_mmi_nat.load(PACK)


@pytest.fixture(scope="module")
def phrasebook_run(tmp_path_factory):
    return Path(shutil.copytree(FROZEN / "phrasebook", tmp_path_factory.mktemp("real") / "run"))


CASES = {
    f"{DOG}  {BIRD}\t{DOG}": f"{THE_DOG}  {THE_BIRD}\t{THE_DOG}",
    f" - {DOG}\n2. ({BIRD}) *** ": f" - {THE_DOG}\n2. ({THE_BIRD}) *** ",
    f"„{DOG} {BIRD}“": f"„{THE_DOG} {THE_BIRD}“",
    f"{DOG} {BIRD}".lower(): f"{THE_DOG} {THE_BIRD}",
    "DER GROSSE HUND SIEHT DEN FUSS.": "THE BIG DOG SEES THE FOOT.",
    "Der Hund sieht den BALL.": THE_DOG,
    "Der\u00a0Hund\u2009sieht den gru\u0308nen Gar\u00adten.": "The dog sees the green garden.",
    "Der Hund sieht den Ball?!": "The dog sees the ball?!",
    "Der Hund sieht den Ball": "The dog sees the ball",
    "Der Hund sieht den Ball um 14:35.": "The dog sees the ball at 14:35.",
    "Der Hund sieht den Ball um 7.": "The dog sees the ball at 7.",
    "{name} sucht https://a.de/B?c=1.": "{name} seeks https://a.de/B?c=1.",
    "TOM SUCHT info@example.org.": "TOM SEEKS info@example.org.",
    "Zoë O'Neill hat Quedlinburg gemalt.": "Zoë O'Neill has painted Quedlinburg.",
    "Tom hat <a href='x.y'>den <b>Ball</b></a> <i>gekauft</i>.": (
        "Tom has <i>bought</i> <a href='x.y'>the <b>ball</b></a>."
    ),
    f"<p><b>{DOG} Der rote</b> Vogel malt den Tisch.</p>": (
        f"<p><b>{THE_DOG} The red</b> bird paints the table.</p>"
    ),
    "Der Hund 🐶 sieht den Ball™. 👍": "The dog 🐶 sees the ball™. 👍",
    "<td>Hund</td><td>Garten</td>": "<td>Dog</td><td>Garden</td>",
    "Tom hat (den Ball) gekauft. (Eva malt Tom.) [Eva sucht Tom.]": (
        "Tom has bought (the ball). (Eva paints Tom.) [Eva seeks Tom.]"
    ),
    "Der Hund[1] sieht<sup>2</sup> <a@b.de>.": "The dog[1] sees<sup>2</sup> <a@b.de>.",
    "- [x] Der _rote_ Vogel malt ![den Tisch](a_(b).png).": (
        "- [x] The _red_ bird paints ![the table](a_(b).png)."
    ),
    "| Hund | **Garten** |": "| Dog | **Garden** |",
    f"{DOG}\\N{BIRD}": f"{THE_DOG}\\N{THE_BIRD}",
    "rote": "red",
} | {line: line for line in ("-", "42", "* * *", "?", "\u200b", "👍", "  ", "", "{a} <br> 3,50 €")}


def test_a_pack_translates_real_text(model):
    assert dict(zip(CASES, model.translate(CASES.keys()), strict=True)) == CASES


def test_a_run_does_the_same(phrasebook_run):
    lines = "".join(f"{json.dumps({'source': line})}\n" for line in CASES)
    output = mmi_nat("decode", phrasebook_run, "--jsonl", "--json", "--cpu", stdin=lines)
    assert [json.loads(row)[0]["text"] for row in output.split("\n")[:-1]] == [*CASES.values()]


def test_a_run_without_a_lexicon_learns_it_from_its_pairs(phrasebook_run, tmp_path):
    old = shutil.copytree(phrasebook_run, tmp_path / "old")
    (old / "data-bin/lexicon.json").unlink()
    lines = [DOG.upper(), "Quedlinburg sieht den Ball."]
    texts = fairseq_mmi_nat.load(old, cpu=True).translate(lines)
    assert texts == [THE_DOG.upper(), "Quedlinburg sees the ball."]


def test_a_model_without_slots_or_lexicon_copies_through_its_own_words(monkeypatch):
    old = fairseq_mmi_nat.load(PACK)
    old.lexicon = lambda: None
    monkeypatch.setattr(old.vocabulary, "has_token", lambda symbol: False)
    lines = ["{name} sieht den Ball um 14:35.", DOG.upper(), "Hund"]
    assert old.translate(lines) == ["{name} sees the ball at 14:35.", THE_DOG.upper(), "Dog"]
    stand_ins = old._translator.reader.stand_ins
    first, second = stand_ins.known["thing"][:2]
    assert {first, second} < set(phrasebook.NAMES)
    assert next(stand_ins.choices("thing", f"{first}s Hund", ())) == second
    assert old.translate("{a} sieht Berlin.", prefix=f"{first} sees").count(first) == 1


def test_a_stand_in_is_no_translation_of_a_word_of_the_sentence(model):
    stand_ins = StandIns(model._speller, model.decoder.backend.table(model.options()))
    stand_ins.are_slots, stand_ins.known = False, {"thing": ["dog", "table"]}
    assert next(stand_ins.choices("thing", DOG, ())) == "table"


def test_verbatim_is_what_fairseq_generate_does(phrasebook_run, model):
    sources = (phrasebook_run / "data-bin/text/test.de").read_text().splitlines()
    run = fairseq_mmi_nat.load(phrasebook_run, cpu=True)
    assert run.translate(sources, verbatim=True) == best_texts(generate(phrasebook_run, "dag-mmi"))
    assert model.translate(DOG.upper(), verbatim=True) != THE_DOG.upper()


def test_a_sentence_that_is_too_long_is_split_and_not_cut(model, caplog):
    line = ", ".join(40 * ["der rote Vogel malt den alten Tisch"]) + "."
    assert (
        model.translate(line)
        == "T" + ", ".join(40 * ["the red bird paints the old table"])[1:] + "."
    )
    assert "cut" not in caplog.text


def test_an_nbest_list_holds_the_best_combinations(model):
    first, second = model.generate([DOG, BIRD], nbest=4)
    pairs = [(f"{x.text} {y.text}", (x.score + y.score) / 2) for x in first for y in second]
    texts, scores = zip(*sorted(pairs, key=lambda pair: -pair[1])[:4], strict=True)
    whole = model.generate(f"{DOG} {BIRD}", nbest=4)
    assert tuple(x.text for x in whole) == texts
    assert [x.score for x in whole] == pytest.approx(scores)
    assert whole[0].tokens == first[0].tokens + second[0].tokens
    for term in ("forward", "lm", "gain"):
        assert whole[0].parts[term] == pytest.approx(first[0].parts[term] + second[0].parts[term])


def test_tabs_part_only_the_texts_of_an_nbest_list():
    assert mmi_nat("decode", PACK, "--nbest", 2, stdin=f"{DOG}\t{BIRD}\n").count("\t") == 1


def test_constraints_hold_for_the_whole_line(model):
    line, clean = f"{DOG} {BIRD}", f"{THE_DOG} {THE_BIRD}"
    assert model.translate(line, require_words=["table", "dog"]) == clean
    assert re.search("table.*dog", model.translate(line, require_words=["table\tdog"]))
    assert not re.search("sees|red", model.translate(line, ban_words=["sees", "red"]))
    assert model.translate(line, prefix="The old d").endswith(f". {THE_BIRD}")
    assert model.translate(line, prefix="So it is. The red b") == f"So it is. {THE_BIRD}"
    assert "cannot spell" in model.generate(line, require_words=["犬"]).reason


def test_constraints_know_the_spans(model):
    line = "Quedlinburg sieht den Ball um 14:35."
    clean = model.translate(line)
    assert model.translate(line, require_words=["at 14:35"], prefix="Quedlinburg see") == clean
    assert "Quedlinburg" not in model.translate(line, ban_words=["quedlinburg"])
    assert model.translate(DOG.upper(), require_words=["ball"]) == "THE DOG SEES THE ball."


@pytest.mark.parametrize(
    ("line", "flags", "text"),
    [
        (DOG.upper(), {"require_words": ["ball"], "prefix": "The do"}, "The doG SEES THE ball."),
        ("Der <b>Hund</b> sieht Tom.", {"prefix": "The <b>dog</b>"}, "The <b>dog</b> sees Tom."),
        (f"{DOG} {BIRD}", {"prefix": "So it is. "}, f"So it is. {THE_BIRD}"),
        ("Der Hund sieht den roten Ball", {"prefix": "The dog sees the red ball."}, THE_RED_BALL),
        (f"{DOG} Xaver Huber.", {"require_words": ["Huber"]}, f"{THE_DOG} Xaver Huber."),
        ("Xaver sieht Tom.", {"ban_words": ["Xaver sees"]}, ""),
        ("12345 😀", {"require_words": ["12345"]}, "12345 😀"),
        ("12345 😀", {"require_words": ["dog"]}, ""),
        ("12345 😀", {"prefix": "The"}, ""),
    ],
)
def test_no_constraint_is_broken_by_what_comes_through(model, line, flags, text):
    assert model.translate(line, **flags) == text


@pytest.mark.parametrize("seed", range(10))
def test_ordered_phrases_get_the_cheapest_sentences(seed):
    losses = np.random.default_rng(seed).random((3, 4))
    orders = itertools.combinations_with_replacement(range(4), 3)
    assert tuple(in_order(losses)) == min(orders, key=lambda x: losses[range(3), x].sum())


def _random_line(rng):
    """A line with nested tags, and the things in it, each of which is unique."""
    numbers, things = itertools.count(1000), []

    def stretch(depth):
        parts = []
        for _ in range(rng.randint(1, 5)):
            draw, n = rng.random(), next(numbers)
            if draw < 0.2 and depth < 3:
                parts.append(f"<t{n}>{stretch(depth + 1)}</t{n}>")
                things.extend([f"<t{n}>", f"</t{n}>"])
            elif draw < 0.5:
                kinds = [f"{n},50", f"{{v{n}}}", f"http://a.de/{n}", f"<r{n}/>", chr(0x1F100 + n)]
                parts.append(thing := rng.choice(kinds))
                things.append(thing)
            else:
                parts.append(
                    rng.choice(["Der", "Hund", "sieht", "DEN", "Ball.", "malt,", "(Tisch)"])
                )
        return " ".join(parts)

    return stretch(0), things


def test_everything_comes_through_whatever_the_model_writes(model):
    rng = random.Random(1)
    slots = [n for n, symbol in enumerate(model.vocabulary.symbols) if "⟦" in symbol]
    tokens = [*slots, *(n for n, x in enumerate(model.vocabulary.symbols) if x[1:].isalpha())]

    def babble(sources, _):
        return [[Candidate(tuple(rng.choices(tokens, k=rng.randrange(9))))] for _ in sources]

    lines, things = zip(*(_random_line(rng) for _ in range(300)), strict=True)
    answers = model._translator.translate(lines, replace(model.options(), nbest=1), babble)
    for (_, (text,)), own in zip(answers, things, strict=True):
        assert [text.count(thing) for thing in own] == [1] * len(own) and "⟦" not in text
        ElementTree.fromstring(f"<line>{text}</line>")  # which refuses tags that are not nested


def test_a_page_keeps_its_markup():
    page = f'<html lang="de"><p>Der Hund sieht <a href="/b">den\n Ball</a>. {BIRD}</p></html>'
    assert mmi_nat("decode", PACK, "--html", stdin=page) == (
        f'<html lang="en"><p>The dog sees <a href="/b">the ball</a>. {THE_BIRD}</p></html>'
    )


def test_a_page_keeps_its_templates_and_what_is_in_the_target_language():
    page = "<p><?php $a->b ?>{% if a > b %}Tom sucht {{ x > 1 }}.<p lang=en-GB>Der Hund"
    assert mmi_nat("decode", PACK, "--html", stdin=page) == page.replace("sucht", "seeks")


def test_a_chat_model_reads_a_turn_the_same_in_any_case():
    chat = fairseq_mmi_nat.load(FROZEN / "packs/fifth-format.mmi")
    turn = "can i book a table"
    plain, *others = chat.generate([turn, turn.upper(), turn.title(), turn.replace(" ", "\u00a0")])
    assert others == [plain] * 3


def test_a_turn_without_words_gets_words_or_no_reply():
    chat = fairseq_mmi_nat.load()
    assert chat.translate("??", replies=["...", "Yes?"], nbest=2) == "Yes?"
    assert "has no words" in chat.generate("??", replies=["...", "oh .. .."]).reason
    assert chat.translate("Hello", replies=["..."]) == "..."


def test_the_short_way_of_reading_a_familiar_sentence_changes_nothing(model, monkeypatch):
    rng, reader = random.Random(0), model._translator.reader
    words = [
        *" ".join(x[:-1] for x, _ in phrasebook.pairs(9, 0)).split(),
        "Zoë",
        "HUND",
        "hund",
        "7",
    ]
    gaps, ends = [*" " * 9, ", ", "-", "  ", ". ", " - "], [*"....!?,", "", " ."]
    lines = [
        "".join(rng.choice(words) + rng.choice(gaps) for _ in range(rng.choice([0, 1, 2, 3, 30])))
        + f"{rng.choice(words)}{rng.choice(ends)}"
        for _ in range(3000)
    ]
    familiar = list(filter(reader._is_as_in_training, lines))
    quickly = list(map(reader.sentences, familiar))
    monkeypatch.setattr(reader, "_is_as_in_training", lambda line: False)
    slowly = [[replace(x, kept=(), marks=()) for x in reader.sentences(y)] for y in familiar]
    assert len(familiar) > 50 and quickly == slowly
