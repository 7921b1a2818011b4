"""How flags are checked, merged and resolved, whichever way they arrive."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.decoding.options import SPECS, checked_flags
from fairseq_mmi_nat.decoding.resolve import Capabilities, resolve_options, served_flags
from fairseq_mmi_nat.errors import UserError

from commands import mmi_nat, refusal

PACK = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
CHAIN = Capabilities("chain", 300, refines=True)


def resolved(can, *layers):
    return resolve_options(served_flags(checked_flags(*layers), can), can)


@pytest.mark.parametrize("name", [x for x, spec in SPECS.items() if spec.kind in (int, float)])
def test_every_number_is_held_to_its_range(name):
    low, high = SPECS[name].limits
    for value in (low, high):
        assert checked_flags(parse_flags([f"{flag_name(name)}={int(value)}"])) == {name: value}
    for value in (low - 1, high + 1, float("nan")):
        with pytest.raises(UserError, match=f"{flag_name(name)} .*: give a value from"):
            checked_flags({name: value})


@pytest.mark.parametrize(
    ("kind", "flags", "limit"),
    [
        ("chain", {}, 300),
        ("chain", {"max_len_b": 200}, 200),
        ("chain", {"max_len_a": 2}, 220),
        ("graph", {}, 200),
        ("beam", {"max_len_b": None}, 200),
    ],
)
def test_only_a_chain_has_no_length_limit_by_default(kind, flags, limit):
    assert resolved(replace(CHAIN, kind=kind), flags).length_limit(10, 300) == limit


def test_the_last_of_a_flags_names_wins_even_if_it_was_also_the_first():
    words = ["--search-beam", "8", "--beam", "4", "--search-beam=32"]
    assert resolved(CHAIN, parse_flags(words)).search_beam == 32
    assert resolved(CHAIN, parse_flags(words[:4])).search_beam == 4
    assert resolved(CHAIN, {"search_beam": 8, "beam": 4}, {"search_beam": 32}).search_beam == 32


@pytest.mark.parametrize("is_pack", [False, True])
def test_none_leaves_a_loaded_value_and_an_empty_list_lifts_a_ban(frozen_graph, is_pack):
    model = fairseq_mmi_nat.load(PACK if is_pack else frozen_graph, ban_words=["cup"], lenpen=None)
    assert model.options(mmi_lambda=None, ban_words=None) == model.options()
    assert model.options().mmi_lambda == 0.1
    assert "cup" not in model.translate("cat dog", ban_words=None)
    assert model.translate("cat dog", ban_words=[]) == "cup drum"


def test_a_call_cannot_change_what_was_loaded_or_misspell_a_flag(frozen):
    model = fairseq_mmi_nat.load(frozen, "ar")
    with pytest.raises(UserError, match="backward_path cannot be set for one call"):
        model.translate("cat", backward_path="other.pt")
    with pytest.raises(UserError, match="--n-best is no generation flag"):
        model.translate([], n_best=2)
    with pytest.raises(UserError, match="unrecognized arguments: --n-best"):
        fairseq_mmi_nat.load(frozen, n_best=2)
    assert "unrecognized arguments: stray" in refusal("decode", frozen, "--cpu", "stray")


@pytest.mark.parametrize(
    "flags", [{"varied": True}, {"sampling": True, "temperature": 3, "seed": 4}]
)
def test_a_run_and_its_exact_pack_choose_alike(frozen_graph, tmp_path, flags):
    path, lines = tmp_path / "a.mmi", ["cat dog", "", "owl ant bee yak", "bee"]
    mmi_nat("pack", frozen_graph, "--out", path, "--precision", "fp32", "--lines", 0)
    run, pack = (fairseq_mmi_nat.load(x, cpu=True, nbest=3) for x in (frozen_graph, path))
    assert pack.texts(lines, **flags) == run.texts(lines, **flags) != run.texts(lines)


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast", "ar-mmi"])
def test_a_long_list_of_candidates_scores_as_each_does_alone(frozen_graph, system, monkeypatch):
    monkeypatch.setattr("fairseq_mmi_nat.decoding.decoder.REPLIES_AT_ONCE", 2)
    model = fairseq_mmi_nat.load(frozen_graph, system, cpu=True, batch_size=2)
    asked = {"cat dog": ["hat", "cup drum", "", "oar arch rug", "cup"], "bee": [], "owl": ["oar"]}
    for source, replies in zip(asked, model.rerank_all(list(asked), asked.values()), strict=True):
        alone = {text: model.rerank(source, [text])[0].score for text in asked[source]}
        assert {reply.text: reply.score for reply in replies} == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize("system", ["ar", "dag-mmi"])
def test_a_runs_samples_follow_the_seed_of_torch(frozen_graph, system):
    model = fairseq_mmi_nat.load(frozen_graph, system, cpu=True, sampling=True, temperature=6)

    def drawn(seed):
        torch.manual_seed(seed)
        return model.translate(["cat dog"] * 5, sampling_topk=0, sampling_topp=0)

    assert drawn(1) == drawn(1) != drawn(2)


def test_a_cut_of_zero_is_off_and_another_commands_flag_is_left_out(frozen, caplog):
    flags = ["--system", "ar", "--sampling-topk", 0, "--sampling-topp", 0, "--truncate-source"]
    assert mmi_nat("decode", frozen, *flags, stdin="cat dog") == "cup drum\n"
    assert "--truncate-source is left out" in caplog.text


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"mmi-nat {fairseq_mmi_nat.__version__}\n"
