"""--replies, the contrastive model's Eq. 3, and confidence, in runs and in packs."""

import json
import math
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx.pack import Pack, storable
from fairseq_mmi_nat.decoding import reply_list
from fairseq_mmi_nat.decoding.confidence import evidence
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.steps.calibration import fitted
from fairseq_mmi_nat.run.steps.choosing import reciprocal_rank

import desk
from commands import assert_same, generate, mmi_nat, refusal, scored

PACKS = Path(__file__).parents[1] / "frozen/packs"
PACK = PACKS / "fourth-format.mmi"
TURN = "I lost my ticket."
UNSEEN = ["Your ticket is a new room.", "Café ☕ is cancelled!", "Hello", "I will " * 30 + "go."]
TOY_WORDS = ["cup", "drum", "oar", "arch", "bell", "egg", "hat"]


@pytest.fixture(scope="module")
def models(frozen_encoder):
    return {"run": fairseq_mmi_nat.load(frozen_encoder), "pack": fairseq_mmi_nat.load(PACK)}


@pytest.fixture(params=["run", "pack"])
def model(request, models):
    return models[request.param]


def pairs(replies):
    return [(reply.text, reply.score) for reply in replies]


def toy_replies(count):
    rng = random.Random(0)
    return [*{" ".join(rng.sample(TOY_WORDS, rng.randint(1, 4))): 0 for _ in range(count)}]


def test_with_pruning_off_a_set_equals_reranking(model):
    listed = [*desk.REPLIES, *UNSEEN]
    for turns in ([TURN], ["Where is my refund?", "Shall I look?", "Yes, please."]):
        chosen = model.respond(turns, replies=listed, reply_beam=0, nbest=len(listed))
        assert_same(pairs(chosen), pairs(model.rerank(turns, listed)))
        assert {reply.text for reply in chosen} == {*listed}


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast", "ar-mmi", "graph.mmi", "chain.mmi"])
def test_so_it_does_without_a_contrastive_model(frozen_graph, system):
    place = (PACKS / system,) if "." in system else (frozen_graph, system)
    model, listed = fairseq_mmi_nat.load(*place), toy_replies(250)
    assert len(listed) > 128
    expected = pairs(model.rerank("cat dog", listed))
    chosen = model.generate("cat dog", replies=listed, reply_beam=0, nbest=5)
    assert_same(pairs(chosen), expected[:5])
    assert model.translate("cat dog", replies=listed, reply_beam=30) == expected[0][0]
    assert len(model.generate("cat dog", replies=listed, prefix="cup ", nbest=99)) == len(
        [text for text in listed if text.startswith("cup ")]
    )


def test_a_narrow_shortlist_still_finds_the_best(model):
    turns = [turn for turn, _ in desk.pairs(12, 5)]
    whole = model.translate(turns, replies=desk.REPLIES, reply_beam=0)
    assert model.translate(turns, replies=desk.REPLIES, reply_beam=6) == whole


def test_the_score_is_eq_3_of_its_parts(model):
    weights = {"mmi_lambda": 0.6, "ngram_weight": 0.5, "length_reward": 0.25}
    for replies in ("none", desk.REPLIES):
        found = model.generate(TURN, nbest=4, replies=replies, **weights)
        for reply in found:
            forward = reply.parts["forward"] + 0.5 * reply.parts["lm"] + 0.25 * len(reply.tokens)
            assert reply.score == pytest.approx(0.4 * forward + 0.6 * reply.parts["gain"])
        assert sorted(found, key=lambda reply: -reply.score) == found
    assert_same(pairs(model.rerank(TURN, [x.text for x in found], **weights)), pairs(found))


