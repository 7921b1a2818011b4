"""The frozen run through fairseq-generate and fairseq-interactive."""

import math

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.common.search_modes import METHODS
from fairseq_mmi_nat.errors import UserError

from commands import assert_same, best_texts, generate, interactive, rows, scored
from synthetic import pairs

SOURCES, TARGETS = map(list, zip(*pairs(13, 3), strict=True))


@pytest.mark.parametrize("system", ["nat-mmi", "nat-best", "ar-mmi-rl", "ar-token-mmi"])
def test_batching_padding_and_the_command_change_nothing(frozen, system):
    alone = scored(generate(frozen, system, "--batch-size", 1))
    assert len(alone) == 13
    assert_same(scored(generate(frozen, system, "--batch-size", 64)), alone)
    right = generate(frozen, system, "--batch-size", 64, "--left-pad-source", "--memory-budget", 1)
    assert_same(scored(right), alone)
    typed = interactive(frozen, system, SOURCES, "--buffer-size", 64, "--batch-size", 64)
    assert_same(scored(typed), alone)


@pytest.mark.parametrize("system", ["nat", "nat-fast", "nat-best", "ar-mmi"])
def test_nbest_gives_that_many_distinct_hypotheses_best_first(frozen, system):
    groups = rows(generate(frozen, system, "--nbest", 20), "H")
    assert len(groups) == 13
    for group in groups:
        scores = [float(score) for score, _ in group]
        assert len({text for _, text in group}) == 20 and scores == sorted(scores, reverse=True)


def test_the_printed_parts_add_up_to_the_score(frozen):
    weights = ["--mmi-lambda", 0.6, "--ngram-weight", 0.3, "--lenpen", 0, "--length-reward", 0]
    output = generate(frozen, "nat-fast", *weights, "--repeats", "allow", "--print-score-parts")
    assert len(rows(output, "I")) == 13
    for ((text,),), ((score, _),) in zip(rows(output, "I"), rows(output, "H"), strict=True):
        part = {name: float(value) for name, value in (x.split("=") for x in text.split())}
        total = 0.4 * (part["forward"] + part["length"] + 0.3 * part["lm"]) + 0.6 * part["backward"]
        assert float(score) * math.log(2) == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_each_search_is_reached_by_its_flag(frozen, method):
    assert best_texts(generate(frozen, "nat-fast", "--ngram-search", method)) == TARGETS


@pytest.mark.parametrize("system", ["nat-best", "ar-mmi"])
def test_odd_lines_keep_their_place_in_fairseq_interactive(frozen, system, caplog):
    lines = ["", "  ", "☃", "<pad> </s>", "cat " * 2000, "cat dog"]
    found = best_texts(interactive(frozen, system, lines, "--buffer-size", 6, "--batch-size", 6))
    assert found[:2] == ["", ""] and all(found[2:]) and found[5] == "cup drum"
    assert "line 5" in caplog.text


@pytest.mark.parametrize(
    ("system", "flags"),
    [
        ("ar-mmi-diverse", {"diversity_rate": 0.0}),
        ("ar-mmi-rl", {"critic_weight": 0.0}),
        ("ar-mmi-rl", {"critic_weight": 1e-9}),
        ("ar-token-mmi", {"token_mmi_weight": 0.0}),
        ("ar-token-mmi", {"token_mmi_weight": 1e-9}),
        ("ar-mmi", {}),
    ],
)
def test_a_weight_of_zero_is_fairseqs_plain_beam_search(frozen, system, flags):
    from fairseq.sequence_generator import SequenceGenerator

    hub = fairseq_mmi_nat.load(frozen, system, cpu=True, rerank_lambda=0, lenpen=1, beam=3)
    plain = SequenceGenerator([hub.models[0].forward_model], hub.tgt_dict, 3)
    for source, found in zip(SOURCES, hub.generate(SOURCES, **flags), strict=True):
        tokens = hub.encode(source)[None]
        best = plain({"net_input": {"src_tokens": tokens, "src_lengths": None}})[0][0]
        assert found[0].text == hub.decode(best["tokens"])
        assert found[0].score == pytest.approx(float(best["score"]), abs=1e-4)


