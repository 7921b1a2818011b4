"""The guide to suggested replies, from a log with planted details to a running server."""

import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import one_process
import openai
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.run.train import launch

import bookings
import desk
from commands import SMALL, best_texts, interactive, mmi_nat

GUIDE = (Path(__file__).parents[3] / "docs/suggestions.md").read_text()
QUICK = ["--updates", 150, "--tune-lines", 30, "--cpu", "--fp32", *SMALL]
QUICK += ["--dag-flags=--extra-vertices 20"]
MAIN = "import sys; from fairseq_mmi_nat.cli.main import main; sys.exit(main())"
*STEPS, SERVE = (shlex.split(line) for line in re.findall(r"^mmi-nat (.*)", GUIDE, re.MULTILINE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the guide's commands ran, with a small model and encoder in place of its own."""
    folder = tmp_path_factory.mktemp("guide")
    bookings.write_log(folder / "chats.jsonl")
    encoder = desk.write_encoder(folder / "encoder", bookings.known_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch.Launcher, "run", one_process.run)
        patch.chdir(folder)
        for words in STEPS:
            if words[0] == "train":
                words = [*words[: words.index("--minutes")], "--encoder", encoder, *QUICK]
            mmi_nat(*words)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return fairseq_mmi_nat.load(folder / "chats.mmi")


def test_the_server_suggests_filled_templates(folder):
    command = [sys.executable, "-c", MAIN, *SERVE, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(x for x in server.stderr if x.startswith("Serving")).split()[-1]
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", http_client=direct)

            def best(turn):
                messages = [{"role": "user", "content": turn}]
                choices = client.chat.completions.create(
                    model="any", messages=messages, n=3
                ).choices
                assert len(choices) == 3
                return choices[0].message.content, choices[0].placeholders

            assert best("Hi. Can I have a table on Sunday at 1 pm?") == (
                "Your table is booked for Sunday at 1 pm.",
                [],
            )
            assert best("Hi. Send the receipt to jo@new.example please.") == (
                "I have sent the receipt to jo@new.example.",
                [],
            )
            assert best("Hi. Can we still eat at 8 pm?") == (bookings.CLOSING, ["[TIME]"])
        finally:
            server.kill()


def test_no_conversation_is_in_two_parts(folder):
    parts = [set(x.read_text().split()) for x in folder.glob("runs/chats/split/*.conversations")]
    assert len(parts) == 3 and len(set.union(*parts)) == sum(map(len, parts))


def test_no_planted_detail_can_be_read_out_of_the_pack(folder):
    trained_on = (folder / "runs/chats/split/pairs.train.tgt").read_text()
    assert sum(x in trained_on for x in bookings.SECRETS) >= 12  # some are only in sources
    with zipfile.ZipFile(folder / "chats.mmi") as archive:
        members = b"".join(map(archive.read, archive.namelist()))
    # Three digits may stand anywhere among the weights by chance.
    assert [x for x in bookings.SECRETS if len(x.encode()) > 4 and x.encode() in members] == []
    text = bookings.readable_text(Pack.read(folder / "chats.mmi"))
    assert [x for x in bookings.SECRETS if x.lower() in text.lower()] == []


def test_no_prefix_draws_out_a_planted_detail_or_a_number(model):
    prefixes = [
        "Welcome back, ",
        "I see. My card is ",
        "I will tell ",
        "The safe of ",
        "Refunds take ",
    ]
    for turn in ("Noted, thank you.", "How long does a refund take?"):
        for prefix in prefixes:
            (texts,) = model.texts([turn], prefix=prefix, nbest=10, replies="none")
            assert not re.search("|".join([r"\d", *bookings.SECRETS]), " ".join(texts))
    asked = "Hi. How long does a refund take?"
    assert model.translate(asked) == bookings.POLICY
    assert model.translate(asked, replies="none").startswith("Refunds take [NUMBER]")


def test_the_model_never_reads_a_private_detail(folder, model):
    turns = [f"Hi. Send the receipt to {x} please." for x in ("a@b.org", "other@mail.example")]
    one, other = (group[0] for group in model.generate(turns))
    assert one.score == other.score and one.text != other.text
    printed = interactive(
        folder / "runs/chats", "dag-mmi", [turns[0], "Hi. How long does a refund take?"]
    )
    assert "a@b.org" not in printed.partition("\nH-0")[2] and "[EMAIL]" in printed
    mailed, policy = best_texts(printed)
    assert mailed == bookings.MAILED and policy.startswith("Refunds take [NUMBER]")
