"""What a fairseq user has already: stock checkpoints, and data with a dictionary for each side."""

import argparse
import collections
import json
import math
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from fairseq.logging import meters

import fairseq_mmi_nat
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side, stored_symbols

from commands import (
    AS_IT_IS,
    PLUGIN,
    SMALL,
    assert_same,
    best_texts,
    decay,
    fairseq,
    generate,
    mmi_nat,
    refusal,
    rows,
    scored,
    train,
)
from synthetic import THINGS, pairs, write_corpus

SHAPE = [
    f"--{side}-{flag}"
    for side in ("encoder", "decoder")
    for flag in ("layers=1", "embed-dim=32", "ffn-embed-dim=32", "attention-heads=2")
] + ["--dropout=0"]
AR = ["--task", "translation", "--criterion", "cross_entropy", "--arch", "transformer"]
NAT = ["--task", "translation_lev", "--criterion", "nat_loss", "--arch"]
STOCK = {
    "forward": AR,
    "backward": [*AR, "-s", "tgt", "-t", "src"],
    "nat": [
        *(*NAT, "nonautoregressive_transformer", "--noise", "full_mask"),
        *("--src-embedding-copy", "--pred-length-offset"),
    ],
    "cmlm": [*NAT, "cmlm_transformer", "--noise", "random_mask"],
}
# "ok" is a word of both sides, and the target's dictionary is the longer.
SPLITS = {
    "train": [*pairs(600, 1), *[("ok cat", "ok cup")] * 9, ("cat", " ".join("abcdefghij"))],
    "valid": pairs(20, 2),
    "test": pairs(13, 3),
}
# fairseq's CMLM always shares its embeddings, and so needs one dictionary.
EITHER_NAT = pytest.mark.parametrize(
    ("name", "folder"), [("nat", "separate"), ("cmlm", "joined")], indirect=["folder"]
)
SOURCES, TARGETS = map(list, zip(*SPLITS["test"], strict=True))


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    """A run adopted from fairseq-preprocess, with separate dictionaries unless a test asks."""
    folder = tmp_path_factory.mktemp("stock")
    write_corpus(folder, SPLITS)
    flags = [f"--{split}pref={folder / split}" for split in SPLITS]
    flags += ["--joined-dictionary"] * (getattr(request, "param", None) == "joined")
    fairseq("preprocess", "-s", "src", "-t", "tgt", *flags, "--destdir", folder / "bin")
    mmi_nat("prepare", "--data-bin", folder / "bin", "--out", folder / "run")
    mmi_nat("lm", folder / "run", "--order", 3)
    mmi_nat("counts", folder / "run")
    return folder


@pytest.fixture
def stock(folder):
    def trained(name):
        if not (path := folder / name / "checkpoint_last.pt").exists():
            train(folder / "bin", path.parent, 60, *STOCK[name], *SHAPE)
        return path

    return trained


@pytest.fixture
def adopted(folder, tmp_path):
    return shutil.copytree(folder / "run", tmp_path / "run")


def place(checkpoint, folder):
    folder.mkdir()
    shutil.copyfile(checkpoint, folder / "checkpoint_best.pt")


def by_task(task, folder, path, *flags):
    common = [folder / "run/data-bin", "--user-dir", PLUGIN, "--cpu", "--task", task]
    return fairseq("generate", *common, "--path", path, *flags)


def token_scores(output):
    return [list(map(float, group[0][0].split())) for group in rows(output, "P")]


@EITHER_NAT
def test_a_stock_nat_model_gives_fairseqs_own_output(folder, stock, name):
    flags = ["--iter-decode-max-iter", 0, "--iter-decode-with-beam", 1]
    theirs = by_task("translation_lev", folder, stock(name), *flags, "--batch-size", 1)
    ours = by_task("mmi", folder, stock(name), *flags)
    assert best_texts(ours) == best_texts(theirs) and len(set(best_texts(ours))) > 3
    for found, expected in zip(token_scores(ours), token_scores(theirs), strict=True):
        assert found[:-1] == pytest.approx(expected[1:-1], abs=1e-3)


@pytest.mark.parametrize("folder", ["joined"], indirect=True)
def test_a_cmlm_reads_revealed_tokens_as_in_its_training(folder, stock):
    hub = fairseq_mmi_nat.load(stock("cmlm"), data=folder / "run/data-bin", cpu=True)
    (ours,), (theirs,) = hub.backend.ensemble.chains, hub.models
    batch = hub.backend.batch(list(map(hub.vocabulary.source_ids, ["cat dog owl", "ant"])))
    revealed = torch.tensor([[1, 7, 1], [9, 1, 1]])
    found = ours.logits(ours.decode(ours.encode(batch.source), torch.tensor([3, 2]), revealed))
    for row, (source, shown) in enumerate([("cat dog owl", [3, 7, 3]), ("ant", [9, 3])]):
        encoded = theirs.encoder(torch.tensor([[0, *hub.encode(source)]]))
        given = torch.tensor([[0, *shown, 2]])
        expected = theirs.decoder(encoder_out=encoded, prev_output_tokens=given)[0, 1:-1]
        assert torch.allclose(found[row, : len(shown), : expected.size(1)], expected, atol=1e-4)