def test_a_reply_that_is_too_long_for_the_graph_can_still_compete(model):
    (reply,) = model.rerank(TURN, [text := "I will send you a new ticket. " * 4])
    ids = [model.vocabulary.source_ids(TURN)], [[model.vocabulary.reply_ids(text)]]
    assert reply.parts["forward"] < -600 and reply.score > -20
    parts, candidate = reply.parts, model.decoder.rescore(*ids, model.options(), True)[0][0]
    assert evidence(candidate, len(ids[0][0]))[1] == pytest.approx(parts["lm"] + parts["gain"])


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ({"ban_words": ["TICKET", "on its"]}, r"^(?!.*(ticket|on its))"),
        ({"ban_words": ["café"]}, r"^(?!Café)"),
        ({"require_words": ["room", "is"]}, r"(?=.*\broom)(?=.*\bis\b)"),
        ({"prefix": "Your pa"}, r"^Your pa"),
        ({"prefix": "Café ☕"}, r"^Café"),
        ({"require_words": ["☕", "is"]}, r"☕"),
        ({"prefix": "The ", "ban_words": ["room"]}, r"^The (?!room)"),
    ],
)
def test_constraints_keep_just_the_replies_that_meet_them(model, flags, pattern):
    listed = [*desk.REPLIES, *UNSEEN]
    chosen = model.generate(TURN, replies=listed, nbest=50, **flags)
    assert {x.text for x in chosen} == {text for text in listed if re.search(pattern, text)}


def test_what_the_list_cannot_meet_is_generated_freely_unless_it_is_a_ban(model):
    for flags in ({"prefix": "Hello"}, {"require_words": ["urgent"]}):
        text = model.translate(TURN, replies=desk.REPLIES, **flags)
        assert text and text == model.translate(TURN, replies="none", **flags)
    assert "is banned" in model.generate(TURN, replies=["Your room."], ban_words=["room"]).reason
    assert "too short" in model.generate(TURN, replies=["Your room."], min_len=9).reason


def test_varied_replies_are_not_two_spellings_of_one(models):
    best = models["pack"].translate(TURN)
    listed = [best, best.rstrip("."), f"{best}.", "Your room is on its way.", "Hello"]
    chosen = [x.text for x in models["pack"].generate(TURN, replies=listed, nbest=3, varied=True)]
    assert len(chosen) == 3 and {*listed[3:]} < {*chosen}


def test_samples_follow_the_scores(models):
    model, listed = models["pack"], desk.REPLIES[:3]
    weights = {x.text: math.exp(x.score / 2) for x in model.rerank(TURN, listed)}
    drawn = Counter(
        model.translate([TURN] * 400, replies=listed, sampling=True, temperature=2, seed=1)
    )
    for text, weight in weights.items():
        assert drawn[text] / 400 == pytest.approx(weight / sum(weights.values()), abs=0.08)


def test_every_command_takes_a_list(frozen_encoder, models, tmp_path):
    (path := tmp_path / "list.txt").write_text("Café ☕ is cancelled!\nHello\n")
    turns = (frozen_encoder / "data-bin/text/test.src").read_text().splitlines()
    expected = models["run"].generate(turns, replies=path, nbest=2)
    output = generate(frozen_encoder, "dag-mmi", "--replies", path, "--nbest", 2)
    in_nats = [(text, score * math.log(2)) for text, score in scored(output)]
    assert_same(in_nats, [pair for group in expected for pair in pairs(group)])
    assert mmi_nat("chat", PACK, "--replies", path, "--prefix", "C", stdin=TURN).startswith(
        "Café ☕"
    )


def test_a_pack_holds_its_list_and_none_lifts_it(models):
    pack = models["pack"]
    assert list(pack.options().replies) == desk.REPLIES
    assert len(pack.generate(TURN, nbest=30)) == len(desk.REPLIES)
    assert {x.text for x in pack.generate(TURN, nbest=30, replies="None")} - {*desk.REPLIES}
    assert "replies" not in Pack.read(PACK).about.flags
    assert "replies" not in storable({"replies": "a-file-of-the-reader"}, "graph")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Yes, "sure".\nNo.\n'),
        ("a.txt", '\ufeff\r\n  Yes,  "sure". \r\n\r\nNo.\t\r\nNo.'),
        ("a.CSV", '"Yes, ""sure"".",,\n,,\nNo.,,\n'),
        ("a.csv", 'Yes, "sure".\nNo.\n'),
        ("a.csv", 'sep=;\n"Yes,\n""sure"".";\nNo.;;\n'),
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert reply_list.as_replies("", tmp_path / name) == ('Yes, "sure".', "No.")


