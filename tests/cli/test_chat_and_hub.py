import os
import pty
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from fairseq.hub_utils import GeneratorHubInterface

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text.codec import CorpusFacts

from commands import mmi_nat


def test_a_run_or_a_checkpoint_loads_in_one_line(frozen):
    for path in (frozen, str(frozen / "ar/checkpoint_best.pt")):
        hub = fairseq_mmi_nat.load(path)
        assert isinstance(hub, GeneratorHubInterface)
        first, blank = hub.generate(["cat dog", ""], nbest=3)
        assert first[0].text == "cup drum" and len(first) == 3 and blank[0].text == ""
        assert [token.piece for token in first[0].tokens] == ["▁cup", "▁drum"]
        assert hub.decode(hub.generate([hub.encode("cat dog")])[0][0]["tokens"]) == "cup drum"
    assert hub.generate([]) == []
    with pytest.raises(UserError, match="from 0 to 1"):
        hub.generate("cat", rerank_lambda=2)


@pytest.mark.parametrize("system", ["ar-mmi", "nat-fast", "nat-eq7"])
def test_rerank_scores_candidates_as_generation_does(frozen, system):
    hub = fairseq_mmi_nat.load(frozen, system, repeats="allow")
    ranked = hub.rerank("cat dog", ["hat rug", "", "cup  drum", "☃ " * 60, "cup"])
    assert len(ranked) == 5 and ranked[0].text == "cup  drum"
    assert ranked[0].score == pytest.approx(hub.generate("cat dog")[0].score, abs=1e-4)


def test_chat_commands(frozen, capsys):
    lines = ["/why", "cat dog", "/why", "/lambda 7", "/lambda 0,25", "/system AR", "/system x"]
    output = mmi_nat("chat", frozen, stdin="\n".join([*lines, "owl ant", "/quit", "cat"]))
    assert output.startswith("there is no reply to explain yet\ncup drum\n")
    assert "backward gain" in output and "lambda 0.25" in output and "system ar;" in output
    assert output.endswith("oar arch\n")
    errors = capsys.readouterr().err
    assert "from 0 to 1" in errors and "no system 'x'" in errors


@pytest.mark.parametrize("flag", ["--search-threshold=0.5", "--min-specificity=-99"])
def test_why_shows_rivals_after_the_reply_that_decode_gives(flag):
    pack = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
    shown = mmi_nat("chat", pack, flag, stdin="cat dog\n/why\n").split("\n\n")[0]
    reply, _, *rows = shown.splitlines()
    texts = [row.split("  ")[0] for row in rows]
    assert texts[0] == reply == mmi_nat("decode", pack, flag, stdin="cat dog\n").strip()
    assert len(texts) == len(set(texts)) > 1


@pytest.mark.parametrize(("turns", "second"), [(0, "owl ant"), (1, "cup drum ¦ owl ant")])
def test_chat_gives_as_many_earlier_turns_as_training_had(run, monkeypatch, turns, second):
    replace(CorpusFacts.of(run / "data-bin"), context_turns=turns).save(run / "data-bin")
    asked, source_ids = [], Vocabulary.source_ids
    monkeypatch.setattr(Vocabulary, "source_ids", lambda h, x: asked.append(x) or source_ids(h, x))
    mmi_nat("chat", run, "--verbatim", stdin="cat dog\nowl ant\n/reset\nbee\n")
    assert asked == ["cat dog", second, "bee"]


@pytest.mark.parametrize("key", ["ctrl-c", "ctrl-d"])
def test_chat_edits_lines_and_leaves_cleanly(frozen, key):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("mmi-nat"), "chat", frozen, "--system", "nat"]
    # A background job ignores Ctrl-C, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    chat = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, before)
    os.close(theirs)

    def wait_for_prompt():
        seen = b""
        while not seen.endswith(b"> "):
            seen += os.read(ours, 1024)
        return seen

    wait_for_prompt()
    os.write(ours, b"dog\x01cat \n")  # Ctrl-A goes to the line's start
    assert b"cup drum" in wait_for_prompt()
    for _ in range(4):  # readline can miss a key that comes just as it starts to wait
        chat.send_signal(signal.SIGINT) if key == "ctrl-c" else os.write(ours, b"\x04")
        try:
            chat.wait(20)
            break
        except subprocess.TimeoutExpired:
            continue
    os.close(ours)
    assert chat.returncode == 0 and b"Traceback" not in chat.stderr.read()