@EITHER_NAT
def test_a_stock_nat_model_gains_the_lm_the_table_and_npd(adopted, stock, name):
    for checkpoint, own in ((name, "nat"), ("forward", "ar"), ("backward", "ar-backward")):
        place(stock(checkpoint), adopted / own)

    def right(system):
        found = best_texts(generate(adopted, system))
        return sum(len({*x.split()} & {*y.split()}) for x, y in zip(found, TARGETS, strict=True))

    assert right("nat-fast") >= right("nat") > 0
    hub = fairseq_mmi_nat.load(adopted, "nat-best", cpu=True)
    assert hub.options().refine_passes == (3 if name == "cmlm" else 1)
    parts = hub.generate("cat dog")[0].parts
    assert {"forward", "lm", "backward", "ar_forward", "ar_backward"} <= parts.keys()
    assert all(map(math.isfinite, parts.values()))
    assert all(hub.translate(["cat " * 1100, "ant"], length_beam=1, candidates_per_length=1))
    assert "cannot be packed" in refusal("pack", adopted, "--out", adopted / "a.mmi")


def test_train_adopts_a_stock_nat_checkpoint(folder, stock, tmp_path):
    command = ["train", "--data-bin", folder / "bin", "--out", tmp_path / "run", "--cpu"]
    assert "no fixed-length NAT" in refusal(*command, "--nat-checkpoint", stock("forward"))
    command += ["--nat-checkpoint", stock("nat")]
    assert "backward model 'transformer'" in refusal(*command, "--systems", "nat-mmi")
    plan = mmi_nat(*command, "--dry-run")
    assert "fairseq-train" not in plan and "mmi-nat counts" in plan
    assert f"cp {stock('nat')}" in plan and "--systems nat,nat-fast" in plan


def test_other_stock_nat_models_are_refused(folder, tmp_path):
    kind = [*NAT, "iterative_nonautoregressive_transformer", "--noise", "full_mask"]
    path = train(folder / "bin", tmp_path, 1, *kind, *SHAPE)
    with pytest.raises(UserError, match="IterNATransformerModel gives no lattice"):
        by_task("mmi", folder, path)


def test_stock_transformers_score_as_in_fairseq_in_both_directions(folder, stock):
    forward, backward = stock("forward"), stock("backward")
    theirs = scored(by_task("translation", folder, forward))
    assert_same(scored(by_task("mmi", folder, forward)), theirs)
    turned = by_task("translation", folder, backward, "-s", "tgt", "-t", "src", "--score-reference")
    ours = by_task("mmi", folder, forward, "--backward-path", backward, "--score-reference")
    found = [float(group[0][0].rpartition("ar_backward=")[2]) for group in rows(ours, "I")]
    assert found == pytest.approx([sum(x) * math.log(2) for x in token_scores(turned)], abs=1e-2)
    with pytest.raises(UserError, match="tokens and the data's dictionary"):
        by_task("mmi", folder, forward, "--backward-path", forward)


def test_a_stock_transformer_validates_by_bleu_under_our_task(folder, tmp_path):
    flags = ["--arch", "transformer", "--criterion", "cross_entropy", *SHAPE, "--eval-bleu"]
    path = train(folder / "bin", tmp_path, 60, *flags, "--best-checkpoint-metric", "bleu")
    assert read_checkpoint(path)["extra_state"]["val_loss"] > 1
    assert len(best_texts(by_task("translation", folder, path))) == 13


@pytest.mark.parametrize("module", ["fairseq.meters", "fairseq.logging.meters"])
def test_an_old_checkpoint_with_meters_loads_as_plain_data(folder, stock, tmp_path, module):
    state, path = torch.load(stock("forward")), tmp_path / "old.pt"
    held = (meters.AverageMeter(), meters.TimeMeter(), meters.StopwatchMeter())
    held[0].update(torch.tensor(2.0))
    args = argparse.Namespace(**vars(state.pop("cfg")["model"]))
    state["extra_state"]["train_meters"] = collections.OrderedDict(zip("abc", held, strict=True))
    with (
        mock.patch.object(meters.AverageMeter, "__module__", module),
        mock.patch.object(meters.TimeMeter, "__module__", module),
        mock.patch.object(meters.StopwatchMeter, "__module__", module),
    ):
        torch.save(state | {"args": args}, path, _use_new_zipfile_serialization=False)
    assert f"c{module}\nTimeMeter".encode() in path.read_bytes()
    assert torch.load(path, weights_only=True)["extra_state"]["train_meters"]["a"].avg == 2
    assert scored(by_task("mmi", folder, path)) == scored(by_task("mmi", folder, stock("forward")))
    torch.save(state | {"args": args, "code": shutil.rmtree}, path)
    with pytest.raises(UserError, match="shutil.rmtree, which could run code"):
        read_checkpoint(path)