@pytest.mark.parametrize(
    ("system", "flags"),
    [
        ("ar-mmi-diverse", {"diversity_rate": 3.0}),
        ("ar-mmi-rl", {"critic_weight": 30.0}),
        ("ar-token-mmi", {"token_mmi_weight": 3.0}),
    ],
)
def test_guidance_changes_the_candidates_but_not_their_scores(frozen, system, flags):
    hub = fairseq_mmi_nat.load(frozen, system, cpu=True, nbest=10)
    guided = hub.generate(SOURCES, **flags)
    plain = hub.generate(SOURCES, **dict.fromkeys(flags, 0.0))
    assert [{r.text for r in g} for g in guided] != [{r.text for r in g} for g in plain]
    for source, group in zip(SOURCES, guided, strict=True):
        again = {r.text: r.score for r in hub.rerank(source, [r.text for r in group])}
        assert {r.text: r.score for r in group} == pytest.approx(again, abs=1e-4)


@torch.no_grad()
def test_the_lookahead_equals_the_critic_on_each_extended_prefix(frozen):
    from fairseq_mmi_nat.backends.torch.beam import Lookahead

    from toys import sentences

    ensemble = fairseq_mmi_nat.load(frozen, "ar-mmi-rl", cpu=True).backend.ensemble
    (critic,), (model,) = ensemble.critics, ensemble.ar.forward
    lookahead = Lookahead(critic, model, sentences([5, 6, 7]), 1.0)
    found = lookahead.values(torch.tensor([0]), torch.tensor([[2, 8]]), torch.tensor([[9, 4, 2]]))
    encoded = model.encoder(torch.tensor([[5, 6, 7, 2]]))
    for value, token in zip(found[0], (9, 4, 2), strict=True):
        states = model.decoder.extract_features(torch.tensor([[2, 8, token]]), encoded)[0]
        assert float(value) == pytest.approx(float(critic.value(states[0, -1])), abs=1e-4)


@pytest.mark.parametrize(
    ("system", "flags", "cause"),
    [
        ("ar", ["--mmi-lambda", 0.5], "add a NAT checkpoint"),
        ("nat", ["--rerank-lambda", 0.5], "needs an AR backward model"),
        ("ar", ["--critic-weight", 1], "needs a critic"),
        ("nat", ["--temperature", 2], "only on --sampling"),
        ("nat", ["--backward-model", "other"], "no backward model 'other'"),
    ],
)
def test_flags_that_the_checkpoints_cannot_serve_are_refused(frozen, system, flags, cause):
    with pytest.raises(UserError, match=cause):
        generate(frozen, system, *flags)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("system", ["nat-mmi", "nat-fast", "nat-best", "ar-mmi-rl", "ar-token-mmi"])
def test_a_gpu_gives_the_cpus_answers(frozen, system):
    expected = fairseq_mmi_nat.load(frozen, system, cpu=True).generate(SOURCES)
    for half, tolerance in ((False, 1e-3), (True, 0.1)):
        hub = fairseq_mmi_nat.load(frozen, system, fp16=half)
        assert hub.device.type == "cuda"
        for (found,), (wanted,) in zip(hub.generate(SOURCES), expected, strict=True):
            assert found.text == wanted.text
            assert found.score == pytest.approx(wanted.score, abs=tolerance)


def test_beam_search_projects_to_the_vocabulary_in_one_product(frozen):
    hub = fairseq_mmi_nat.load(frozen, "ar", cpu=True)
    with torch.profiler.profile(record_shapes=True) as profile:
        hub.translate(SOURCES)
    widths = {e.input_shapes[1][-1] for e in profile.events() if e.name == "aten::bmm"}
    assert widths and len(hub.tgt_dict) not in widths
