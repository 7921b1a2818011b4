"""Yes-or-no questions, their answers, and suggestions that differ in meaning."""

import random
from dataclasses import replace

import pytest

from fairseq_mmi_nat.common.symbols import SPECIAL_SYMBOLS
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.decoding.diverse import diverse_nbest
from fairseq_mmi_nat.decoding.meanings import (
    PARAPHRASE_COST,
    _likeness,
    _meaning,
    distinct,
    letters,
)
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.stance import asks_yes_or_no, stance
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.text.codec import TextCodec

REPLIES = {
    "yes": "Sure|Of course, what is it?|oh yeah!|I'd love to!|I do.|"
    "Ja, gern.|Sí, claro|はい、どうぞ",
    "no": "Not yet|Sorry, I can\u2019t|No.|Of course not!|no i havent|I'd love to, but I'm away|"
    "Unfortunately I won't be in|Nein, danke|Нет.|不行。",
    None: "No problem|No way!|Sorry to hear that|Not sure|Oh no, how sad|I can't wait!|No sé|"
    "Sorry, I don't know|I do like it|Yesterday|Nobody came||👍",
}
TURNS = {
    True: "Are you in?|u coming tonight|can you grab milk|I'm late. Lunch at 1.30?|call me pls|"
    "Can you help? It's quick.|Do you know where it is?|coming or not?|How about Friday?|"
    "Kommst du mit?|明日来ますか\uff1f",
    False: "What time is it?|Tea or coffee?|Do you want rice or noodles?|Have a good day|I can go.|"
    "Fine, and you?|Are you in? When do we go?|so where r u|Wann kommst du?|¿Dónde estás?|"
    "你去哪里\uff1f|Yes, please|?|",
}


@pytest.mark.parametrize("side", REPLIES)
def test_a_reply_s_opening_gives_its_stance(side):
    assert [text for text in REPLIES[side].split("|") if stance(text) != side] == []


@pytest.mark.parametrize("asks", TURNS)
def test_yes_or_no_questions_are_told_from_other_turns(asks):
    assert [text for text in TURNS[asks].split("|") if asks_yes_or_no(text) != asks] == []


def chosen(texts, turn="Hello.", step=0.2, count=3):
    return distinct(texts, [-step * rank for rank in range(len(texts))], turn, count)


def test_twins_are_never_both_kept():
    assert chosen(["See you!", "see you.", "Seeyou", "👍", "👍", "🎉"], count=5) == [0, 3, 5]
    assert chosen(["No problem", "No, problem", "Yes."], "Is it?") == [0, 2]
    assert chosen([]) == []


def test_paraphrases_are_passed_over_unless_the_rest_is_far_worse():
    texts = ["How lovely!", "That's wonderful.", "Sure.", "Of course!", "When is it?"]
    assert chosen(texts) == [0, 2, 4]
    assert chosen(texts, step=3) == [0, 1, 2]


@pytest.mark.parametrize(
    "texts",
    [
        [f"Could I get your {thing}, please?" for thing in ("name", "PIN", "account number")],
        [f"The hotel has a rating of {stars}." for stars in (3, 4, 5)],
        [f"Your table at the {name} is booked." for name in ("Legume", "Tamarind", "Cactus")],
        ["Your room is booked.", "Your room is not booked.", "Goodbye."],
    ],
)
def test_templates_that_share_words_are_different_replies(texts):
    assert chosen([*texts, "Lovely weather."], step=0.01) == [0, 1, 2]


def test_a_yes_or_no_question_gets_both():
    texts = ["Sure!", "What for?", "Let me check.", "No problem.", "Yes.", "Sorry, I can't."]
    assert chosen(texts, "can you grab milk", step=3) == [0, 1, 5]
    assert chosen(texts, "can you grab milk", count=2) == [0, 5]
    assert chosen(texts, "can you grab milk", count=1) == [0]
    assert chosen(texts, "What do we need?") == [0, 1, 2]
    assert chosen(texts[1:], "Can you?") == [0, 3, 4]
    assert chosen(texts[1:], "Can you?", step=3) == [0, 1, 2]


def test_stopping_early_chooses_as_a_look_at_every_reply_does():
    rng = random.Random(1)
    words = ["Yes,", "No,", "good", "great", "tea", "not", "Ann", "see", "you", "?", "3"]
    for _ in range(200):
        texts = [" ".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(12)]
        scores = sorted((-6 * rng.random() for _ in texts), reverse=True)
        meanings, kept = list(map(_meaning, texts)), [0]
        for _ in range(3):
            values = {
                n: score - PARAPHRASE_COST * max(_likeness(meanings[n], meanings[k]) for k in kept)
                for n, score in enumerate(scores)
                if letters(texts[n]) not in {letters(texts[k]) for k in kept}
            }
            kept.append(max(values, key=values.get))
        assert distinct(texts, scores, "Hello.", 4) == sorted(kept)


def varied(turn, scored):
    """The varied list of a model that can write only these texts, and a beam of two."""
    symbols = [*SPECIAL_SYMBOLS, *dict.fromkeys(" ".join([turn, *scored]).split())]
    vocabulary = Vocabulary(symbols, TextCodec(), 99)
    every = [Candidate(tuple(vocabulary.reply_ids(text)), score) for text, score in scored.items()]

    def search(options, setups):
        (setup,) = setups
        costs = [0] * len(symbols) if setup.penalties is None else setup.penalties
        return [sorted(every, key=lambda x: sum(costs[token] for token in x.tokens) - x.score)[:2]]

    options = replace(DecodingOptions(), nbest=3, search_beam=2)
    sources = [vocabulary.source_ids(turn)]
    (found,) = diverse_nbest(search, options, [SearchSetup()], vocabulary, sources)
    return [vocabulary.text(candidate.tokens) for candidate in found]


def test_a_varied_list_is_short_before_it_holds_twins():
    assert varied("Hi", {"see you .": 0, "see you !": -1, "See you": -2}) == ["see you ."]


def test_a_varied_search_looks_for_the_missing_answer_to_the_last_turn():
    scored = {"Yes .": 0, "Yeah !": -1, "Maybe .": -2, "Who knows": -3, "No .": -6}
    assert varied("Why ? ¦ Are you in ?", scored) == ["Yes .", "Maybe .", "No ."]
    assert varied("Are you in ? ¦ Why ?", scored) == ["Yes .", "Yeah !", "Maybe ."]


def test_a_translation_is_not_made_to_answer():
    scored = {"Kommst du ?": 0, "Kommen Sie ?": -1, "Kommt ihr ?": -2, "Ja , kommt er ?": -4}
    assert varied("Are you coming ?", scored) == [*scored][:3]