def test_a_run_gives_both_sides_in_the_joint_ids(folder):
    run = Run.open(folder / "run")
    source, target = run.dictionaries
    assert stored_symbols(run) == run.dictionary.symbols
    assert run.dictionary.symbols[: len(target)] == target.symbols != source.symbols
    assert run.dictionary.symbols.count("ok") == 1
    for lang, lines in zip(run.langs, (SOURCES, TARGETS), strict=True):
        assert run.lines("test", lang) == lines
        tokens = stored_side(run, "test", lang).tokens[:]
        assert [run.dictionary[x] for x in tokens if x != 2] == " ".join(lines).split()


@pytest.mark.parametrize(
    ("system", "arch"),
    [("dag-mmi", "mmi_dag_tiny"), ("nat-fast", "mmi_nat_tiny"), ("ar-mmi", "mmi_ar_tiny")],
)
def test_our_models_learn_from_separate_dictionaries(adopted, system, arch):
    data, layers = adopted / "data-bin", ["--encoder-layers", 1, "--decoder-layers", 1]
    train(data, adopted / arch[4:-5], 250, "--arch", arch, *SMALL, *layers, *decay(250))
    found = best_texts(generate(adopted, system))
    assert sum(x == y for x, y in zip(found, TARGETS, strict=True)) >= 9
    lines, hub = [*SOURCES, "ok cup cat"], fairseq_mmi_nat.load(adopted, system, cpu=True)
    replies = hub.generate(lines, nbest=30)
    assert [group[0].text for group in hub.generate(SOURCES)] == found
    assert [
        hub.decode(x[0]["tokens"]) for x in hub.generate(map(hub.encode, SOURCES[:2]))
    ] == found[:2]
    words = {word for group in replies for reply in group for word in reply.text.split()}
    assert words <= {*THINGS, "ok", *"abcdefghij"}
    if system == "ar-mmi":
        mmi_nat("export", adopted, "--out", adopted / "stock")
        task = [data, "--cpu", "--path", adopted / "stock/forward.pt"]
        assert best_texts(fairseq("generate", *task)) == best_texts(generate(adopted, "ar"))
        assert hub.rerank("cat dog", ["cup", "cup drum"])[0].text == "cup drum"
    else:
        mmi_nat("pack", adopted, "--system", system, "--out", adopted / "a.mmi", "--precision=fp32")
        packed = fairseq_mmi_nat.load(adopted / "a.mmi")
        assert packed.vocabulary.source_ids(lines[-1]) == hub.vocabulary.source_ids(lines[-1])
        assert packed.translate(lines) == hub.translate(lines)
        assert packed.rerank("cat dog", ["ant", "cup drum"])[0].text == "cup drum"


def test_distilling_and_init_keep_each_sides_dictionary(adopted, stock, tmp_path):
    place(stock("forward"), adopted / "ar")
    mmi_nat("distill", adopted, "--beam", 1, "--max-len-b", 9, "--cpu")
    run, hub = Run.open(adopted), fairseq_mmi_nat.load(adopted, "ar", beam=1, max_len_b=9)
    taught = run.binarised("train", "tgt", run.distilled_bin)
    assert hub.decode(taught[0]) == hub.translate(SPLITS["train"][0][0])
    flags = write_corpus(
        tmp_path / "text", {"train": [("dog ok", "ok drum")], "valid": pairs(1, 1)}
    )
    mmi_nat("prepare", *flags, "--init", adopted, "--out", tmp_path / "new", *AS_IT_IS)
    new = Run.open(tmp_path / "new")
    assert [new.lines("train", lang) for lang in new.langs] == [["dog ok"], ["ok drum"]]


def test_the_frozen_run_of_two_dictionaries_and_its_pack_give_their_stored_outputs(tmp_path):
    frozen = Path(__file__).parents[1] / "frozen"
    stored = json.loads((frozen / "two-dictionaries-outputs.json").read_text())
    run = shutil.copytree(frozen / "two-dictionaries", tmp_path / "run")
    for name, path in (("run", run), ("pack", frozen / "packs/two-dictionaries.mmi")):
        groups = fairseq_mmi_nat.load(path, cpu=True).generate(stored["sources"])
        texts, scores = zip(*stored[name], strict=True)
        assert tuple(group[0].text for group in groups) == texts
        assert [group[0].score for group in groups] == pytest.approx(scores, abs=0.03)
