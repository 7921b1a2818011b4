"""The frozen graph and counted table through fairseq's commands, mmi-nat and Python."""

import json
import math

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.errors import UserError

from commands import (
    SMALL,
    assert_same,
    best_texts,
    generate,
    interactive,
    mmi_nat,
    refusal,
    rows,
    scored,
    train,
)
from synthetic import pairs

SOURCES, TARGETS = map(list, zip(*pairs(13, 3), strict=True))


@pytest.mark.parametrize("system", ["dag-mmi", "dag-best"])
def test_batching_padding_and_the_command_change_nothing(frozen_graph, system):
    alone = scored(generate(frozen_graph, system, "--batch-size", 1))
    assert sum(text == y for (text, _), y in zip(alone, TARGETS, strict=True)) >= 11
    assert_same(scored(generate(frozen_graph, system, "--batch-size", 64)), alone)
    right = ["--batch-size", 64, "--left-pad-source", "--memory-budget", 1]
    assert_same(scored(generate(frozen_graph, system, *right)), alone)
    typed = interactive(frozen_graph, system, SOURCES, "--buffer-size", 64, "--batch-size", 64)
    assert_same(scored(typed), alone)


@pytest.mark.parametrize("system", ["dag", "dag-mmi", "dag-best"])
def test_nbest_gives_that_many_distinct_hypotheses_best_first(frozen_graph, system):
    groups = rows(generate(frozen_graph, system, "--nbest", 20), "D")
    assert len(groups) == 13
    for group in groups:
        scores = [float(score) for score, _ in group]
        assert len({text for _, text in group}) == 20 and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("model", ["counts", "lexical"])
def test_the_parts_add_up_to_the_score_and_the_tokens_to_the_parts(frozen_graph, model):
    weights = {"mmi_lambda": 0.4, "ngram_weight": 0.3, "length_reward": 0.1, "length_weight": 0.2}
    hub = fairseq_mmi_nat.load(frozen_graph, "dag-mmi", backward_model=model, **weights)
    replies = hub.generate("cat dog cat", nbest=10)
    assert len(replies) == 10
    for reply in replies:
        part, size = reply.parts, len(reply.tokens)
        total = 0.6 * (part["forward"] + 0.3 * part["lm"]) + 0.4 * part["gain"]
        prior = 0.6 * (0.1 * size + 0.2 * part["length"])
        assert reply.score == pytest.approx(total / (size + 1) + prior, abs=1e-4)
        assert sum(t.backward_gain for t in reply.tokens) == pytest.approx(part["gain"], abs=1e-4)
        assert sum(t.forward for t in reply.tokens) > part["forward"]  # which has </s> too
        (again,) = hub.rerank("cat dog cat", [reply.text])
        assert again.parts == pytest.approx(part, abs=1e-3)
    assert len(hub.rerank("cat", ["", "☃ " * 60])) == 2


def test_fairseq_prints_the_parts_and_keeps_length_limits(frozen_graph):
    output = generate(
        frozen_graph, "dag-mmi", "--min-len", 3, "--max-len-b", 4, "--print-score-parts"
    )
    assert {len(text.split()) for text in best_texts(output)} == {3, 4}
    for ((text,),), ((tokens,),) in zip(rows(output, "I"), rows(output, "P"), strict=True):
        forward = float(dict(x.split("=") for x in text.split())["forward"])
        assert sum(map(float, tokens.split())) * math.log(2) == pytest.approx(forward, abs=1e-2)


def test_dag_mmi_is_the_default_and_odd_lines_keep_their_place(frozen_graph, capsys):
    lines = ["", "☃", "<pad> </s>", "cat " * 2000, "cat dog"]
    found = mmi_nat("decode", frozen_graph, stdin="\n".join(lines)).splitlines()
    assert found[0] == "" and all(found[1:]) and found[4] == "cup drum"
    output = mmi_nat("chat", frozen_graph, stdin="cat dog\n/why\n/lambda 0.3\n")
    assert "Talking to dag-mmi" in capsys.readouterr().err
    assert output.startswith("cup drum\n") and "gain" in output and output.endswith("lambda 0.3\n")


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast", "ar-token-mmi"])
def test_the_counted_table_serves_wherever_the_lexical_model_does(frozen_graph, system):
    hub = fairseq_mmi_nat.load(frozen_graph, system, backward_model="lexical", nbest=5)
    strong = {"token_mmi_weight": 3.0} if system.startswith("ar") else {"mmi_lambda": 0.5}
    lexical, counted = (
        hub.generate(SOURCES, backward_model=name, **strong) for name in ("lexical", "counts")
    )
    assert counted != lexical and counted[0][0].text == TARGETS[0]


