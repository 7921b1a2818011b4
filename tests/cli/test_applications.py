"""Conversations as input, `mmi-nat rerank`, and chat's commands, from runs and packs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import one_process
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.chat import Conversation
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text.history import newest_turns

from commands import SMALL, generate, interactive, mmi_nat, refusal, rows, train

ROOT = Path(__file__).parents[2]
PACK = ROOT / "tests/frozen/packs/graph.mmi"
TURNS = ["bee", "cat dog", "owl ant"]
ROLES = ["user", "assistant", "user"]
MESSAGES = [{"role": role, "content": turn} for role, turn in zip(ROLES, TURNS, strict=True)]
LONG = "cat dog " * 200


def as_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def records(output):
    return list(map(json.loads, output.splitlines()))


def suggest(folder, typed=""):
    script = ROOT / "examples/suggestions/suggest.py"
    command = [sys.executable, script, folder / "chats.jsonl", folder, "--updates=20", "--cpu"]
    one_process.install(folder)
    path = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    command += ["--tune-lines=2", "--dag-flags", " ".join(map(str, SMALL))]
    return subprocess.check_output(command, input=typed, text=True, env=os.environ | path)


@pytest.fixture(scope="module")
def aware(tmp_path_factory):
    """The example's run, which has two earlier turns, and its pack."""
    folder, random = tmp_path_factory.mktemp("aware"), Random(0)
    words = ["cat", "dog", "owl", "ant", "bee"]
    talks = [[" ".join(random.sample(words, 2)) for _ in range(6)] for _ in range(60)]
    (folder / "chats.jsonl").write_text(as_lines(*talks))
    suggest(folder)
    return {"run": folder / "run", "pack": folder / "model.mmi"}


def test_the_example_suggests_three_replies_to_the_whole_conversation(aware):
    printed = suggest(aware["pack"].parent, "cat dog\n2\nowl\n").splitlines()
    numbers, texts = zip(*(line.split(". ", 1) for line in printed), strict=True)
    assert numbers == ("1", "2", "3") * 2 and len(set(texts[:3])) == 3
    model = fairseq_mmi_nat.load(aware["pack"])
    expected = model.respond(["cat dog", texts[1], "owl"], nbest=3, varied=True)
    assert list(texts[3:]) == [reply.text for reply in expected]


@pytest.mark.parametrize("most", range(1, 12))
def test_whole_turns_go_from_the_oldest(most):
    turns = ["ab", "c", "def", "gh"]
    endings = ["|".join(turns[start:]) for start in range(len(turns))]
    expected = next((x for x in endings if len(x) <= most), turns[-1])
    assert newest_turns(endings[0], most, {"|"}) == expected


@pytest.mark.parametrize("kind", ["run", "pack"])
def test_a_conversation_is_the_same_in_every_form(aware, kind):
    model = fairseq_mmi_nat.load(aware[kind])
    expected = model.generate(" ¦ ".join(TURNS))
    assert expected != model.generate(TURNS[-1])
    notice = {"role": "system", "content": "Be kind."}
    split = [*MESSAGES[:2], *({"Role": "User", "Content": x} for x in TURNS[2].split())]
    forms = [TURNS, ["too old", *TURNS], MESSAGES, [notice, *MESSAGES], split, {"messages": TURNS}]
    assert [model.respond(form) for form in forms] == [expected] * len(forms)
    assert model.generate(MESSAGES) == expected
    printed = records(mmi_nat("decode", aware[kind], "--jsonl", "--json", stdin=as_lines(*forms)))
    scores = [group[0]["score"] for group in printed]
    assert scores == pytest.approx([expected[0].score] * len(forms), abs=1e-4)


@pytest.mark.parametrize("kind", ["run", "pack"])
def test_a_long_history_keeps_the_turn_that_is_answered(aware, kind, caplog):
    model = fairseq_mmi_nat.load(aware[kind])
    for ask in (model.respond, lambda turns: model.rerank(turns, ["bee"])):
        assert ask([LONG, "bee", "owl"]) == ask(["bee", "owl"]) != ask([LONG, "bee", "ant"])
    assert "cut to" not in caplog.text


def test_training_cuts_the_oldest_turns_too(aware, tmp_path):
    shape = ["--arch", "mmi_dag_tiny", *SMALL, "--max-positions", 5]
    data = aware["run"] / "data-bin"
    short = fairseq_mmi_nat.load(train(data, tmp_path, 1, *shape), data=data, cpu=True).task
    whole = fairseq_mmi_nat.load(aware["run"]).task
    for task in (short, whole):
        task.load_dataset("train")
    cut, full = ([x["source"].tolist() for x in t.dataset("train")] for t in (short, whole))
    assert cut != full and [x[-3:] for x in cut] == [x[-3:] for x in full]


