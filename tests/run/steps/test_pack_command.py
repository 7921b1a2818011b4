"""A packed model against the run that it was made from."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace

import numpy as np
import onnx
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.packing import pack as packing
from fairseq_mmi_nat.text.codec import CorpusFacts

from commands import SMALL, mmi_nat, refusal, train
from synthetic import pairs

SOURCES = [x for x, _ in pairs(12, 5)] + ["dog", "", "☃ cat <s>", "bee bee bee " * 8]
SYSTEMS = {
    "graph": ["--system", "dag-mmi"],
    "graph, lexical": ["--system", "dag-mmi", "--backward-model", "lexical"],
    "graph alone": ["--system", "dag"],
    "chain": ["--system", "nat-fast"],
    "chain, counts": ["--system", "nat-counts"],
}
SHARED = [{}, {"mmi_lambda": 0.0}, {"mmi_lambda": 0.97, "repeats": "allow"}, {"top_tokens": 0}]
SHARED += [{"mmi_lambda": None}]
SHARED += [{"top_tokens": 3, "search_beam": 3, "ngram_weight": 1.5, "lenpen": 0.5}]
OWN = {
    "graph": [{"min_len": 3, "max_len_b": 4, "length_weight": 0.5}, {"beam": 4}],
    "chain": [{"length_beam": 7, "length_shift": 2}, {"refine_passes": 3}],
}


def pack(run, path, *flags):
    mmi_nat("pack", run, "--out", path, "--cpu", "--lines", 0, *flags)
    return path


def assert_alike(found, expected):
    # Far down, the lexical model's scores hang on how 1 - a rounds where a is 1.
    scores, wanted = ([max(reply.score, -20) for reply in own] for own in (found, expected))
    assert scores == pytest.approx(wanted, abs=5e-3)
    assert found[0].text == expected[0].text
    ours, theirs = found[0], expected[0]
    assert ours.parts == pytest.approx(theirs.parts, rel=2e-3, abs=2e-3)
    for a, b in zip(ours.tokens, theirs.tokens, strict=True):
        assert a.piece == b.piece
        values = (np.array(astuple(token)[1:], float) for token in (a, b))
        np.testing.assert_allclose(*values, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("name", SYSTEMS)
def test_in_fp32_it_gives_the_replies_of_its_run(frozen_graph, tmp_path, name):
    _, system, *flags = SYSTEMS[name]
    path = pack(frozen_graph, tmp_path / "a.mmi", "--precision", "fp32", *SYSTEMS[name])
    hub = fairseq_mmi_nat.load(frozen_graph, system, cpu=True, backward_model=[None, *flags][-1])
    packed = fairseq_mmi_nat.load(path)
    counted = [{"echo_discount": 0.8}] * (packed.options().backward_model == "counts")
    for given in (*SHARED, *OWN[packed.decoder.capabilities.kind], *counted):
        both = (model.generate(SOURCES, nbest=3, **given) for model in (packed, hub))
        for found, expected in zip(*both, strict=True):
            assert_alike(found, expected)
    texts = ["hat rug", "", "cup drum", "☃ cat", "cup cup drum", "yarn " * 200]
    for source in ("cat dog", ""):
        found, expected = (model.rerank(source, texts) for model in (packed, hub))
        assert sorted(reply.text for reply in found) == sorted(texts)
        by_text = {reply.text: reply for reply in expected}
        assert [r.score for r in found] == sorted((r.score for r in found), reverse=True)
        for reply in found:
            assert reply.score == pytest.approx(by_text[reply.text].score, rel=1e-3, abs=2e-3)


def test_a_dialogue_graph_and_eq_9_are_exported_for_any_length(graph_run, tmp_path):
    shape = ["--vertices-per-token", 0, "--extra-vertices", 12, "--vocab-attention-layers", "all"]
    shutil.rmtree(graph_run / "dag")
    train(graph_run / "data-bin", graph_run / "dag", 30, "--arch", "mmi_dag_tiny", *SMALL, *shape)
    packed = fairseq_mmi_nat.load(pack(graph_run, tmp_path / "a.mmi", "--precision", "fp32"))
    hub = fairseq_mmi_nat.load(graph_run, cpu=True)
    for found, expected in zip(packed.generate(SOURCES), hub.generate(SOURCES), strict=True):
        assert_alike(found, expected)


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast"])
@pytest.mark.parametrize("shortlist", [0, 20])
def test_in_int8_it_reports_what_it_lost(frozen_graph, tmp_path, system, shortlist):
    path = tmp_path / "a.mmi"
    flags = ["--system", system, "--shortlist", shortlist, "--cpu"]
    report = mmi_nat("pack", frozen_graph, "--out", path, *flags)
    assert f"{system}, int8" in report and f"{path.stat().st_size / 1e6:.2f} MB" in report
    assert "+0.00" in report and "x as fast" in report and "100.0% of 20 valid lines" in report
    packed = fairseq_mmi_nat.load(path)
    assert (packed.decoder.backend.networks.shortlist is not None) == bool(shortlist)
    found, expected = (
        [group[0].score for group in model.generate(SOURCES[:12])]
        for model in (packed, fairseq_mmi_nat.load(frozen_graph, system, cpu=True))
    )
    assert found != expected and found == pytest.approx(expected, rel=0.05, abs=0.05)
    with zipfile.ZipFile(path) as archive:
        network = archive.read("graph.onnx" if system == "dag-mmi" else "decoder.onnx")
    operators = {node.op_type for node in onnx.load_from_string(network).graph.node}
    assert operators & {"MatMulInteger", "MatMulIntegerToFloat"}


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast"])
def test_a_given_text_is_scored_though_the_shortlist_lacks_its_words(
    frozen_graph, tmp_path, system
):
    flags = ["--system", system, "--precision", "fp32", "--shortlist", 10]
    packed = fairseq_mmi_nat.load(pack(frozen_graph, tmp_path / "a.mmi", *flags))
    listed = packed.decoder.backend.networks.vocabulary(
        np.array(packed.vocabulary.source_ids("cat")), ()
    )
    word = next(
        y
        for _, text in pairs(9, 0)
        for y in text.split()
        if packed.vocabulary.source_ids(y)[0] not in listed
    )
    (found,) = packed.rerank("cat", [word])
    (expected,) = fairseq_mmi_nat.load(frozen_graph, system, cpu=True).rerank("cat", [word])
    assert found.parts["forward"] == pytest.approx(expected.parts["forward"], abs=0.3)


def test_the_shortlist_is_the_smallest_that_spells_the_runs_replies(frozen_graph, monkeypatch):
    monkeypatch.setattr(packing, "SMALLEST_SHORTLIST", 5)
    hub = fairseq_mmi_nat.load(frozen_graph, "nat-fast", cpu=True)
    about = packing.describe(Run.open(frozen_graph).facts, "nat-fast", hub, "int8")
    right = [(hub.vocabulary.source_ids(x), hub.vocabulary.source_ids(y)) for x, y in pairs(200, 6)]
    shortlist = packing.make_pack(hub, about, packing.PackOptions(), right).shortlist
    assert shortlist.size == 10  # with 5, no source token brings its translation
    unrelated = [(x, x[::-1] + hub.vocabulary.source_ids("ant bee")) for x, _ in right]
    assert packing.make_pack(hub, about, packing.PackOptions(), unrelated).shortlist is None


def test_the_language_model_keeps_to_its_limit(frozen_graph, tmp_path):
    fp32 = ["--precision", "fp32", "--overwrite"]

    def lm_bytes(*flags):
        with zipfile.ZipFile(pack(frozen_graph, tmp_path / "a.mmi", *fp32, *flags)) as held:
            return sum(m.compress_size for m in held.infolist() if m.filename.startswith("lm/"))

    assert lm_bytes() > 3000 >= lm_bytes("--lm-size", 0.003)
    assert fairseq_mmi_nat.load(tmp_path / "a.mmi").translate("cat dog") == "cup drum"
    flags = ["--out", tmp_path / "b.mmi", "--lm-size", 1e-5]
    assert "raise --lm-size" in refusal("pack", frozen_graph, *flags)


def test_the_file_stands_alone_and_holds_no_text_path_or_pickle(graph_run, tmp_path):
    replace(CorpusFacts.of(graph_run / "data-bin"), context_turns=1).save(graph_run / "data-bin")
    path = pack(graph_run, tmp_path / "a.mmi", "--mmi-lambda", 0.35)
    assert (
        path.read_bytes() == pack(graph_run, tmp_path / "b.mmi", "--mmi-lambda", 0.35).read_bytes()
    )
    lines = [
        *Run.open(graph_run).lines("valid", "src"),
        str(graph_run),
        fairseq_mmi_nat.__path__[0],
    ]
    shutil.rmtree(graph_run)
    with zipfile.ZipFile(path) as archive:
        members = [archive.read(name) for name in archive.namelist()]
    assert not any(line.encode() in member for line in lines for member in members)
    assert not any(member.startswith((b"\x80\x02", b"\x80\x04", b"PK")) for member in members)
    packed = fairseq_mmi_nat.load(path)
    assert packed.options().mmi_lambda == 0.35 and packed.vocabulary.context_turns == 1
    assert json.loads(mmi_nat("decode", path, "--json", stdin="cat dog"))[0]["text"] == "cup drum"


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast"])
def test_a_reply_depends_on_neither_threads_nor_other_lines(frozen_graph, tmp_path, system):
    path = pack(frozen_graph, tmp_path / "a.mmi", "--system", system)
    packed, lines = fairseq_mmi_nat.load(path), SOURCES * 5
    weights = [0.1 * (n % 7) for n in range(len(lines))]

    def ask(line, weight):
        return packed.generate(line, nbest=2, mmi_lambda=weight)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, lines, weights)) == list(map(ask, lines, weights))
    alone = [packed.generate(line) for line in lines]
    assert fairseq_mmi_nat.load(path, threads=3).generate(lines) == packed.generate(lines) == alone


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--system", "dag-best"], "autoregressive"),
        (["--system", "ar"], "autoregressive"),
        (["--system", "nat-eq7"], "backward model"),
        (["--system", "nat"], "language model"),
        (["--system", "nat-fast", "--backward-model", "transformer"], "'transformer' cannot"),
        (["--system", "dag", "--rerank-sums"], "--rerank-sums"),
    ],
)
def test_other_systems_are_refused_with_the_reason(frozen_graph, tmp_path, flags, cause):
    assert cause in refusal("pack", frozen_graph, "--out", tmp_path / "a.mmi", *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("size", "kept"), [(1, 1), (10**11, 12)])
def test_any_size_of_shortlist_gives_a_model_that_answers(frozen_graph, tmp_path, size, kept):
    packed = fairseq_mmi_nat.load(pack(frozen_graph, tmp_path / "a.mmi", "--shortlist", size))
    assert packed.decoder.backend.networks.shortlist.size == kept and all(
        packed.translate(["cat", "☃"])
    )


def test_a_broken_valid_set_is_refused_before_anything_is_written(graph_run, tmp_path):
    (graph_run / "data-bin/text/valid.tgt").write_text("cup\n")
    assert "1 references" in refusal("pack", graph_run, "--out", tmp_path / "a.mmi")
    assert not (tmp_path / "a.mmi").exists()


def test_no_file_is_replaced_unasked(frozen_graph, tmp_path):
    (path := tmp_path / "a.mmi").write_text("mine")
    assert "--overwrite" in refusal("pack", frozen_graph, "--out", path)
    assert "FILE.mmi" in refusal("pack", frozen_graph, "--out", tmp_path, "--overwrite")
    assert path.read_text() == "mine"


def test_a_graph_without_a_backward_model_says_so(graph_run, tmp_path):
    (graph_run / "counts.npz").unlink()
    shutil.rmtree(graph_run / "dag")
    flags = ["--arch", "mmi_dag_tiny", "--backward-models", "none", *SMALL]
    train(graph_run / "data-bin", graph_run / "dag", 1, *flags)
    packed = fairseq_mmi_nat.load(pack(graph_run, tmp_path / "a.mmi", "--system", "dag"))
    assert packed.generate("cat")[0].tokens[0].backward_gain is None
    with pytest.raises(UserError, match="no backward model"):
        packed.generate("cat", mmi_lambda=0.5)
    flags = ["--system", "dag", "--out", tmp_path / "b.mmi", "--shortlist", 10]
    assert "mmi-nat counts" in refusal("pack", graph_run, *flags)