def test_a_system_takes_the_table_unless_it_was_tuned_without(graph_run):
    def flags(system):
        return mmi_nat("decode", graph_run, "--system", system, "--print-flags")

    assert "--lexical-path" in flags("ar-token-mmi")
    mmi_nat("tune", graph_run, "--systems", "ar-token-mmi,dag-mmi", "--lines", 4, "--beam", 2)
    assert "--lexical-path" not in flags("ar-token-mmi") and "=counts" in flags("dag-mmi")
    for name, own in (("counts", None), ("lexical", graph_run / "nat/checkpoint_best.pt")):
        hub = fairseq_mmi_nat.load(graph_run, "ar-token-mmi", lexical_path=own)
        assert hub.options().backward_model == name
    (graph_run / "counts.npz").unlink()
    assert "mmi-nat counts" in refusal("decode", graph_run, "--system", "dag-mmi")
    assert "mmi-nat counts" in refusal(
        "decode", graph_run, "--system", "nat-fast", "--backward-model", "counts"
    )
    (graph_run / "tuned.json").unlink()
    assert "--backward-model=lexical" in flags("dag-mmi")
    mmi_nat("counts", graph_run, "--entries", 20)
    assert "exists" in refusal("counts", graph_run)
    assert mmi_nat("decode", graph_run, stdin="cat dog") == "cup drum\n"


def test_the_report_measures_echo(graph_run):
    mmi_nat("report", graph_run, "--systems", "dag,dag-mmi")
    assert json.loads((graph_run / "results.json").read_text())["dag-mmi"]["echo_rate"] == 0


@pytest.mark.parametrize(
    ("system", "flags", "cause"),
    [
        ("dag", ["--length-beam", 5], "--min-len and --max-len-b"),
        ("dag", ["--refine-passes", 2], "one pass"),
        ("dag", ["--temperature", 2], "only on --sampling"),
        ("dag", ["--min-len", 500], "allows no reply"),
        ("dag", ["--max-len-b", 0], "allows no reply"),
        ("dag", ["--proposal-weight", 1], "add an AR checkpoint"),
        ("dag-mmi", ["--backward-model", "lexical", "--counts-path", "x"], "needs --backward"),
        ("dag-mmi", ["--counts-path", "absent.npz"], "there is no IBM model 1 table"),
        ("nat-fast", ["--length-weight", 1], "use --length-reward"),
    ],
)
def test_flags_that_the_checkpoints_cannot_serve_are_refused(frozen_graph, system, flags, cause):
    with pytest.raises(UserError, match=cause):
        generate(frozen_graph, system, *flags)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--backward-models", "counts"], "mmi-nat counts"),
        (["--vertices-per-token", 0, "--extra-vertices", 3], "every training target is too long"),
    ],
)
def test_training_that_cannot_work_is_refused(data, tmp_path, flags, cause):
    with pytest.raises(UserError, match=cause):
        train(data, tmp_path, 1, "--arch", "mmi_dag_tiny", *SMALL, *flags)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("half", [False, True])
def test_a_gpu_gives_the_cpus_answers(frozen_graph, half):
    expected = fairseq_mmi_nat.load(frozen_graph, "dag-best", cpu=True).translate(SOURCES)
    assert fairseq_mmi_nat.load(frozen_graph, "dag-best", fp16=half).translate(SOURCES) == expected


def test_fairseqs_beam_is_the_graphs_and_a_stored_discount_bars_no_other_model(
    frozen_graph, caplog
):
    hub = fairseq_mmi_nat.load(frozen_graph, "dag-mmi", echo_discount=0.5)
    assert hub.options(beam=30).search_beam == 30
    assert hub.translate("cat dog", backward_model="lexical") == "cup drum"
    assert "--echo-discount acts only on" in caplog.text
