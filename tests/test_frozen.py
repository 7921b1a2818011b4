"""What earlier releases stored must keep giving its outputs."""

import json
import shutil
from pathlib import Path

import pytest

import fairseq_mmi_nat

from commands import mmi_nat

FROZEN = Path(__file__).parent / "frozen"
OUTPUTS = {
    run: json.loads((FROZEN / name).read_text())
    for run, name in (
        ("frozen", "outputs.json"),
        ("frozen_graph", "graph-outputs.json"),
        ("frozen_encoder", "fourth-format-outputs.json"),
    )
}


@pytest.mark.parametrize(
    ("sample", "system"), [(run, name) for run in OUTPUTS for name in OUTPUTS[run]["systems"]]
)
def test_the_frozen_runs_give_their_stored_outputs(request, sample, system):
    frozen, stored = request.getfixturevalue(sample), OUTPUTS[sample]
    lines = "".join(f"{line}\n" for line in stored["sources"])
    output = mmi_nat("decode", frozen, "--system", system, "--json", "--cpu", stdin=lines)
    best = [json.loads(line)[0] for line in output.splitlines()]
    texts, scores = zip(*stored["systems"][system], strict=True)
    assert tuple(reply["text"] for reply in best) == texts
    assert [reply["score"] for reply in best] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("graph", "pack"),
        ("chain", "pack"),
        ("third-format", "third-format"),
        ("fourth-format", "fourth-format"),
    ],
)
def test_the_frozen_packs_give_their_stored_outputs(name, outputs):
    stored = json.loads((FROZEN / f"{outputs}-outputs.json").read_text())
    groups = fairseq_mmi_nat.load(FROZEN / f"packs/{name}.mmi").generate(stored["sources"])
    texts, scores = zip(*stored["packs"][name], strict=True)
    assert tuple(group[0].text for group in groups) == texts
    # int8 rounds its inputs, and another CPU may round a few of them the other way.
    assert [group[0].score for group in groups] == pytest.approx(scores, abs=0.03)


@pytest.mark.parametrize("name", ["private", "packs/fifth-format.mmi"])
def test_the_frozen_private_model_redacts_and_fills_as_it_did(name, tmp_path):
    stored = json.loads((FROZEN / "fifth-format-outputs.json").read_text())
    path = FROZEN / name if "." in name else shutil.copytree(FROZEN / name, tmp_path / name)
    model = fairseq_mmi_nat.load(path, replies=stored["replies"], cpu=True)
    texts, scores = zip(*stored[name], strict=True)
    best = [group[0] for group in model.generate(stored["sources"])]
    assert tuple(reply.text for reply in best) == texts
    assert [reply.score for reply in best] == pytest.approx(scores, abs=0.03)


@pytest.mark.parametrize(
    "name", ["phrasebook", "packs/sixth-format.mmi", "packs/seventh-format.mmi"]
)
def test_the_frozen_translator_reads_real_text_as_it_did(name, tmp_path):
    edition = "seventh" if "seventh" in name else "sixth"
    stored = json.loads((FROZEN / f"{edition}-format-outputs.json").read_text())
    path = FROZEN / name if "." in name else shutil.copytree(FROZEN / name, tmp_path / name)
    texts, scores = zip(*stored[name], strict=True)
    model = fairseq_mmi_nat.load(path, cpu=True)
    best = [group[0] for group in model.generate(stored["sources"])]
    assert tuple(reply.text for reply in best) == tuple(model.translate(stored["sources"])) == texts
    assert [reply.score for reply in best] == pytest.approx(scores, abs=0.03)


def test_an_old_packs_default_length_limit_is_no_limit_on_a_chain():
    chain, graph = (fairseq_mmi_nat.load(FROZEN / f"packs/{x}.mmi") for x in ("chain", "graph"))
    assert (chain.options().max_len_b, graph.options().max_len_b) == (None, 200)


@pytest.mark.parametrize("name", ["two-dictionaries", "two-dictionaries.mmi", "third-format.mmi"])
def test_a_word_that_only_sources_have_cannot_be_required(name):
    model = fairseq_mmi_nat.load(FROZEN / ("packs" if "." in name else "") / name, cpu=True)
    assert "cannot spell 'owl'" in model.generate("pig cat", require_words=["owl"]).reason
    assert "hat" in model.translate("pig cat", require_words=["hat"])
