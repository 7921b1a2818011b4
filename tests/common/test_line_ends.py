"""Every command ends lines in the same way, whether it reads a file, gzip or a pipe."""

import gzip
import io
import json
import os
from pathlib import Path
from random import Random

import pytest

from fairseq_mmi_nat.common.files import decode_lines, feed_blocks, read_lines
from fairseq_mmi_nat.errors import UserError

from commands import mmi_nat
from synthetic import pairs, write_corpus

PACK = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
# The last gives each line that has a space a stray carriage return beside it.
SAVED = {
    "CR": lambda text: text.replace("\n", "\r"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "stray": lambda text: "".join(line.replace(" ", " \r", 1) for line in text.splitlines(True)),
}


@pytest.fixture(params=SAVED)
def saved(request):
    return SAVED[request.param]


def write(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("", []),
        ("a\n\nb", ["a", "", "b"]),
        ("a\r\n\r\nb\r\n", ["a", "", "b"]),
        ("a\r\r\nb\r\r\n", ["a", "b"]),
        ("a\r\rb\r", ["a", "", "b"]),
        ("a\rb\r\r", ["a", "b", ""]),
        ("a\rb", ["a", "b"]),
        ("a\rb\n", ["a\rb"]),
        ("a\r\nb\rc", ["a", "b\rc"]),
        ("a\x85b\u2028c\fd\n", ["a\x85b\u2028c\fd"]),
    ],
)
def test_files_gzip_and_pipes_give_the_same_lines(tmp_path, text, lines, encoding):
    data = text.encode(encoding)
    (tmp_path / "a").write_bytes(data)
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    assert list(read_lines(tmp_path / "a", encoding)) == lines
    assert list(read_lines(tmp_path / "a.gz", encoding)) == lines
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    piped = []
    with os.fdopen(reading, "rb") as pipe:
        feed_blocks(pipe, "pipe", encoding, 2, piped.extend)
    assert piped == lines


def test_carriage_returns_end_lines_across_the_chunks_of_a_long_text():
    draw = Random(1)
    for _ in range(300):
        lines = ["x" * draw.randint(0, 5) for _ in range(30)]
        text = "".join(f"{line}\r" for line in lines) + "a\r\nb\r\n"  # as if cat had joined two
        assert list(decode_lines(io.BytesIO(text.encode()), "in", limit=5)) == [*lines, "a", "b"]


def test_a_line_feed_after_lines_that_end_in_carriage_returns_is_pointed_out(caplog):
    assert list(decode_lines(io.BytesIO(b"a\r\nb\rc\r\n"), "in")) == ["a", "b\rc"]
    assert not caplog.text
    assert list(decode_lines(io.BytesIO(b"a\rb\rc\n"), "in")) == ["a\rb\rc"]
    assert "the carriage returns in it end no line" in caplog.text


@pytest.mark.parametrize(
    ("data", "number"),
    [("a\nb\n".encode("utf-16-le"), 1), ("a\nb\n".encode("utf-16-be"), 1), (b"a\nb\0c\n", 2)],
)
def test_a_nul_as_in_utf16_without_a_bom_is_refused_with_its_line(data, number):
    with pytest.raises(UserError, match=f"in, line {number}, is not utf-8: .*--encoding"):
        list(decode_lines(io.BytesIO(data), "in"))


def test_decode_and_chat(tmp_path, saved):
    text = saved("cat dog\nowl ant\n")
    expected = "cup drum\noar arch\n"
    assert mmi_nat("decode", PACK, "--input", write(tmp_path / "in", text)) == expected
    assert mmi_nat("decode", PACK, stdin=text) == expected
    assert mmi_nat("chat", PACK, stdin=text) == expected


def test_rerank(saved):
    records = [{"source": source, "candidates": ["oar", "cup"]} for source in ("cat", "owl")]
    text = saved("".join(f"{json.dumps(record)}\n" for record in records))
    ranked = map(json.loads, mmi_nat("rerank", PACK, stdin=text).splitlines())
    assert [record["candidates"][0]["text"] for record in ranked] == ["cup", "oar"]


def test_banned_words(tmp_path, saved):
    bans = write(tmp_path / "bans", saved("cup drum\noar arch\n"))
    replies = mmi_nat("decode", PACK, "--ban-words", bans, stdin="cat dog\nowl ant\nbee elk\n")
    first, second, third = replies.splitlines()
    assert "cup drum" not in first and "oar arch" not in second and third == "bell egg"


def test_evaluate(tmp_path, saved):
    text = "cup drum egg fan\noar arch\n"
    clean = write(tmp_path / "ref", text)
    command = ["evaluate", tmp_path / "hyp", "--ref", clean, "--json"]
    write(tmp_path / "hyp", text)
    expected = mmi_nat(*command)
    write(tmp_path / "hyp", saved(text))
    assert mmi_nat(*command) == expected


def test_extract(tmp_path, saved):
    path = write(tmp_path / "in.tsv", saved("Is it shut?\tYes.\nWho has a key?\tAnn.\n"))
    mmi_nat("extract", path, "--format", "tsv", "--out", tmp_path / "out")
    assert (tmp_path / "out.src").read_bytes() == b"Is it shut?\nWho has a key?\n"


def test_prepare_and_lm(tmp_path, saved):
    results = []
    for name, save in (("clean", str), ("saved", saved)):
        text, run = tmp_path / f"{name}-text", tmp_path / name
        corpus = write_corpus(text, {"train": pairs(100, 1), "valid": pairs(5, 2)})
        for path in text.iterdir():
            write(path, save(path.read_text()))
        mmi_nat("prepare", *corpus, "--out", run, "--vocab-size", 60)
        mmi_nat("lm", run, "--text", text / "train.tgt", "--out", run / "own.arpa")
        paths = [run / "own.arpa", *sorted((run / "data-bin").glob("*.bin"))]
        results.append([path.read_bytes() for path in paths])
    assert results[0] == results[1] and len(results[0]) == 5
