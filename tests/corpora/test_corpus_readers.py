import gzip
import json
import zipfile

import pytest

DE_EN = ("-s", "de", "-t", "en")
SAVED_AS = {
    "plain": lambda text: ("", text.encode()),
    "bom-crlf": lambda text: ("", text.replace("\n", "\r\n").encode("utf-8-sig")),
    "cr": lambda text: ("", text.replace("\n", "\r").encode()),
    "gzip": lambda text: (".gz", gzip.compress(text.encode())),
    "empty-rows": lambda text: ("", f"\n{text}\n\n".encode()),
}
CHAT = [{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "Café."}]
ONE_PAIR = {
    "lines": ("a.txt", "Tea?\n- Café.\n"),
    "tsv": ("a.tsv", "Tea?\tCafé.\n"),
    "dailydialog": ("dialogues_text.txt", "Tea? __eou__ Café. __eou__\n"),
    "jsonl": ("a.jsonl", json.dumps({"messages": CHAT}, ensure_ascii=False) + "\n"),
    "subtitles": ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n- Tea?\n- Café.\n"),
    "screenplay": ("a.txt", "INT. BAR\n\nADA\nTea?\n\nBEN\nCafé.\n"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("format_", ONE_PAIR)
def test_how_a_file_was_saved_does_not_matter_and_no_pair_crosses_files(extract, format_, saved):
    name, text = ONE_PAIR[format_]
    suffix, data = SAVED_AS[saved](text)
    for folder in ("one", "two"):
        extract.write(f"{folder}/{name}{suffix}", data)
    assert extract.pairs(format_, extract.folder / "in") == [("Tea?", "Café.")] * 2


@pytest.mark.parametrize("format_", ["lines", "tsv", "dailydialog", "jsonl"])
def test_a_bad_byte_names_file_line_and_flag(extract, format_):
    name, text = ONE_PAIR[format_]
    path = extract.write(name, text.encode("cp1252"))
    line = 2 if format_ == "lines" else 1
    message = extract.error(format_, path)
    assert f"{path}, line {line}," in message and "--encoding" in message
    assert extract.pairs(format_, path, "--encoding", "cp1252") == [("Tea?", "Café.")]


def test_li2016_counts_empty_dictionary_lines_and_marks_the_unknown_word(extract):
    dictionary = extract.write("movie_25000", "UNknown\n.\n\nhi\nyou\n")
    path = extract.write("t_given_s_dev.txt", "4 2|4 5 2\n5 2|4 1 2\n")
    assert extract.pairs("li2016", path.parent) == [("hi .", "hi you ."), ("you .", "hi ⁇ .")]
    assert extract.pairs("li2016", path, "--drop-unknown") == [("hi .", "hi you .")]
    assert extract.pairs("li2016", path, "--normalise", "li2016")[1] == ("you .", "hi ⁇ .")
    elsewhere = extract.write("other/ids.txt", "4|5\n4|0\n")
    assert "--dictionary" in extract.error("li2016", elsewhere)
    assert "line 2, holds '0'" in extract.error("li2016", elsewhere, "--dictionary", dictionary)


def opus_film(*sentences):
    def element(second, text):
        words = "".join(f"<w>{word}</w>" for word in text.split())
        start, end = (f'<time id="T1{edge}" value="00:00:{second:02},000"/>' for edge in "SE")
        return f"<s>{start}<i>{words}</i>{end}</s>"

    body = "".join(element(*sentence) for sentence in sentences)
    return f"<document>{body}<meta><year>1999</year></meta></document>".encode()


def test_opus_in_folders_and_zips(extract):
    first = opus_film(
        (1, "- Who ?"), (2, "[ KNOCKING ]"), (3, "- Me ."), (30, "Go ."), (31, "No .")
    )
    files = {
        "en/1999/7/1.xml.gz": gzip.compress(first),
        "en/1999/7/2.xml": opus_film((1, "Who ?"), (2, "I .")),
        "en/1999/8/3.xml": b"<document><s>Raw, then?</s><s>Yes &amp; no.</s></document>",
        "en/1999/9/4.xml": b"<document><s>",
    }
    archive = extract.folder / "en.zip"
    with zipfile.ZipFile(archive, "w") as stream:
        for name, data in files.items():
            damaged = extract.write(name, data)
            stream.writestr(name, data)
    expected = [("Who ?", "Me ."), ("Go .", "No ."), ("Who ?", "I ."), ("Raw, then?", "Yes & no.")]
    for source in (extract.folder / "in", archive):
        assert extract.pairs("opus", source) == expected
        assert extract.pairs("opus", source, "--one-per-film") == expected[:2] + expected[3:]
        assert ("Me .", "Go .") in extract.pairs("opus", source, "--max-gap", "inf")
    assert "not well-formed" in extract.error("opus", damaged)
    assert "damaged zip" in extract.error("opus", extract.write("x.zip", archive.read_bytes()[:99]))
    assert "unpack" in extract.error("lines", archive)


CUES = [
    (1, "<i>When the tide turns...</i>"),
    (2, "...we sail\nfor Málaga."),
    (3, "[gulls cry]"),
    (4, "- Tonight?\n- MATE: Tonight."),
    (5, "♪ Row, row ♪"),
    (40, "Land!"),
    (41, "(sighs) At last."),
    (42, "Subtitles by nobody"),
]
SRT = "".join(f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{text}\n\n" for n, text in CUES)
VTT = "WEBVTT\n\n" + "".join(
    f"NOTE check this\n\ncue-{n}\n00:{n:02}.000 --> 00:{n:02}.900 line:0\n<v X>{text}\n\n"
    for n, text in CUES
)
ASS = (
    "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    "Comment: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,Timing is off.\n"
) + "".join(
    f"Dialogue: 0,0:00:{n:02}.00,0:00:{n:02}.90,Default,,0,0,0,,{{\\i1}}"
    + text.replace("\n", "\\N")
    + "\n"
    for n, text in reversed(CUES)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("suffix", ["srt", "vtt", "ass"])
def test_subtitles_give_speakers_turns(extract, suffix, encoding):
    text = {"srt": SRT, "vtt": VTT, "ass": ASS}[suffix]
    assert extract.pairs("subtitles", extract.write(f"a.{suffix}", text.encode(encoding))) == [
        ("When the tide turns...we sail for Málaga.", "Tonight?"),
        ("Tonight?", "Tonight."),
        ("Land!", "At last."),
    ]


def test_other_text_is_not_taken_for_subtitles(extract):
    assert "not an SRT" in extract.error("subtitles", extract.write("a.srt", "Hello.\nHi.\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig"])
def test_cornell(extract, encoding):
    rows = [("L3", "u1", "It’s <u>mine</u>."), ("L2", "u1", "Señor!"), ("L1", "u0", "Whose?")]
    rows += [("L4", "u0", ""), ("L5", "u0", "Here."), ("L7", "u1", "There.")]
    lines = "".join(" +++$+++ ".join([i, who, "m0", "X", text]) + "\r\n" for i, who, text in rows)
    path = extract.write("movie_lines.txt", lines.encode(encoding))
    assert "movie_conversations.txt" in extract.error("cornell", path)
    head = "u0 +++$+++ u1 +++$+++ m0 +++$+++"
    extract.write(
        "movie_conversations.txt", f"{head} ['L1', 'L2', 'L3', 'L4']\n{head} [L5, L6, L7]"
    )
    assert extract.pairs("cornell", path.parent) == [("Whose?", "Señor! It’s mine.")]


def test_dailydialog_reads_each_dialogue_of_the_release_once(extract):
    for name in ("dialogues_text.txt", "train/dialogues_train.txt"):
        extract.write(name, "I ’ ll go . __eou__ Fine . __eou__\nHi . __eou__ Hey . __eou__\n")
    labels = extract.write("dialogues_act.txt", "1 1\n1 1\n")
    assert extract.pairs("dailydialog", labels.parent) == [
        ("I'll go .", "Fine ."),
        ("Hi .", "Hey ."),
    ]
    assert "no __eou__" in extract.error("dailydialog", labels)


def test_iwslt(extract):
    for language, text in (("de", "Salz & Öl"), ("en", "Salt &amp; oil")):
        tags = extract.write(f"train.tags.de-en.{language}", f"<url>x</url>\n{text}\n<3\n")
        xml = extract.write(
            f"IWSLT14.TED.dev2010.de-en.{language}.xml",
            f'<doc docid="1">\n<title>A & B</title>\n<seg id="1"> {text} </seg>\n</doc>',
        )
    pair = ("Salz & Öl", "Salt & oil")
    assert extract.pairs("iwslt", tags, *DE_EN, suffixes=("de", "en")) == [pair, ("<3", "<3")]
    assert extract.pairs("iwslt", xml, *DE_EN, suffixes=("de", "en")) == [pair]
    assert "both training and test" in extract.error("iwslt", xml.parent, *DE_EN)
    assert "-s and -t" in extract.error("iwslt", xml)
    xml.write_text('<doc><seg id="2">Oil</seg></doc>')
    assert "same ids" in extract.error("iwslt", xml, *DE_EN)


def test_parallel_keeps_its_alignment(extract):
    de = extract.write("a.de", "eins\rzwei\x85drei\n\nvier\u2028fünf\tsechs\n")
    en = extract.write("a.en", "one two three\nnothing\nfour\x0cfive\x1csix\n")
    extract.write("b.v7.de.gz", gzip.compress(b"sieben"))
    extract.write("b.v7.en", "seven\r\n")
    expected = [("eins zwei drei", "one two three"), ("vier fünf sechs", "four five six")]
    assert extract.pairs("parallel", de, en) == expected
    for inputs in ([de.parent], [en, de, de.with_name("b.v7")]):
        pairs = extract.pairs("parallel", *inputs, *DE_EN, suffixes=("de", "en"))
        assert pairs == [*expected, ("sieben", "seven")]
    en.write_text("one\n")
    message = extract.error("parallel", de, *DE_EN)
    assert "has 3 lines" in message and "has 1 lines" in message


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ('"Ice" cold?\tSay "please".\t\n\t\n', []),
        ('My chats\n\nResponse\tContext\n"Say ""please""."\t"""Ice"" cold?"\n', []),
        ('id\tQ\tA\n1\t"Ice" cold?\tSay "please".\n', ["--columns", "q,a"]),
        ('Say "please".\t7\t"Ice" cold?\n', ["--columns", "3,1"]),
    ],
)
def test_tsv_headers_titles_and_quotes(extract, text, flags):
    path = extract.write("a.tsv", text)
    assert extract.pairs("tsv", path, *flags) == [('"Ice" cold?', 'Say "please".')]


@pytest.mark.parametrize(
    ("text", "cause"), [("a,b\n", "line 1, has no column 2"), ("a\tb\nc\td\te\n", "line 2, has 3")]
)
def test_tsv_refuses_rows_that_it_would_misread(extract, text, cause):
    assert cause in extract.error("tsv", extract.write("a.tsv", text))


def test_jsonl_merges_messages_and_keeps_the_replying_role(extract):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi."},
        {"role": "User", "content": [{"type": "text", "text": "Rain?"}, {"type": "image"}]},
        {"role": "assistant", "tool_calls": []},
        {"role": "tool", "content": "{}"},
        {"role": "assistant", "content": "Yes,\nall day."},
        {"role": "user", "content": "Oh \ud83d"},
    ]
    path = extract.write("a.jsonl", json.dumps({"messages": messages}) + "\n" + json.dumps(CHAT))
    expected = [("Hi. Rain?", "Yes, all day."), ("Tea?", "Café.")]
    assert extract.pairs("jsonl", path) == expected
    assert extract.pairs("jsonl", path, "--reply-role", "user") == [("Yes, all day.", "Oh \ufffd")]
    assert len(extract.pairs("jsonl", path, "--reply-role", "any")) == 3
    assert "--reply-role" in extract.error("jsonl", path, "--reply-role", "bot")
    assert "only 'role', 'content'" in extract.error("jsonl", path, "--role-field", "from")
    assert "line 3, is not JSON" in extract.error("jsonl", extract.write("b.jsonl", "[\n{}\n{}]"))


def test_jsonl_with_a_message_a_line(extract):
    rows = [(1, "a", "One?"), (1, "b", "Two."), (2, "a", "Three?"), (2, "b", "Four.")]
    lines = [json.dumps({"nr": chat, "who": who, "text": text}) for chat, who, text in rows]
    arguments = [extract.write("a.jsonl", "\n".join(lines)), "--role-field", "who"]
    arguments += ["--text-field", "text", "--reply-role", "any"]
    assert "--conversation-field" in extract.error("jsonl", *arguments)
    pairs = extract.pairs("jsonl", *arguments, "--conversation-field", "nr")
    assert pairs == [("One?", "Two."), ("Three?", "Four.")]