def test_a_separator_that_the_vocabulary_lacks_still_parts_turns(run):
    facts = run / "data-bin/corpus.json"
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"context_turns": 1}))
    lines = [f"{LONG}¦ owl ant", f"{LONG}¦ cat dog"]
    assert mmi_nat("decode", run, stdin="\n".join(lines)) == "oar arch\ncup drum\n"
    assert [x[0][1] for x in rows(interactive(run, "nat", lines), "D")] == ["oar arch", "cup drum"]


def test_a_model_without_history_says_that_it_reads_the_last_turn(caplog):
    assert fairseq_mmi_nat.load(PACK).respond(TURNS)[0].text == "oar arch"
    assert "reads only the last" in caplog.text


def test_a_bad_json_line_costs_no_other_its_answer(tmp_path):
    path = tmp_path / "talks.JSONL"
    path.write_text(f'["cat dog"]\n{{"messages": \n\n{{"id": 3}}\n{json.dumps(MESSAGES)}\n')
    command = [Path(sys.executable).with_name("mmi-nat"), "decode", PACK, "--input", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "cup drum\n\n\n\noar arch\n")
    assert "line 2: it is not JSON" in done.stderr and "line 4: a record needs" in done.stderr


def test_json_lines_may_end_in_carriage_returns():
    replies = mmi_nat("decode", PACK, "--jsonl", stdin='["cat"]\n["dog"]\n')
    assert replies.count("\n") == 2
    assert mmi_nat("decode", PACK, "--jsonl", stdin='["cat"]\r["dog"]\r') == replies


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast", "ar-mmi", None])
def test_rerank_gives_in_batches_what_python_gives_one_by_one(frozen_graph, system):
    given = [
        {"id": "a", "source": "cat dog", "candidates": ["oar", "cup drum", "", "cup", "oar"]},
        {"Prompt": "cat", "candidates": []},
        {"messages": MESSAGES, "candidates": [{"text": "猫 cup", "score": 7}, "oar arch"]},
    ]
    named = [frozen_graph, "--system", system] if system else [PACK]
    found = records(mmi_nat("rerank", *named, stdin=as_lines(*given)))
    model = fairseq_mmi_nat.load(*named[::2])
    for before, after in zip(given, found, strict=True):
        assert after | {"candidates": []} == before | {"candidates": []}
        texts = [x if isinstance(x, str) else x["text"] for x in before["candidates"]]
        expected = model.rerank(before, texts)
        assert sorted(x["index"] for x in after["candidates"]) == list(range(len(texts)))
        for printed, reply in zip(after["candidates"], expected, strict=True):
            assert printed["text"] == reply.text == texts[printed["index"]]
            assert printed["parts"] == pytest.approx(reply.parts, abs=1e-3)
    assert [found[n]["candidates"][0]["text"] for n in (0, 2)] == ["cup drum", "oar arch"]
    assert found[2]["candidates"][1]["input_score"] == 7
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("kinds", ["SHD", "SH"])
def test_rerank_reads_fairseqs_output(frozen, kinds):
    output = generate(frozen, "ar", "--nbest", 3)
    kept = "\r\n".join(x for x in output.splitlines() if x[1:2] != "-" or x[0] in kinds)
    found = records(mmi_nat("rerank", PACK, stdin=kept))
    assert [x["id"] for x in found] == list(range(13))
    model = fairseq_mmi_nat.load(PACK)
    for record, group in zip(found, rows(output, "D"), strict=True):
        texts = [text for _, text in group]
        assert [texts[x["index"]] for x in record["candidates"]] == [
            reply.text for reply in model.rerank(record["source"], texts)
        ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat\tcup\n", "none of fairseq-generate's"),
        ("D-0\t-1\tcup\n", "lacks the source line S-0"),
        ("S-0\tcat\nS-0\tdog\n", "one test set at a time"),
        ('{"source": "cat", "candidates": "cup"}\n', "line 1, could not be read"),
    ],
)
def test_rerank_names_what_it_cannot_read(text, cause):
    assert cause in refusal("rerank", PACK, stdin=text)


def test_chat_steers_and_goes_on_from_the_picked_reply():
    chat = Conversation(PACK, None, {"nbest": 3, "varied": True})
    first, second, _ = chat.answer("cat dog").splitlines()
    assert first == "1. cup drum" and f"2. {chat.answer('/pick 2')}" == second
    assert chat.turns == ["cat dog", second[3:]] and "specificity" in chat.answer("/why")
    with pytest.raises(UserError, match="the last turn had 3"):
        chat.answer("/pick 4")
    for command in ("/ban cup, oar", "/require yarn", "/prefix drum"):
        chat.answer(command)
    for words in map(str.split, chat.answer("cat dog").splitlines()):
        assert words[1] == "drum" and "yarn" in words and "cup" not in words
    for command in ("/ban", "/require", "/prefix"):
        chat.answer(command)
    assert chat.answer("cat dog").startswith(first)
    assert Conversation(PACK, None, {"min_specificity": 99}).answer("cat") == "(no reply)"