def test_a_cell_keeps_its_own_quotes(tmp_path):
    (path := tmp_path / "list.csv").write_text('"""Soon."""')
    assert reply_list.as_replies("", path) == ('"Soon."',)


def test_bad_lists_are_refused(tmp_path, models, monkeypatch):
    monkeypatch.setattr(reply_list, "MOST_REPLIES", 3)
    for content, cause in (("\n \n", "empty"), ("a\tb", "columns"), ("a\nb\nc\nd", "more than 3")):
        (path := tmp_path / "list.txt").write_text(content)
        assert cause in refusal("decode", PACKS / "graph.mmi", "--replies", path)
    (path := tmp_path / "list.csv").write_text('"Yes, sure.",Remarks')
    assert "several columns" in refusal("decode", PACKS / "graph.mmi", "--replies", path)
    path.write_text('"Yes, sure.\nNo.\n')
    assert "stray quote" in refusal("decode", PACKS / "graph.mmi", "--replies", path)
    for value, cause in (([], "empty"), ([1], "not a string"), (3, "a list"), ("Hi", "no such")):
        with pytest.raises(UserError, match=cause):
            models["pack"].generate(TURN, replies=value)


def test_min_confidence_drops_just_the_replies_below_it(model, caplog):
    replies = model.generate(TURN, replies=desk.REPLIES, nbest=18)
    levels = sorted(reply.confidence for reply in replies)
    assert 0 < levels[0] < levels[-1] < 1
    kept = model.generate(TURN, replies=desk.REPLIES, nbest=18, min_confidence=levels[-3])
    assert kept == [reply for reply in replies if reply.confidence >= levels[-3]]
    assert "--min-confidence" in model.generate(TURN, min_confidence=1).reason
    assert model.translate(TURN, min_confidence=1) == "" and not caplog.text


def test_tuning_stores_a_threshold_with_its_calibration(graph_run):
    tuning = ("tune", graph_run, "--system", "dag", "--lines", 2, "--min-confidence", 0.2)
    assert "is for dialogue" in refusal(*tuning, "--metric", "bleu")
    mmi_nat(*tuning, "--metric", "dialogue")
    assert fairseq_mmi_nat.load(graph_run, "dag").options().min_confidence == 0.2


def test_without_a_calibration_there_is_no_confidence():
    assert (
        json.loads(mmi_nat("decode", PACKS / "graph.mmi", "--json", stdin="cat"))[0]["confidence"]
        is None
    )
    assert "mmi-nat tune" in refusal("decode", PACKS / "graph.mmi", "--min-confidence", 0.3)
    assert "--calibration" in refusal("decode", PACK, "--calibration", "counts:1,nan")


def test_calibration_recovers_the_chances_that_made_the_hits():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(20_000), rng.normal(-9, 4, (20_000, 5))])
    true = np.array([2.0, 0.5, 0.0, -0.2, 0.0, 0.1])
    hits = rng.random(20_000) < 1 / (1 + np.exp(-features @ true))
    np.testing.assert_allclose(fitted(features, hits)[1:], true[1:], atol=0.03)
    never = features[:98] @ fitted(features[:98], np.zeros(98, bool))
    np.testing.assert_allclose(1 / (1 + np.exp(-never)), 0.01, atol=1e-3)


def test_tuning_measures_the_ranks_that_decoding_gives(models):
    model = models["pack"]
    turns, references = zip(*desk.pairs(15, 7), strict=True)
    sources = list(map(model.vocabulary.source_ids, turns))
    measure = reciprocal_rank(model.decoder, model.options(), sources, references)
    for weights in ({"mmi_lambda": 0.0}, {"mmi_lambda": 0.8, "length_reward": 4.0}):
        lists = model.texts(turns, nbest=18, **weights)
        ranks = [texts.index(right) + 1 for texts, right in zip(lists, references, strict=True)]
        assert measure(weights) == pytest.approx(100 * np.mean(1 / np.array(ranks)))
