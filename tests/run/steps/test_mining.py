"""`mmi-nat replies`."""

import random
from collections import Counter

import pytest

from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps import stored_tokens
from fairseq_mmi_nat.run.steps.mining import mine_replies

from commands import AS_IT_IS, mmi_nat, refusal

PLANTED = {
    **dict.fromkeys(range(0, 1000, 5), "Goodbye."),  # in every conversation
    **{101: "thank you", 201: "Thank you!", 301: "Thank you!", 401: "THANK YOU"},
    **dict.fromkeys((111, 211, 311), "It is 3.5"),
    **dict.fromkeys((121, 221), "It was 35"),
    **dict.fromkeys(range(502, 590, 5), "Are you there?"),  # in one conversation
    **dict.fromkeys((131, 231, 331), "Ask \u2047 now"),
}
COPIES = (141, 241, 341, 441)
FREQUENT = ["Goodbye.", "Thank you!", "It is 3.5"]


def word(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


def prepared(folder, pairs):
    for lang, lines in zip(("src", "tgt"), zip(*pairs, strict=True), strict=True):
        (folder / f"train.{lang}").write_text("".join(f"{line}\n" for line in lines))
        (folder / f"valid.{lang}").write_text("turn\n")
    splits = ["--train", folder / "train", "--valid", folder / "valid"]
    mmi_nat(
        "prepare", *splits, "--vocab-size", 80, "--workers", 1, "--out", folder / "run", *AS_IT_IS
    )
    return folder / "run"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    pairs = [(f"turn {row}", PLANTED.get(row, f"reply {word(row)}")) for row in range(1000)]
    for row in COPIES:
        pairs[row] = ("the same turn", "A copy")
    return prepared(tmp_path_factory.mktemp("desk"), pairs)


def test_only_replies_of_several_conversations_are_listed(desk):
    assert mmi_nat("replies", desk).splitlines() == FREQUENT
    assert mmi_nat("replies", desk, "--min-count", 2).splitlines() == [*FREQUENT, "It was 35"]
    assert mmi_nat("replies", desk, "--most", 2).splitlines() == FREQUENT[:2]
    everything = mine_replies(Run.open(desk), 1)
    assert {"A copy", "Are you there?"} < set(everything) and "\u2047" not in "".join(everything)


def test_the_order_and_spellings_are_those_of_a_plain_count(tmp_path, monkeypatch):
    draw = random.Random(1)
    pairs = [
        (
            f"turn {draw.randrange(9)}",
            draw.choice(["Ok {}", "ok {}!"]).format(word(draw.randrange(40))),
        )
        for _ in range(400)
    ]
    uses = {}
    for source, target in pairs:
        uses.setdefault(target.lower().strip("!"), {}).setdefault(source, target)
    ranked = sorted(uses.values(), key=len, reverse=True)
    monkeypatch.setattr(stored_tokens, "BLOCK_LINES", 7)
    assert mine_replies(Run.open(prepared(tmp_path, pairs)), 1) == [
        Counter(spellings.values()).most_common(1)[0][0] for spellings in ranked
    ]


def test_a_corpus_that_is_sorted_by_reply_is_counted_in_full(tmp_path):
    counts = {"Goodbye.": 9, "Hello.": 3, "No.": 2, "Yes.": 5}
    replies = [reply for reply, count in counts.items() for _ in range(count)]
    replies += [f"reply {word(row)}" for row in range(100)]
    pairs = [(f"turn {row}", reply) for row, reply in enumerate(replies)]
    pairs += [("the same turn", "A copy")] * 4
    assert mine_replies(Run.open(prepared(tmp_path, pairs))) == ["Goodbye.", "Yes.", "Hello."]


def test_a_conversation_that_is_stuck_on_one_reply_does_not_pass_for_sorting(tmp_path):
    pairs = [(f"turn {row}", "Pardon?" if row < 8 else f"reply {word(row)}") for row in range(100)]
    assert mine_replies(Run.open(prepared(tmp_path, pairs))) == []


def test_an_edited_list_is_kept(desk, tmp_path):
    out = tmp_path / "replies.txt"
    out.write_text("mine\n")
    assert "--overwrite" in refusal("replies", desk, "--out", out)
    assert "lower --min-count" in refusal(
        "replies", desk, "--out", out, "--overwrite", "--min-count", 999
    )
    assert out.read_text() == "mine\n"
    assert mmi_nat("replies", desk, "--out", out, "--overwrite") == ""
    assert out.read_text().splitlines() == FREQUENT
    assert "give --out" in refusal("replies", desk, "--overwrite")
