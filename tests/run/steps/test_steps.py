"""tune, distill, average, export and report."""

import json
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.nat import NatTransformer
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.kinds import is_dialogue
from fairseq_mmi_nat.run.loading import open_run
from fairseq_mmi_nat.run.steps.distill import teacher_stamp
from fairseq_mmi_nat.run.steps.tune import ascend, narrowed
from fairseq_mmi_nat.run.systems import GRIDS, SYSTEMS

from commands import SMALL, best_texts, generate, mmi_nat, refusal, train
from synthetic import pairs

FROZEN = Path(__file__).parents[2] / "frozen"


def test_ascent_finds_the_best_point_of_a_smooth_surface():
    def measure(w):
        coupled = w["length_reward"] - 2 * w["ngram_weight"]
        return -((w["mmi_lambda"] - 0.3) ** 2) - (w["ngram_weight"] - 1) ** 2 - coupled**2

    start = {"length_reward": 0, "mmi_lambda": 0.9, "ngram_weight": 0.1}
    grid = [dict(zip(start, point, strict=True)) for point in product(*map(GRIDS.get, start))]
    assert ascend(start, measure)[1] == max(grid, key=measure)


def test_the_narrowest_search_that_keeps_its_score_is_chosen():
    def measure(flags):  # a wide threshold may lose a little by chance
        score = {9: 39.8, 7: 40.0, 6: 39.95, 5: 39.5, 4: 39.0}[flags.get("search_threshold", 9)]
        return score - (flags.get("search_beam") == 4)

    kept = {"lenpen": 1, "search_threshold": 6}
    assert narrowed({"lenpen": 1}, 40.0, measure, 8) == (39.95, kept | {"search_beam": 6})
    assert narrowed({"lenpen": 1}, 40.0, measure, 5) == (39.95, kept)
    assert narrowed({"lenpen": 1}, 42.0, measure, 8) == (42.0, {"lenpen": 1})


def test_tune_runs_the_network_once_and_decode_uses_its_weights(run, monkeypatch):
    calls, decode = [], NatTransformer.decode
    monkeypatch.setattr(NatTransformer, "decode", lambda *a: calls.append(1) or decode(*a))
    monkeypatch.setitem(SYSTEMS["nat-fast"].flags, "length_reward", 13)  # a start far too long
    mmi_nat("tune", run, "--system", "nat-fast", "--lenpen", 0.1, "--length-beam", 2)
    assert len(calls) == 1
    stored = json.loads((run / "tuned.json").read_text())["systems"]
    tuned = stored["nat-fast"]
    assert tuned["score"] > tuned["untuned_score"] and "ar-mmi" in stored
    options = fairseq_mmi_nat.load(run, "nat-fast").options()
    assert (options.lenpen, options.length_beam) == (0.1, 2) and options.length_reward < 13
    assert {name: getattr(options, name) for name in tuned["flags"]} == tuned["flags"] != {}


def test_tuning_for_dialogue_stores_its_own_start_where_the_user_gives_none(run):
    given = ("--ngram-weight", 0.1, "--mmi-lambda", 0.5)
    mmi_nat("tune", run, "--system", "nat-fast", "--metric", "dialogue", "--lines", 20, *given)
    options = fairseq_mmi_nat.load(run, "nat-fast").options()
    assert (options.ngram_weight, options.mmi_lambda, options.top_tokens) == (0.1, 0.5, 32)
    assert options.length_shift == 0  # from 3: the model has learned this task's lengths


def test_dialogue_is_told_from_translation():
    assert is_dialogue(["Do you like it", "I do"], ["I like it a lot", "do you"])
    assert not is_dialogue(*zip(*pairs(20, 1), strict=True))


def test_distilling_resumes_over_shards_and_keeps_pairs_aligned(run, monkeypatch):
    command = ["distill", run, "--system", "ar-mmi", "--beam", 2, "--block-size", 100]
    mmi_nat(*command, "--num-shards", 2, "--shard-id", 1)
    assert not (run / "data-bin-distilled").exists()
    decoded, best_tokens = [], MmiHub.best_tokens

    def killed_at_the_second_block(hub, sources, first_line):
        decoded.append(first_line)
        if len(decoded) == 2:
            raise OSError("killed")
        return best_tokens(hub, sources, first_line)

    monkeypatch.setattr(MmiHub, "best_tokens", killed_at_the_second_block)
    refusal(*command)
    mmi_nat(*command)
    assert decoded == [1, 201, 201, 401]

    folder, hub = Run.open(run), fairseq_mmi_nat.load(run, "ar-mmi", beam=2)
    targets = folder.binarised("train", "tgt", folder.distilled_bin)
    expected = best_tokens(hub, folder.sources("train"))
    assert [tuple(targets[i][:-1].tolist()) for i in range(len(targets))] == expected
    for path in folder.data_bin.glob("*.*"):
        if not path.name.startswith("train.src-tgt.tgt"):
            assert (folder.distilled_bin / path.name).read_bytes() == path.read_bytes()
    mmi_nat(*command)
    assert len(decoded) == 4 and "--overwrite" in refusal(*command, "--beam", 3)


