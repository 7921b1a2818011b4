"""Placeholders in what a model answers."""

import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.placeholders.details import find_details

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


@pytest.fixture(scope="module")
def shipped():
    return fairseq_mmi_nat.load()


def test_the_shipped_model_makes_up_no_hour(shipped):
    def details(**flags):
        replies = shipped.generate("What time shall we meet?", replies="none", nbest=5, **flags)
        return [x for reply in replies for x in find_details(reply.text)], replies

    assert any(not x.is_blank for x in details(invented_facts="keep")[0])
    found, replies = details()
    assert found and all(x.is_blank for x in found)
    assert [x.text for x in found] == [blank for reply in replies for blank in reply.placeholders]


def test_an_older_model_takes_a_list_with_templates(shipped):
    listed = ["See you on [DAY] at [TIME]!", "I'm so sorry to hear that."]
    (reply,) = shipped.respond(["Is Friday good?", "Yes.", "Great, see you then!"], replies=listed)
    assert (reply.text, reply.placeholders) == ("See you on Friday at [TIME]!", ("[TIME]",))
