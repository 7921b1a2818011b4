"""Replies with their scores, translation and reranking."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

import fairseq_mmi_nat

from serving import JOB, PACKS, PATIENCE, serving

SICK = "My dog is sick, we're at the vet"


def as_sent(replies):
    return json.loads(json.dumps({"replies": list(map(asdict, replies)), "reason": None}))


@pytest.mark.parametrize(
    "flags",
    [
        {"nbest": 3, "varied": True, "mmi_lambda": 0.2},
        {"nbest": 2, "sampling": True, "temperature": 2, "sampling_topp": 0.9, "seed": 3},
        {"prefix": "That", "require_words": ["news"]},
        {"max_len_b": 5},
    ],
)
def test_replies_are_those_of_the_model_with_every_field(server, model, flags):
    answer = server.post("/api/replies", turns=[JOB], **flags).json
    assert answer == as_sent(model.respond([JOB], **flags)) != as_sent(model.respond([JOB]))


def test_a_callers_bans_add_to_the_servers(server, model):
    assert "worrying" in model.translate(SICK, ban_words=["sorry"])
    (reply,) = server.post("/api/replies", turns=[SICK], ban_words=["sorry"]).json["replies"]
    assert reply["text"] == model.translate(SICK, ban_words=["sorry", "worrying"])


def test_rerank(server, model):
    given = ["I don't know.", "Well done!", ""]
    answer = server.post("/api/rerank", turns=[JOB], candidates=given, mmi_lambda=0.5).json
    assert answer == as_sent(model.rerank(JOB, given, mmi_lambda=0.5))
    unsure = server.post("/api/rerank", turns=[JOB], candidates=given, min_confidence=1).json
    assert unsure == {"replies": [], "reason": "no reply reaches --min-confidence"}


def test_translation_keeps_the_order_and_the_blank_lines():
    with serving(fairseq_mmi_nat.load(PACKS / "graph.mmi")) as served:
        found = served.post("/api/translate", sentences=["cat dog", "", "owl ant"], nbest=2).json
    assert found["texts"] == ["cup drum", "", "oar arch"]
    assert [len(answer["replies"]) for answer in found["answers"]] == [2, 0, 2]


def test_a_paragraph_is_translated_whole_up_to_a_limit_on_searches():
    with serving(fairseq_mmi_nat.load(PACKS / "sixth-format.mmi")) as served:
        found = served.post("/api/translate", sentences=["Tom sieht den Ball. " * 150]).json
        refused = served.post(
            "/api/translate", sentences=["Tom. " * 600] * 3, require_words=["the", "ball"]
        )
    assert found["texts"] == ["Tom sees the ball. " * 150]
    assert refused.status == 400 and "over 5000 searches" in refused.error["message"]


def test_callers_at_once_get_their_own_answers(server, model):
    turns = [JOB, SICK, "Where are you?", "Thanks!"] * 4
    with ThreadPoolExecutor(len(turns)) as pool:
        answers = list(pool.map(lambda x: server.post("/api/replies", turns=[x]).json, turns))
    assert answers == list(map(as_sent, model.generate(turns)))


def test_with_two_threads_two_requests_are_worked_on_at_once(monkeypatch):
    model, both = fairseq_mmi_nat.load(PACKS / "graph.mmi", threads=2), threading.Barrier(2)
    replies = model.replies
    monkeypatch.setattr(model, "replies", lambda x: both.wait(PATIENCE) < 2 and replies(x))
    with serving(model) as served, ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda x: served.post("/api/translate", sentences=[x]), ["cat", "dog"])
        assert [answer.json["texts"] for answer in answers] == [["cup"], ["drum"]]


def test_no_request_can_name_a_file(server, tmp_path):
    (path := tmp_path / "words.txt").write_text("Congratulations\n")
    for name in ("ban_words", "replies", "ngram_lm", "counts_path", "source_orders"):
        assert server.post("/api/replies", turns=[JOB], **{name: str(path)}).error["param"] == name
    (reply,) = server.post("/api/replies", turns=[JOB], ban_words=[path.name]).json["replies"]
    assert reply["text"].startswith("Congratulations")


@pytest.mark.parametrize(
    ("path", "body", "sentence"),
    [
        ("replies", {"turns": None}, "turns is missing"),
        ("replies", {"turns": []}, "turns is empty"),
        ("replies", {"turns": [5]}, "turns[0] should be a valid string"),
        ("replies", {"turns": ["\ud800"]}, "turns[0] holds half a character"),
        ("replies", {"turns": ["a" * 4001]}, "turns[0] has more than 4000 characters"),
        ("replies", {"turns": ["a", "a " * 256]}, "turns[1] has 256 tokens"),
        ("replies", {"nbest": "3"}, "nbest should be a valid integer"),
        ("replies", {"mmi_lambda": float("nan")}, "mmi_lambda should be a finite number"),
        ("replies", {"mmi_lambda": 2}, "mmi_lambda should be less than or equal to 1"),
        ("replies", {"ban_words": ["a"] * 101}, "ban_words has more than 100 items"),
        ("replies", {"require_words": ["a"] * 5}, "require_words has more than 4 items"),
        ("replies", {"require_words": ["a" * 41]}, "require_words[0] has more than 40 characters"),
        ("replies", {"prefix": "a" * 201}, "prefix has more than 200 characters"),
        ("replies", {"sampling_topp": 0.5}, "sampling_topp acts only on sampling"),
        ("replies", {"sampling": True, "varied": True}, "varied and sampling each choose"),
        ("replies", {"rerank_lambda": 0.5}, "this packed model cannot serve --rerank-lambda"),
        ("rerank", {"candidates": ["a"] * 101}, "candidates has more than 100 items"),
        ("rerank", {"candidates": ["a", "a " * 256]}, "candidates[1] has 256 tokens"),
        ("rerank", {"candidates": ["a"], "prefix": "A"}, "prefix is no parameter"),
        ("translate", {"sentences": ["a"] * 101}, "sentences has more than 100 items"),
        ("translate", {"sentences": ["a"] * 51, "nbest": 2}, "sentences times nbest is more"),
        ("translate", {"sentences": ["a " * 256]}, "sentences[0] has 256 tokens"),
    ],
)
def test_bad_input_gets_a_sentence(server, path, body, sentence):
    turns = {} if path == "translate" else {"turns": [JOB]}
    response = server.post(f"/api/{path}", **turns | body)
    assert response.status == 400 and response.error["message"].startswith(sentence)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff", b"[" * 10**5, b'{"turns": ["a"], "\\ud800": 1}'],
    ids=range(7),
)
def test_a_malformed_body_gets_a_sentence(server, body):
    response = server.send("POST", "/api/replies", body)
    assert response.status == 400 and "body" in response.error["message"]


def test_the_schema_has_each_endpoint_and_the_fields_of_a_reply(server, model):
    schema = server.get("/openapi.json").json
    fields = schema["components"]["schemas"]["Reply"]["properties"]
    assert list(fields) == list(asdict(model.respond([JOB])[0]))
    posted = {path: x["post"] for path, x in schema["paths"].items() if "post" in x}
    assert len(posted) == 4
    for path, operation in posted.items():
        name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        (example,) = schema["components"]["schemas"][name.rpartition("/")[2]]["examples"]
        assert server.post(path, **example).status == 200
