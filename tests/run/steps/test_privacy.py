"""What `prepare` and `pack` leave out of a model of dialogue."""

import itertools
import json
import random
import shutil

import numpy as np
import pytest

from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.placeholders.filling import filled
from fairseq_mmi_nat.placeholders.offers import Conversation
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.conversations import Conversations, Tally
from fairseq_mmi_nat.search import NgramModel

import bookings
from commands import AS_IT_IS, SMALL, mmi_nat, refusal, train


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for name, count in (("train", 500), ("valid", 10)):
        log = bookings.write_log(folder / "log.jsonl", count)
        if name == "valid":
            log.write_text("".join(log.read_text().splitlines(True)[:5]))
        mmi_nat("extract", "--format", "jsonl", log, "--context", 2, "--out", folder / name)
    return folder


def preparing(pairs, out, *flags):
    splits = ["--train", pairs / "train", "--valid", pairs / "valid"]
    return ["prepare", *splits, "--workers", 1, "--out", out, *flags]


def training_text(folder):
    run = Run.open(folder)
    return [[run.text(x) for x in side] for side in (run.sources("train"), run.targets("train"))]


def secrets_in(folder):
    files = (path.read_bytes().decode(errors="ignore") for path in folder.glob("data-bin/*.*[tln]"))
    text = "\n".join([*files, *map("\n".join, training_text(folder))])
    return [secret for secret in bookings.SECRETS if secret.lower() in text.lower()]


@pytest.fixture(scope="module")
def private(pairs):
    mmi_nat(*preparing(pairs, pairs / "private"))
    return pairs / "private"


@pytest.fixture(scope="module")
def public(pairs):
    mmi_nat(*preparing(pairs, pairs / "public", *AS_IT_IS))
    return pairs / "public"


def test_planted_details_are_left_out_unless_that_is_turned_off(private, public):
    assert secrets_in(private) == []
    assert secrets_in(public) == bookings.SECRETS


def test_without_a_record_of_conversations_uses_that_stand_close_count_once(pairs, tmp_path):
    shutil.copytree(pairs, tmp_path / "bare", ignore=shutil.ignore_patterns("*.conv*", "p*"))
    mmi_nat(*preparing(tmp_path / "bare", tmp_path / "run"))
    assert secrets_in(tmp_path / "run") == []
    assert bookings.MAILED in mmi_nat("replies", tmp_path / "run").splitlines()


def test_each_flag_acts_alone(pairs, tmp_path):
    mmi_nat(*preparing(pairs, tmp_path / "a", "--no-redact"))
    assert secrets_in(tmp_path / "a") == [
        "4539",
        "6467",
        "8264",
        "kx7",
        "99817",
        "mailbox",
        "555-01",
    ]
    mmi_nat(*preparing(pairs, tmp_path / "b", "--min-conversations", 2))
    assert secrets_in(tmp_path / "b") == ["Grzegorz"]


def test_the_mined_replies_are_templates(private, public):
    assert set(bookings.TEMPLATES) < set(mmi_nat("replies", private).splitlines())
    # This run has no record of which slots to fill, and the kitchen's hour would be filled wrongly.
    unredacted = mmi_nat("replies", public).splitlines()
    assert bookings.BOOKED in unredacted and not any("kitchen" in x for x in unredacted)


def test_the_desks_own_number_is_never_filled_with_the_customers(private):
    said, fills = Conversation(["Call me on 412-555-0199, Friday"]), Run.open(private).facts.fills
    assert filled(bookings.CALL, said, fills, is_listed=True) == bookings.CALL
    assert "for Friday" in filled(bookings.BOOKED, said, fills, is_listed=True)
    reworded = bookings.POLICY.replace("14", "[NUMBER]")
    assert filled(reworded, Conversation(["It took 30 days"]), fills, is_listed=True) == reworded


def test_a_new_name_is_read_as_those_of_training_were(private):
    run = Run.open(private)
    vocabulary = Vocabulary(run.dictionary.symbols, run.codec, 100)
    turn = "Hi. This is Tobaluki about my booking."
    read = vocabulary.as_in_training(vocabulary.source_ids(turn))
    assert list(read) in run.sources("train") and vocabulary.whole_text(read) == turn


def test_the_history_of_a_pair_is_that_of_its_conversation():
    turns = list("abcdefg")
    for context, step in itertools.product((0, 1, 2), (1, 2)):
        ends = range(1, len(turns), step)
        pairs = [(" ¦ ".join(turns[:end][-1 - context :]), turns[end]) for end in ends] * 2
        ids = np.arange(len(pairs)) // len(ends)
        found = [said for *_, said in Conversations(len(pairs), ids).with_history(pairs)]
        assert found == [turns[:end] for end in ends] * 2


def test_the_tally_equals_a_plain_count():
    rng = random.Random(1)
    ids = np.array([rng.randrange(12) for _ in range(200)])
    rows = [{rng.randrange(150) for _ in range(3)} for _ in ids]
    for enough in (1, 2, 3, 5):
        tally = Tally(Conversations(len(ids), ids), enough)
        for row, keys in enumerate(rows):
            tally.add(keys, row)
        holders = [{x for x, keys in zip(ids, rows, strict=True) if k in keys} for k in range(150)]
        assert tally.common == {key for key, found in enumerate(holders) if len(found) >= enough}


