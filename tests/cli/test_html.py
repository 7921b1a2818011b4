import gzip
from dataclasses import replace
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli import decode
from fairseq_mmi_nat.replies import Model

from commands import mmi_nat, refusal

FROZEN = Path(__file__).parents[1] / "frozen"
PACK = FROZEN / "packs/graph.mmi"


def test_a_packed_model_translates_a_page():
    page = '<html lang=en><title>{0}</title>\r\n<p>\r\n<b>{0}</b><img alt="{1}"><pre>cat</pre>'
    found = mmi_nat("decode", PACK, "--html", stdin=page.format("cat\ndog", "owl ant"))
    assert found == page.format("cup drum", "oar arch")


def test_a_long_page_goes_to_the_model_in_blocks(monkeypatch):
    sizes = []

    def translate(_, texts):
        sizes.append(len(texts))
        return [text.upper() for text in texts]

    monkeypatch.setattr(Model, "translate", translate)
    page = "".join(f"<P>cat {number}" for number in range(40))
    assert mmi_nat("decode", PACK, "--html", "--batch-size", 2, stdin=page) == page.upper()
    assert sizes == [32, 8]


def test_the_page_gets_the_models_language(monkeypatch):
    model = decode.open_model(PACK, None, {})
    model.vocabulary.facts = replace(model.vocabulary.facts, target_lang="de")
    monkeypatch.setattr(decode, "open_model", lambda *_: model)
    assert mmi_nat("decode", "--html", stdin="<html lang=en>cat dog") == '<html lang="de">cup drum'


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_gzipped_page_in_another_encoding_comes_out_as_utf8(tmp_path, encoding):
    page, path = "<meta charset={}>\n<pre>é</pre>{}", tmp_path / "page.html.gz"
    path.write_bytes(gzip.compress(page.format(encoding, "cat dog").encode(encoding)))
    command = ["decode", PACK, "--html", "--input", path]
    assert mmi_nat(*command, "--encoding", encoding) == page.format("utf-8", "cup drum")
    assert "is not utf-8" in refusal(*command)
    assert "not an encoding" in refusal(*command, "--encoding", "latin-99")


@pytest.mark.parametrize(
    "flags",
    [
        *("--json", "--jsonl", "--constraints", "--num-shards 2", "--nbest 2", "--prefix cup"),
        *("--require-words cup", "--verbatim", "--print-flags", "--print-score-parts"),
        "--source-orders orders.txt",
    ],
)
def test_flags_that_a_page_cannot_follow_are_refused(flags):
    message = refusal("decode", PACK, "--html", *flags.split(), stdin="cat")
    assert "--html" in message and flags.split()[0] in message


def test_a_dialogue_model_is_refused():
    assert "dialogue" in refusal("decode", FROZEN / "packs/fifth-format.mmi", "--html", stdin="cat")


@pytest.mark.parametrize(("flags", "warnings"), [([], 1), (["--html", "--nbest", 1], 0)])
def test_a_page_that_is_read_as_lines_gets_a_warning(tmp_path, caplog, flags, warnings):
    (path := tmp_path / "page.HTM").write_text("cat dog\nowl ant\n")
    assert mmi_nat("decode", PACK, "--input", path, *flags).startswith("cup drum")
    assert caplog.text.count("--html") == warnings
