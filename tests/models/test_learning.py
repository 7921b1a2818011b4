"""The models learn, through fairseq's own commands."""

import math
import shutil
from pathlib import Path

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.models.ar_pair import ArPair
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.config import ArConfig, NatConfig
from fairseq_mmi_nat.models.nat_pair import NatPair

from commands import SMALL, best_texts, decay, fairseq, generate, mmi_nat, train, training_flags
from synthetic import ANIMALS, WORDS, pairs, prepare
from toys import sentences, task

EXAMPLE = Path(__file__).parents[2] / "examples/backward_model/bag_of_words"
ONE_LAYER = [*SMALL, "--encoder-layers", 1, "--decoder-layers", 1]


@pytest.mark.parametrize("system", ["nat", "ar", "dag"])
def test_a_pair_learns_to_translate(tmp_path, system):
    data = prepare(tmp_path)
    flags = ["--arch", f"mmi_{system}_tiny", *ONE_LAYER, *decay(400), "--label-smoothing", 0.1]
    flags += ["--eval-bleu", "--eval-bleu-remove-bpe", "sentencepiece"]
    flags += ["--best-checkpoint-metric", "bleu", "--maximize-best-checkpoint-metric"]
    state = read_checkpoint(train(data, tmp_path / system, 400, *flags))
    assert state["extra_state"]["best"] > 70
    mmi_nat("lm", tmp_path)
    found = best_texts(generate(tmp_path, system))
    assert sum(text == y for text, (_, y) in zip(found, pairs(13, 3), strict=True)) >= 9


def test_mmi_picks_the_specific_reply_where_the_generic_one_is_likeliest(tmp_path):
    """Eight topics get the generic reply three times in five. Both replies have three words.

    A generic token leads by log(3/2) = 0.41 in the forward term. A specific one names its topic,
    which gains log(8) / 3 = 0.69 in the backward term. So Eq. 7 turns at λ = 0.37, and at 0.8 its
    margin is 0.47 a token. The lexical prior gives the first token a = 0.054, so its gain is only
    log(1 + 7a) / 3 = 0.11: it turns at λ = 0.79, and at 0.95 its margin is 0.08.
    """
    generic = "i know not"
    specific = {topic: " ".join([WORDS[topic]] * 3) for topic in ANIMALS[:8]}
    rows = [(x, y) for x in specific for y in [generic] * 3 + [specific[x]] * 2]
    data = prepare(tmp_path, {"train": rows * 8, "valid": [("ant", "i know")]})
    flags = ["--arch", "mmi_nat_tiny", *ONE_LAYER, *decay(200), "--batch-size", 80]
    train(data, tmp_path / "nat", 200, *flags)
    hub = fairseq_mmi_nat.load(tmp_path, "nat", length_beam=1, cpu=True)
    topics = list(specific)
    assert hub.translate(topics) == [generic] * 8
    for name, weight in (("transformer", 0.8), ("lexical", 0.95)):
        found = hub.translate(topics, mmi_lambda=weight, backward_model=name)
        assert found == list(specific.values())
    best = hub.generate("ant", mmi_lambda=0.8)[0]
    assert best.parts["forward"] / 3 == pytest.approx(math.log(0.4), abs=0.15)


def test_absolute_lengths_let_a_long_context_get_a_short_reply(tmp_path):
    rows = [(" ".join([animal] * 100), "cup hat rug egg fan") for animal in ANIMALS]
    data = prepare(tmp_path, {"train": rows[1:], "valid": rows[:1]})
    flags = ["--arch", "mmi_nat_tiny", *ONE_LAYER, "--backward-models", "none"]
    lengths = []
    for name, more in (("absolute", ["--absolute-length"]), ("relative", [])):
        hub = fairseq_mmi_nat.load(train(data, tmp_path / name, 25, *flags, *more), cpu=True)
        assert len(hub.vocabulary.source_ids(rows[1][0])) == 100
        lengths.append(len(hub.generate(rows[1][0], verbatim=True)[0].tokens))
    assert lengths == [5, 80]


def test_the_critic_beats_the_mean_on_held_out_pairs(tmp_path):
    """A generic reply explains the source badly, and its first word gives it away."""
    rows = [row for x, y in pairs(330, 4) for row in ((x, y), (x, "i know not"))]
    data = prepare(tmp_path, {"train": rows[60:], "valid": rows[:60]})
    pair = train(data, tmp_path / "ar", 150, "--arch", "mmi_ar_tiny", *ONE_LAYER)
    critic = ["--arch", "mmi_critic", "--frozen-pair", pair, "--critic-dim", 32, *decay(100)]
    critic += ["--lr", 0.02]
    train(data, tmp_path / "critic", 100, *critic)
    hub = fairseq_mmi_nat.load(tmp_path, "ar-mmi-rl", cpu=True)
    ensemble = hub.backend.ensemble
    (model,) = ensemble.critics
    model.pair = ensemble.ar
    held_out = (
        sentences(*map(hub.vocabulary.source_ids, side)) for side in zip(*rows[:60], strict=True)
    )
    states, goals = model.examples(*held_out)
    assert (model.value(states) - goals).square().mean() < 0.9 * goals.var(correction=0)


def test_a_backward_model_from_outside_trains_against_a_frozen_forward_model(run, tmp_path):
    plugin = ["--user-dir", shutil.copytree(EXAMPLE, tmp_path / EXAMPLE.name)]
    frozen = run / "nat/checkpoint_best.pt"
    flags = ["--arch", "mmi_nat_tiny", *SMALL, "--embed-dim", 24, "--ffn-dim", 32]
    flags += ["--encoder-layers", 1, "--frozen-forward", frozen, "--backward-models", "bag"]
    fairseq("train", *training_flags(run / "data-bin", run / "nat-bag", 60, *flags, *plugin))
    before, after = (
        read_checkpoint(p)["model"] for p in (frozen, run / "nat-bag/checkpoint_best.pt")
    )
    kept = [key for key in before if key.startswith("forward_model")]
    assert kept and all(before[key].equal(after[key]) for key in kept)
    assert "nat-bag: bleu" in mmi_nat("tune", run, "--system", "nat-bag", *plugin)
    assert mmi_nat("decode", run, "--system", "nat-bag", *plugin, stdin="cat dog") == "cup drum\n"
    reply = fairseq_mmi_nat.load(run, "nat-bag").generate("cat dog", mmi_lambda=0.5)[0]
    assert reply.parts["backward"] > 2 * math.log(1 / 12)  # better than a guess among the animals


def test_flags_override_an_architectures_sizes(frozen):
    weights = read_checkpoint(frozen / "nat/checkpoint_best.pt")["model"]
    model = fairseq_mmi_nat.load(frozen, "nat").models[0]
    assert model.cfg.dropout == 0 and weights["forward_model.encoder_positions"].shape == (128, 24)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "config"), [(NatPair, NatConfig), (ArPair, ArConfig)])
def test_the_papers_sizes_take_a_step(data, tmp_path, model, config):
    arch = "mmi_nat" if model is NatPair else "mmi_ar"
    flags = ["--arch", arch, "--disable-validation", "--no-save-optimizer-state"]
    state = read_checkpoint(train(data, tmp_path, 1, *flags))
    assert state["optimizer_history"][-1]["num_updates"] == 1
    assert all(torch.isfinite(value).all() for value in state["model"].values())
    cfg = model.build_model(config(), task()).cfg
    assert (cfg.embed_dim, cfg.ffn_dim, cfg.attention_heads, cfg.decoder_layers) == (
        1024,
        4096,
        16,
        6,
    )
