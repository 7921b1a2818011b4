"""Placeholders in what a model answers."""

import numpy as np
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.examples import Examples
from fairseq_mmi_nat.decoding.grounding import blanks_facts
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.search import NgramModel, estimate_arpa
from fairseq_mmi_nat.text.codec import CorpusFacts, TextCodec

import toys

SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>", "7", "8", "Monday", "ok"]


def texts(decoder, source, **flags):
    (group,) = toys.decode(decoder, [source], nbest=12, max_len_b=2, **flags)
    return [x.grounded or decoder.vocabulary.text(x.tokens) for x in group]


@pytest.mark.parametrize("pair", [toys.dag_pair, toys.nat_pair, toys.ar_pair])
def test_every_kind_of_system_blanks_the_details_that_its_source_lacks(pair):
    decoder = toys.decoder(pair(), symbols=SYMBOLS)
    flags = {"beam": 12} if pair is toys.ar_pair else {}
    written = texts(decoder, [4, 7], **flags)
    blanked = texts(decoder, [4, 7], invented_facts="blank", **flags)
    assert {"8", "Monday"} & {word for text in written for word in text.split()}
    expected = (x.replace("8", "[NUMBER]").replace("Monday", "[DAY]") for x in written)
    assert blanked == list(dict.fromkeys(expected))


def test_a_number_that_the_caller_asked_for_stays():
    decoder = toys.decoder(toys.dag_pair(), symbols=SYMBOLS)
    for flags in ({"prefix": "8 "}, {"require_words": ["8"]}):
        assert all("8" in x for x in texts(decoder, [7], invented_facts="blank", **flags))


def test_an_older_model_of_dialogue_is_known_by_its_confidence_and_takes_templates():
    shipped = fairseq_mmi_nat.load()
    assert blanks_facts(shipped.vocabulary, shipped.options())
    assert not blanks_facts(shipped.vocabulary, shipped.options(invented_facts="keep"))
    listed = ["See you on [DAY] at [TIME]!"]
    turns = ["Is Friday good?", "Yes.", "Great, see you then!"]
    (template,) = shipped.respond(turns, replies=listed)
    assert (template.text, template.placeholders) == ("See you on Friday at [TIME]!", ("[TIME]",))


def test_earlier_turns_or_a_calibration_tell_the_kind_only_where_it_is_not_recorded():
    assert CorpusFacts().known_dialogue(0, None) is None
    assert CorpusFacts().known_dialogue(2, None) and CorpusFacts().known_dialogue(0, "fitted")
    assert CorpusFacts(dialogue=False).known_dialogue(2, "fitted") is False


def test_a_placeholder_that_was_not_learned_is_scored_as_its_likeliest_value(tmp_path):
    lines = [
        "at Oak Inn now",
        "at Oak Inn now",
        *["at Elm tonight"] * 3,
        "at home now",
        "for 2",
    ] * 3
    symbols = [*SYMBOLS[:4], "[DAY]", *sorted({word for x in lines for word in x.split()})]
    vocabulary = Vocabulary(symbols, TextCodec(), 20)
    tokens = [token for line in lines for token in (*vocabulary.reply_ids(line), 2)]
    estimate_arpa(np.array(tokens), symbols, 3, tmp_path / "lm.arpa")
    lm = NgramModel.load(tmp_path / "lm.arpa", symbols)
    assert lm.next_scores(tokens[:2])[4:] == pytest.approx(
        [lm.score([*tokens[:2], token])[2] for token in range(4, len(symbols))]
    )
    examples = Examples(vocabulary, lm)
    assert examples.of("at [NAME] now") == "at Oak Inn now"
    assert examples.of("at [NAME] tonight [DAY] for [NUMBER]") == "at Elm tonight [DAY] for 2"
