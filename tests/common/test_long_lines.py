import io
import json

import pytest

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.common.files import LONGEST_LINE, decode_lines
from fairseq_mmi_nat.errors import UserError

from commands import mmi_nat, refusal
from synthetic import write_corpus

TOO_LONG = "cat " * (LONGEST_LINE // 4) + "s"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_the_limit_counts_characters_without_a_bom_or_a_line_end(encoding, end):
    def read(text):
        return list(
            decode_lines(
                io.BytesIO(f"{text}{end}".encode(encoding)),
                "in",
                "utf-16" if "16" in encoding else "utf-8",
                5,
            )
        )

    assert read("ééééé") == ["ééééé"]
    for text, number in (("éééééé", 1), ("a\réééééé" * 2, 2), ("a\né" + "\r" * 9 + "é", 2)):
        with pytest.raises(UserError, match=f"in, line {number}, has more than 5 characters"):
            read(text)


def test_a_long_line_is_not_read_to_its_end():
    class Counted(io.BytesIO):
        def close(self):
            pass

    stream = Counted(b"cat\n" + b"a" * 5 * LONGEST_LINE)
    with pytest.raises(UserError, match="line 2"):
        list(decode_lines(stream, "in"))
    assert stream.tell() < 1.1 * LONGEST_LINE


@pytest.mark.parametrize("command", ["evaluate", "extract", "lm", "prepare"])
def test_commands_name_the_file_and_the_line(frozen, tmp_path, command):
    rows = [("cat", "cup"), (TOO_LONG, "cup")]
    corpus = write_corpus(tmp_path, {"train": rows, "valid": [("ant", "arch")]})
    path, out = tmp_path / "train.src", ["--out", tmp_path / "out"]
    arguments = {
        "evaluate": [path, "--ref", tmp_path / "train.tgt"],
        "extract": [path, "--format", "lines", *out],
        "lm": [frozen, "--text", path, *out],
        "prepare": [*corpus, *out],
    }[command]
    assert f"{path}, line 2, has more than 1,000,000" in refusal(command, *arguments)


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("before", [0, 1])
def test_decode_answers_the_lines_around_a_long_one(
    frozen, capsys, caplog, tmp_path, times, before
):
    (path := tmp_path / "in").write_text("cat dog\n" * before + f"{TOO_LONG * times}\nowl ant\n")
    assert main(["decode", str(frozen), "--system", "nat", "--input", str(path)]) == 1
    assert capsys.readouterr().out == "cup drum\n" * before + "\noar arch\n"
    assert f"line {before + 1}: it has more than 1,000,000" in caplog.text


def extracted(folder, format_, text, names=("in",)):
    for name in names:
        (folder / name).write_bytes(text.encode())
    mmi_nat("extract", folder / names[0], "--format", format_, "--out", folder / "out")
    return (folder / "out.tgt").read_text().splitlines()


def test_a_conversation_may_be_longer_but_its_overlong_turns_are_dropped(tmp_path, caplog):
    turns = zip(["user", "assistant"] * 2, ["Hi", "Hello", "Go on", TOO_LONG], strict=True)
    line = json.dumps([{"role": role, "content": text} for role, text in turns])
    assert extracted(tmp_path, "jsonl", line) == ["Hello"]
    assert "more than 1,000,000 characters: 1" in caplog.text


def test_xml_on_one_line_may_be_longer(tmp_path):
    text = f'<doc><title>{TOO_LONG}</title><seg id="1">Hi</seg></doc>'
    assert extracted(tmp_path, "iwslt", text, ["a.src.xml", "a.tgt.xml"]) == ["Hi"]


def test_a_large_file_with_carriage_returns_is_still_many_lines(tmp_path):
    lines = [f"{number} {TOO_LONG[:1000]}x" for number in range(1100)]
    assert extracted(tmp_path, "lines", "\r".join(lines)) == lines[1:]
    (tmp_path / "in").write_text(TOO_LONG)
    flags = ["--format", "lines", "--out", tmp_path / "other"]
    assert "line 1, has more" in refusal("extract", tmp_path / "in", *flags)
