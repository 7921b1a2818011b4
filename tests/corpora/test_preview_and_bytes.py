"""What `extract` shows before it writes, what it says of a wrong input, and how it counts words."""

import pytest

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.corpora import preview

SRT = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,000 --> 00:00:03,000\n{}\n"
FILES = {
    "lines": "{}\n{}\n",
    "tsv": "{}\t{}\n",
    "csv": "{},{}\n",
    "jsonl": '["{}", "{}"]\n',
    "parlai": "text:{}\tlabels:{}\tepisode_done:True\n",
    "dailydialog": "{} __eou__ {} __eou__\n",
    "subtitles": SRT,
}
PAIR = ("Is it shut?", "Since eight.")


def test_a_preview_shows_what_is_kept_and_dropped_and_writes_nothing(extract, capsys, monkeypatch):
    rows = "q\ta\nIs it shut?\tSince \x1b[2J eight.\nWhy?\tIt is late.\nWho then?\t\n"
    path = extract.write("a.tsv", rows)
    monkeypatch.chdir(path.parent)
    command = ["extract", "--format", "tsv", "a.tsv", "--min-words", "2", "--preview"]
    for more in ([], ["--out", "new/pairs", "--split", "valid=1,train=rest"]):
        assert main([*command, *more]) == 0
        assert [line for line in capsys.readouterr().out.splitlines() if line] == [
            "Pairs kept: 1",
            "  source  Is it shut?",
            "  target  Since \\x1b[2J eight.",
            "Left out as expected: pairs shorter than --min-words: 1",
            "  source  Why?",
            "  target  It is late.",
            "Left out as expected: headers and the rows above them: 1",
            "Left out, and worth a look: pairs with an empty side: 1",
            "  source  Who then?",
            "  target  ",
        ]
    assert list(path.parent.iterdir()) == [path]
    assert main(command[:-1]) == 1 and "--out PREFIX" in capsys.readouterr().err
    assert main([*command, "--min-words", "9"]) == 1


def test_a_preview_of_a_large_input_stops_and_says_so(extract, capsys, monkeypatch):
    monkeypatch.setattr(preview, "JUDGED_PAIRS", 20)
    path = extract.write("a.txt", "".join(f"Turn {n}.\n" for n in range(100)))
    assert extract.run("lines", path, "--preview") == 0
    shown = capsys.readouterr().out
    assert shown.startswith("Of the first 20 pairs:\nPairs kept: 20\n")
    assert shown.count("source") == 6 and "Turn 20." in shown and "Turn 21." not in shown


@pytest.mark.parametrize("asked", ["jsonl", "subtitles", "dailydialog", "opus"])
@pytest.mark.parametrize("held", ["lines", "csv"])
def test_a_file_of_another_format_is_refused_by_the_name_of_the_flag(extract, asked, held):
    assert "--format" in extract.error(asked, extract.write("a.txt", FILES[held].format(*PAIR)))


@pytest.mark.parametrize("format_", FILES)
@pytest.mark.parametrize("saved", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_refused_by_the_name_of_the_flag(extract, format_, saved):
    pair = ("Is the café shut?", "Since eight.")
    path = extract.write("a.txt", FILES[format_].format(*pair).encode(saved))
    assert "--encoding" in extract.error(format_, path, "--encoding", "utf-8")
    assert extract.pairs(format_, path, "--encoding", saved) == [pair]


@pytest.mark.parametrize("format_", FILES)
def test_marks_of_joined_files_are_no_text(extract, format_):
    text = "\ufeff" + FILES[format_].format(PAIR[0], f"\ufeff{PAIR[1]}") + "\n"
    later = text.replace("00:00:0", "00:01:0")
    assert extract.pairs(format_, extract.write("a.txt", text + later)) == [PAIR] * 2


@pytest.mark.parametrize("pair", [("ok 👩‍👩‍👧🏳️‍🌈 🧑🏽‍🚀!", "So 🇯🇵🤷🏻‍♀️ ❤️‍🔥"), ("É?", "É.")])
def test_utf8_is_never_taken_for_a_code_page(extract, pair):
    assert extract.pairs("subtitles", extract.write("a.srt", SRT.format(*pair))) == [pair]


def test_parallel_files_may_end_their_lines_with_carriage_returns(extract):
    sides = extract.write("a.src", "One?\rTwo?\r"), extract.write("a.tgt", "Eins.\nZwei.\n")
    assert extract.pairs("parallel", *sides) == [("One?", "Eins."), ("Two?", "Zwei.")]


@pytest.mark.parametrize(
    ("text", "words", "flags"),
    [
        ("大门八点就锁了。", 7, []),
        ("我用 iPhone 拍的，好看吗？", 8, []),
        ("大门 八点 就 锁 了 。", 6, []),
        ("門は八時に閉まります。", 7, []),
        ("門は八時に閉まります。", 10, ["--tokenize", "char"]),
        ("ประตูปิด", 6, []),
        ("大门八点就锁了。", 1, ["--tokenize", "none"]),
        ("It's shut, I think.", 4, []),
    ],
)
def test_words_are_counted_without_spaces_too(extract, text, words, flags):
    path = extract.write("a.tsv", f"{text}\t{text}\n")
    bounds = ["--min-words", words, "--max-words", words]
    assert extract.pairs("tsv", path, *bounds, *flags) == [(text, text)]


def test_tokenize_is_checked_against_the_text_and_the_flags(extract, caplog):
    path = extract.write("a.tsv", "大门锁了吗？\t八点就锁了。\n")
    extract.pairs("tsv", path, "--tokenize", "13a", "--max-words", 9)
    assert "give --tokenize zh" in caplog.text
    assert "only counts words" in extract.error("tsv", path, "--tokenize", "zh")
