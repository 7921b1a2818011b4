"""Using a packed file: its flags, its damage, and the shipped chat model."""

import json
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx.archive import MANIFEST, coarse
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.backends.onnx.shortlist import Shortlist
from fairseq_mmi_nat.decoding.stance import STANCES, stance
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.opening import CHAT_MODEL
from fairseq_mmi_nat.search.best_columns import best_columns
from fairseq_mmi_nat.search.model1.table import Model1Table

from commands import mmi_nat, refusal

GRAPH, CHAIN = (Path(__file__).parents[1] / f"frozen/packs/{x}.mmi" for x in ("graph", "chain"))


def rezipped(path, changes):
    with zipfile.ZipFile(GRAPH) as old, zipfile.ZipFile(path, "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, changes.get(name, lambda same: same)(old.read(name)))
    return path


def with_manifest(**entries):
    return {MANIFEST: lambda text: json.dumps(json.loads(text) | entries)}


def test_a_cut_file_is_named_as_one(tmp_path):
    whole, path = GRAPH.read_bytes(), tmp_path / "a.mmi"
    for size in (50, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "cut short or damaged" in refusal("decode", path)


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "a.mmi", 0
    size = GRAPH.stat().st_size
    for place in (*rng.sample(range(size), 15), *rng.sample(range(size - 1500, size), 25)):
        changed = bytearray(GRAPH.read_bytes())
        changed[place] ^= 0xFF
        path.write_bytes(changed)
        try:
            found = fairseq_mmi_nat.load(path).generate("cat dog")
        except UserError:
            refused += 1
        else:
            assert found == fairseq_mmi_nat.load(GRAPH).generate("cat dog")
    assert refused >= 15


def test_foreign_missing_and_newer_files_get_one_sentence(tmp_path, frozen):
    for content in (b"", b"some text\n", (frozen / "ar/checkpoint_best.pt").read_bytes()):
        (path := tmp_path / "a.mmi").write_bytes(content)
        assert "is not a packed model" in refusal("chat", path)
    assert "there is no packed model" in refusal("decode", tmp_path / "absent.MMI")
    newer = rezipped(tmp_path / "b.mmi", with_manifest(format=99, novelty=1))
    assert "newer release" in refusal("decode", newer)
    assert "damaged" in refusal("decode", rezipped(path, {"graph.onnx": lambda x: x[:900]}))
    assert "damaged" in refusal("decode", rezipped(path, with_manifest(kind="chain")))
    assert mmi_nat("decode", rezipped(tmp_path / "no-suffix", {}), stdin="cat") == "cup\n"


def test_indexes_outside_the_vocabulary_never_reach_compiled_code(tmp_path):
    pack = Pack.read(GRAPH)
    table, (first, *rest) = pack.counts, pack.lm
    for changes in (
        {"counts": table._replace(words=table.words + np.int32(10**6))},
        {"counts": table._replace(starts=table.starts[::-1])},
        {"lm": [replace(first, words=first.words - np.int32(9)), *rest]},
        {"symbols": pack.symbols[:9]},
    ):
        replace(pack, **changes).save(tmp_path / "a.mmi")
        assert "damaged" in refusal("decode", tmp_path / "a.mmi")


@pytest.mark.parametrize(
    ("path", "flags", "cause"),
    [
        (GRAPH, ["--system", "ar"], "holds dag-mmi"),
        (GRAPH, ["--rerank-lambda", 0.5], "no AR model"),
        (GRAPH, ["--length-beam", 2], "every length"),
        (GRAPH, ["--backward-model", "lexical"], "use counts"),
        (GRAPH, ["--mmi-lambda", 2], "from 0 to 1"),
        (GRAPH, ["--nbest", "many"], "--nbest"),
        (GRAPH, ["--fp16"], "--fp16"),
        (GRAPH, ["--print-flags"], "give --print-flags a run"),
        (GRAPH, ["--ngram-lm", "absent.arpa"], "absent.arpa"),
        (GRAPH, ["--ngram-lm="], "--ngram-weight 0"),
        (GRAPH, ["--threads", 10**11], "from 1 to"),
        (CHAIN, ["--backward-model", "lexical", "--counts-path", "x"], "--counts-path needs"),
        (CHAIN, ["--backward-model", "counts"], "use lexical"),
    ],
)
def test_a_flag_that_cannot_be_served_is_refused(path, flags, cause):
    assert cause in refusal("decode", path, *flags)


def test_flags_can_name_another_language_model_and_table(frozen_graph, tmp_path):
    mmi_nat("lm", frozen_graph, "--order", 2, "--out", tmp_path / "lm.arpa")
    flags = {"ngram_lm": str(tmp_path / "lm.arpa"), "counts_path": str(frozen_graph / "counts.npz")}
    found = fairseq_mmi_nat.load(CHAIN, **flags).generate("cat dog")[0].parts
    expected = (
        fairseq_mmi_nat.load(frozen_graph, "nat-counts", **flags).generate("cat dog")[0].parts
    )
    own = fairseq_mmi_nat.load(CHAIN).generate("cat dog")[0].parts
    for part in ("lm", "backward"):
        assert found[part] == pytest.approx(expected[part], abs=1e-4) != own[part]


def test_texts_may_come_from_an_iterator_or_as_one_string(frozen):
    for model in (fairseq_mmi_nat.load(path=GRAPH), fairseq_mmi_nat.load(frozen)):
        assert [group[0].text for group in model.generate(iter(["cat dog"]))] == ["cup drum"]
        assert [reply.text for reply in model.rerank("cat", iter(["hat", "cup"]))] == ["cup", "hat"]
        assert [reply.text for reply in model.rerank("cat", "cup")] == ["cup"]


def test_chat_and_long_lines(capsys, caplog):
    lines = ["cat dog", "/why", "/lambda 0.25", "/system", "/system ar", "owl ant", "bee " * 200]
    output = mmi_nat("chat", GRAPH, "--threads", 2, "--verbatim", stdin="\n".join(lines))
    assert output.startswith("cup drum\n") and "backward gain" in output
    assert "lambda 0.25\nsystem dag-mmi; only a run's folder has others\noar arch\n" in output
    assert "holds dag-mmi" in capsys.readouterr().err and "cut to the model's" in caplog.text


def test_with_no_model_named_the_shipped_one_answers(capsys):
    turns = ["I passed my driving test today!", "My grandmother died last night."]
    replies = fairseq_mmi_nat.load().translate(turns)
    assert len(set(replies)) == 2 and all(len(reply.split()) > 3 for reply in replies)
    assert ["sorry" in reply.lower() for reply in replies] == [False, True]
    assert mmi_nat("decode", stdin="\n".join(turns)).splitlines() == replies
    assert mmi_nat("chat", stdin="\n".join(turns)).splitlines() == replies
    assert "can err" in capsys.readouterr().err
    assert CHAT_MODEL.stat().st_size <= 25e6


def test_the_shipped_model_chooses_among_the_written_replies_unless_told_not_to():
    model = fairseq_mmi_nat.load()
    files = (Path(__file__).parents[2] / "examples/chat/exchanges").glob("*.txt")
    written = {x[2:] for path in files for x in path.read_text().splitlines() if x[:1] == "<"}
    assert len(model.options().replies) > 1500 and {*model.options().replies} <= written
    (answers,) = model.texts(["Did you lock the back door?"], nbest=3, varied=True)
    assert {*map(stance, answers)} >= {*STANCES}
    assert {*model.texts(["Hello!"], nbest=20, replies="none")[0]} - written
    prefix = "I like the Bea"  # which no listed reply has
    assert model.translate("Who is your favorite band?", prefix=prefix).startswith(prefix)


def test_a_flags_value_is_not_taken_for_the_model(frozen):
    assert mmi_nat("decode", "--nbest", 3, "--mmi-lambda", 0.5, stdin="Hello").count("\t") == 2
    assert mmi_nat("decode", "--nbest", 2, GRAPH, stdin="cat").split("\t")[0] == "cup"
    assert mmi_nat("decode", "--system", "nat", "--cpu", frozen, stdin="cat dog") == "cup drum\n"
    assert "no-such-run is not a run" in refusal("decode", "--cpu", "no-such-run")


@pytest.mark.parametrize("seed", range(4))
def test_the_best_columns_are_those_of_a_sort(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(5, 10 + 90 * seed)).astype(np.float32)
    bias = np.where(rng.random(scores.shape[1]) < 0.4, -np.inf, scores[0]).astype(np.float32)
    order = np.argsort(-(scores + bias))[:, :9]
    expected = np.where(np.isfinite(bias[order]), order, -1)
    np.testing.assert_array_equal(best_columns(scores, bias, 9), expected)
    best = np.take_along_axis(scores + bias, order, 1)
    margins = np.array([1, 0.5, -1, -np.inf, 2])
    near = np.where(best > best[:, :1] - margins[:, None], order, -1)
    np.testing.assert_array_equal(best_columns(scores, bias, 9, margins), near)


def test_a_shortlist_holds_the_common_tokens_and_the_likeliest_given_each_source_token():
    rng, size = np.random.default_rng(0), 60
    excess = (rng.exponential(size=(size, size)) * (rng.random((size, size)) < 0.3)).astype("f4")
    x, y = excess.nonzero()
    table = Model1Table(x.searchsorted(np.arange(size + 1)), y, excess[x, y], *np.zeros((2, size)))
    outputs = np.arange(2, 50)
    prior = dict(zip(outputs, rng.dirichlet(np.ones(48)), strict=True))
    common = {2, 3, *sorted(prior, key=prior.get)[-20:]}
    shortlist = Shortlist.of(table, outputs, np.log([*prior.values()]), 20)
    for source in ([7], [55, 9, 30]):
        expected = common | (set(source) & set(prior))
        for token in source:
            related = [w for w in prior if w not in common and excess[token, w]]
            expected |= set(sorted(related, key=lambda w, t=token: excess[t, w] * prior[w])[-2:])
        assert shortlist.tokens(np.array(source)).tolist() == sorted(expected)


def test_coarse_numbers_are_close():
    values = np.append(np.random.default_rng(0).normal(size=999) * 1e3, [0, -99]).astype("f4")
    np.testing.assert_allclose(coarse(values), values, rtol=2**-8)
    assert len(np.unique(coarse(values))) < len(values)