def test_a_teachers_stamp_follows_its_flags_and_files_and_nothing_else(run, tmp_path):
    def stamp(*flags, folder=run):
        return teacher_stamp(
            Run(folder), open_run(Run(folder), "ar-mmi", parse_flags(flags)).decoder
        )

    first = stamp()
    assert stamp("--fp16", "--cpu", "--memory-budget", "512", "--batch-size=3") == first
    assert stamp("--beam", "10", "--rerank-lambda=0.50") == first != stamp("--beam", "3")
    assert stamp("--min-len", "1", "--seed", "2") == first != stamp("--retain-dropout")
    assert stamp(folder=shutil.copytree(run, tmp_path / "moved")) == first
    bans = tmp_path / "bans"
    bans.write_text("cup")
    banning = stamp(f"--ban-words={bans}")
    bans.write_text("hat")
    assert stamp(f"--ban-words={bans}") != banning
    shutil.copy(FROZEN / "shell/ar/checkpoint_last.pt", run / "ar/checkpoint_best.pt")
    assert stamp() != first


def test_average_takes_the_mean_and_decoding_prefers_it(run):
    flags = ["--arch", "mmi_nat_tiny", *SMALL, "--save-interval-updates", 1]
    train(run / "data-bin", run / "nat-fast", 3, *flags)
    mmi_nat("average", run, "--last", 2)
    mean, *last = (
        read_checkpoint(run / f"nat-fast/checkpoint_{name}.pt")["model"]
        for name in ("average", "1_2", "1_3")
    )
    for name, value in mean.items():
        torch.testing.assert_close(value, ((last[0][name] + last[1][name]) / 2).to(value.dtype))
    assert "average.pt" in mmi_nat("decode", run, "--system", "nat-fast", "--print-flags")
    assert len(best_texts(generate(run, "nat-fast"))) == 13
    assert "no numbered checkpoints" in refusal("average", run, "--model", "ar")


def test_the_exported_pair_is_stock_and_gives_the_same_replies(run):
    mmi_nat("export", run)
    forward, backward = (run / f"export/{name}.pt" for name in ("forward", "backward"))
    sources = [x for x, _ in pairs(13, 3)]
    ours = fairseq_mmi_nat.load(run, "ar-mmi").generate(sources)
    stock = fairseq_mmi_nat.load(run, "ar-mmi", path=forward, backward_path=backward)
    assert [(r.text, pytest.approx(r.score)) for (r,) in ours] == [
        (r.text, r.score) for (r,) in stock.generate(sources)
    ]
    npd = f"{run / 'nat/checkpoint_best.pt'}:{forward}"
    assert fairseq_mmi_nat.load(run, path=npd).translate("cat dog") == "cup drum"

    command = [sys.executable, "-m", "fairseq_cli.generate", run / "data-bin", "--path", forward]
    command += ["--cpu", "--beam", "10", "--post-process", "sentencepiece", "--batch-size", "1"]
    command += ["--required-batch-size-multiple", "1"]  # or stock fairseq loses sentences
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    without_plugin = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert best_texts(without_plugin.stdout) == best_texts(generate(run, "ar"))


def test_ctranslate2_converts_the_exported_pair(run):
    ctranslate2 = pytest.importorskip("ctranslate2")
    mmi_nat("export", run)
    for name, given, expected in (
        ("forward", "cat dog", "cup drum"),
        ("backward", "cup drum", "cat dog"),
    ):
        source = ctranslate2.converters.FairseqConverter(
            str(run / f"export/{name}.pt"), str(run / "data-bin")
        )
        translator = ctranslate2.Translator(source.convert(str(run / name)))
        (result,) = translator.translate_batch([[f"▁{word}" for word in given.split()]])
        assert result.hypotheses[0] == [f"▁{word}" for word in expected.split()]


def test_report_writes_the_results_and_the_page(run):
    table = mmi_nat("report", run, "--systems", "ar-mmi,nat-fast", "--adversarial", 30)
    results = json.loads((run / "results.json").read_text())
    assert list(results) == ["ar-mmi", "nat-fast", "human"] and "nat-fast" in table
    assert results["nat-fast"]["bleu"] == pytest.approx(100)
    assert 0 <= results["ar-mmi"]["adversarial_success"] <= 1
    assert "polyline" in (run / "report.html").read_text()
    (run / "output/test.nat-fast.txt").write_text("hat\n" * 13)
    for flags, commonest in ((["--reuse"], 1), ([], 1 / 13)):
        mmi_nat("report", run, "--system", "nat-fast", *flags)
        results = json.loads((run / "results.json").read_text())
        assert results["nat-fast"]["commonest_rate"] == pytest.approx(commonest)
