"""A line that cannot be read costs no other line its answer."""

import gzip
import io
import json
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli.main import main

PACK = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
RECORD = b'{"source": "cat dog", "candidates": ["cup drum"]}\n'


@pytest.fixture
def failing(monkeypatch, capsys):
    def output(command, data, *flags):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert main([command, str(PACK), *map(str, flags)]) == 1
        return capsys.readouterr().out.splitlines()

    return output


@pytest.mark.parametrize("command", ["decode", "chat"])
@pytest.mark.parametrize(
    ("encoding", "bad"), [("utf-8", "\udcf6"), ("utf-8", "\0"), ("utf-16", "\ud800")], ids=ascii
)
def test_the_lines_around_a_bad_byte_are_answered(failing, caplog, command, encoding, bad):
    data = f"cat dog\nd{bad}g\nowl ant\n".encode(encoding, "surrogatepass")
    assert failing(command, data, "--encoding", encoding) == ["cup drum", "", "oar arch"]
    assert f"line 2: it is not {encoding}" in caplog.text


def test_json_gives_it_no_reply(failing):
    assert failing("decode", b"d\xf6g\ncat dog\n", "--json")[0] == "[]"


@pytest.mark.parametrize("batch", [1, 32])
def test_rerank_keeps_its_place(failing, batch):
    rows = failing("rerank", (b"\xf6\n" + RECORD) * 2, "--batch-size", batch)
    records = list(map(json.loads, rows))
    assert [len(record["candidates"]) for record in records] == [0, 1, 0, 1]
    assert "is not utf-8" in records[2]["error"]


def test_rerank_answers_fairseqs_other_sentences(failing):
    rows = failing("rerank", b"S-0\tcat\nD-0\t-1\tcup\nS-1\td\xf6g\nD-1\t-1\tdrum\n")
    assert [json.loads(row)["id"] for row in rows] == [0]


def test_the_lines_before_the_damage_in_a_gzip_file_are_answered(failing, tmp_path):
    (path := tmp_path / "in.gz").write_bytes(gzip.compress(b"cat dog\nowl ant\n")[:-4])
    assert failing("decode", b"", "--input", path) == ["cup drum", "oar arch"]