def write_pairs(folder, train, valid):
    folder.mkdir(exist_ok=True)
    for split, rows in (("train", train), ("valid", valid)):
        for suffix, lines in zip(
            ("src", "tgt", "conversations"), zip(*rows, strict=True), strict=False
        ):
            (folder / f"{split}.{suffix}").write_text("".join(f"{line}\n" for line in lines))
    return folder


def test_another_spelling_of_a_held_out_pair_leaves_the_training_set(tmp_path):
    near = [("wo ist  ES", "it's here"), ("Wo ist es?!", "It’s here…"), ("Woist es", "Its here.")]
    others = [("Wo ist es?", "It is here."), ("Wo war es?", "It's here.")]
    write_pairs(tmp_path, near + others, [("Wo ist es?", "It's here.")])
    mmi_nat(*preparing(tmp_path, tmp_path / "run", "--kind", "translation"))
    assert list(zip(*training_text(tmp_path / "run"), strict=True)) == others


def test_one_long_conversation_is_refused_with_the_way_out(tmp_path):
    write_pairs(tmp_path, [("how are you", "how are you", "only")] * 50, [("hi", "ho", "other")])
    assert "--min-conversations 1" in refusal(*preparing(tmp_path, tmp_path / "run"))
    flags = ["--kind", "translation", "--redact"]
    assert "are for dialogue" in refusal(*preparing(tmp_path, tmp_path / "run", *flags))


def test_a_normaliser_leaves_placeholders_alone(pairs, tmp_path):
    mmi_nat(*preparing(pairs, tmp_path / "run", "--normalise", "li2016"))
    assert "i have sent the receipt to [EMAIL] ." in training_text(tmp_path / "run")[1]


def test_fine_tuning_needs_a_run_and_its_context(pairs, private, public, tmp_path, caplog):
    def extracted(context, lines=slice(None)):
        log = bookings.write_log(tmp_path / "log.jsonl")
        log.write_text("".join(log.read_text().splitlines(True)[lines]))
        for name in ("train", "valid"):
            flags = ["--context", context, "--out", tmp_path / name, "--overwrite"]
            mmi_nat("extract", "--format", "jsonl", log, *flags)
        (tmp_path / "valid.tgt").write_text(
            "Hm.\n" * len((tmp_path / "valid.src").read_text().splitlines())
        )
        return preparing(tmp_path, tmp_path / "run", "--overwrite", "--init", private)

    for context in (0, 1, 4):
        assert "with --context 2" in refusal(*extracted(context))
    mmi_nat(*extracted(2, slice(0, 400, 2)))  # conversations too short to show their context
    facts = Run.open(tmp_path / "run").facts
    assert (facts.context_turns, facts.inherits_text) == (2, False) and "unknown" not in caplog.text
    mmi_nat(*preparing(pairs, tmp_path / "heir", "--init", public))
    assert Run.open(tmp_path / "heir").facts.inherits_text
    (tmp_path / "old.mmi").touch()
    flags = ["--data", pairs, "--init", tmp_path / "old.mmi", "--out", tmp_path / "new"]
    assert "the run that it was packed from" in refusal("train", *flags)


def test_the_pack_of_an_older_run_lacks_its_secrets(public, tmp_path, caplog):
    run = shutil.copytree(public, tmp_path / "run")
    (run / "data-bin/train.conversations").unlink()
    facts = {"source_lang": "src", "target_lang": "tgt", "context_turns": 2, "text_edition": 2}
    (run / "data-bin/corpus.json").write_text(json.dumps({"format": 2, **facts}))
    mmi_nat("lm", run), mmi_nat("counts", run)
    shape = ["--arch", "mmi_dag_tiny", "--backward-models", "none", *SMALL]
    train(run / "data-bin", run / "dag", 1, *shape)

    def packed(*flags):
        mmi_nat("pack", run, "--out", tmp_path / "a.mmi", "--lines", 2, "--overwrite", *flags)
        return Pack.read(tmp_path / "a.mmi")

    assert "7391" in bookings.readable_text(packed(*AS_IT_IS)) and "warning" not in caplog.text
    pack = packed("--precision", "fp32")
    assert [x for x in bookings.SECRETS if x in bookings.readable_text(pack)] == []
    assert "its network has learned from them" in caplog.text
    gone = [token for token, symbol in enumerate(pack.symbols) if symbol.startswith("madeupword_")]
    assert (
        not np.isin(pack.counts.words, gone).any() and not np.diff(pack.counts.starts)[gone].any()
    )
    # What is left is still a language model, and still knows the desk's replies.
    lm, words = NgramModel.of(pack.lm, len(pack.symbols)), pack.lm[0].words[:, 0].tolist()
    tokens = [pack.symbols.index(x) for x in Run.open(run).codec.encode(bookings.POLICY)]
    assert lm.score(tokens).sum() > -5
    for history in ([], tokens[:1], tokens[:3]):
        after = [lm.score([*history, word])[len(history)] for word in words if word > 2]
        assert np.exp([*after, lm.score(history)[-1]]).sum() == pytest.approx(1, abs=0.01)


def test_a_log_whose_sides_share_no_words_is_still_private(tmp_path):
    rows = [(f"where is parcel {n}", "It left today, Madam.", n) for n in range(30)]
    write_pairs(tmp_path, [*rows, ("where", "It left for Quux.", 30)], [("hi", "ho", 31)])
    mmi_nat(*preparing(tmp_path, tmp_path / "run"))
    assert secrets_in(tmp_path / "run") == []
