"""Plain text that labels its speakers, through --format lines."""

import itertools
import tracemalloc

import pytest

from fairseq_mmi_nat.corpora.chats import transcripts
from fairseq_mmi_nat.corpora.turns import Reading


@pytest.fixture
def pairs(extract):
    return lambda text, *flags: extract.pairs("lines", extract.write("a.txt", text), *flags)


def chain(*turns):
    return list(itertools.pairwise(turns))


TALK = [("Ann", "The van is here."), ("Ann", "One thing: be quick."), ("Bo", "At 10:30")]
TALK += [("Ann", "Now (please)."), ("Bo", "Fine.")]
TURNS = chain("The van is here. One thing: be quick.", "At 10:30", "Now (please).", "Fine.")
LAYOUTS = [
    "{name}: {text}",
    "{name}:{text}",
    "- {name}: {text}",
    "**{name}:** {text}",
    "{name}:\n{text}",
    "[{name}]: {text}",
    "[{name}] {text}",
    "[00:01:0{n}] {name}: {text}",
    "00:01:0{n}\t{name} Oak:\t{text}",
    "[00:0{n}.000 --> 00:0{n}.900] {name}: {text}",
    "[{n}.00s - {n}.90s] {name}: {text}",
    "{name} (00:1{n}): {text}",
    "{name} [00:00:1{n}]: {text}",
    "{name}: (00:1{n})\n{text}",
    "{name} Oak (00:1{n}):\n{text}",
    "<{name}> {text}",
    "[10:0{n}] <@{name}> {text}",
    "2024-05-06 10:00:0{n} < {name}> {text}",
    "{name} Oak  0:1{n}  \n{text}",
    "{name} Oak   1:02:1{n}\n\n{text}",
    "[{name} Oak] 10:00:0{n}\n{text}",
    "00:00:0{n} {name} Oak\n{text}",
    "10:00:0{n} From {name} Oak to Everyone:\n\t{text}",
    "5/6/24, 9:0{n}\u202fPM - {name}: {text}",
    "06.05.24, 21:0{n} - {name} 🌳: {text}",
    "6/5/24 9:0{n} p. m. - {name}: {text}",
    "2024/5/6 晚上9:0{n} - {name}: {text}",
    "[06/05/2024, 21:00:0{n}] ~\u202f{name}: {text}",
]


@pytest.mark.parametrize("between", ["\n", "\n\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_speakers_decide_the_turns(pairs, layout, between):
    speeches = (layout.format(n=n, name=name, text=text) for n, (name, text) in enumerate(TALK))
    assert pairs(between.join(speeches)) == TURNS


def test_two_speeches_are_enough(pairs):
    assert pairs("Ann: Tea?\nBo: Yes.\n") == [("Tea?", "Yes.")]


def test_chinese_names_and_lines(pairs):
    text = "小明：我们明天\n再去吧。\n小红：好。\n问题是：下雨。\n小明：注意：带伞。\n"
    assert pairs(text) == chain("我们明天再去吧。", "好。问题是：下雨。", "注意：带伞。")


def test_wrapped_speeches_under_a_title(pairs):
    text = (
        "An interview\nDate: 6 May\n\nAnn: How did\nit all\nbegin?\n\n"
        "Bo: Slowly.\n\nNote: I was\nyoung.\n\nAnn: And\nthen?\n\nBo: Fast.\n"
    )
    assert pairs(text) == chain(
        "How did it all begin?", "Slowly. Note: I was young.", "And then?", "Fast."
    )


def test_an_empty_line_between_dialogues_still_ends_one(pairs):
    text = "A: Tea?\nB: Yes.\n\nA: Cake?\nB: No.\n"
    assert pairs(text) == [("Tea?", "Yes."), ("Cake?", "No.")]


def test_what_a_meeting_tool_adds(pairs):
    text = (
        "Planning\n6 May 2024, 09:00am\n\nAnn Oak started transcription\n\nAnn Oak  0:03\n"
        "Shall we meet at 9:30\nor later?\n\nUnknown Speaker  0:09\nLater.\n\n0:15\nMuch later.\n\n"
        "Ann Oak  0:20\nFine.\n\nTranscribed by https://otter.ai\n"
    )
    assert pairs(text) == chain("Shall we meet at 9:30 or later?", "Later. Much later.", "Fine.")


def test_irc_notices(pairs):
    text = "--- Log opened\n<ann> anyone?\n-!- bo has joined\n * bo waves\n<bo> ann: yes\n"
    assert pairs(text) == [("anyone?", "ann: yes")]


ANDROID = """\
5/6/24, 21:00 - Messages and calls are end-to-end encrypted.
5/6/24, 21:01 - Ann: Bring these

Fruit: pears
5/6/24, 21:02 - Ann changed the subject from "a: b" to "c"
5/6/24, 21:03 - +44 7700 900123: Will do <This message was edited>
5/6/24, 21:04 - Ann: {lost}
5/6/24, 21:05 - +44 7700 900123: How pretty
5/6/24, 21:06 - Ann: Thanks
"""
IOS = """\
[06.05.24, 21:00:00] Picnic: \u200eNachrichten sind verschlüsselt.
[06.05.24, 21:01:00] Ann: Bring these
Fruit: pears
[06.05.24, 21:03:00] Bo: Will do \u200e<This message was edited>
\u200e[06.05.24, 21:04:00] Ann: \u200eBild weggelassen
[06.05.24, 21:05:00] Bo: How pretty
[06.05.24, 21:06:00] Ann: Thanks
"""
LOST = ["<Media omitted>", "<Medien ausgeschlossen>", "IMG-01.jpg (file attached)\nA caption"]
LOST += ["This message was deleted", "null", "Verpasster Sprachanruf"]


@pytest.mark.parametrize("text", [IOS, *(ANDROID.format(lost=lost) for lost in LOST)])
def test_whatsapp(pairs, text):
    assert pairs(text) == [("Bring these Fruit: pears", "Will do"), ("How pretty", "Thanks")]


def test_what_is_left_out_is_counted(extract):
    reading = Reading()
    list(transcripts.read(extract.write("a.txt", ANDROID.format(lost=LOST[2])), reading))
    assert reading.skipped == {
        "system notices": 2,
        "pictures, files and deleted messages": 1,
        "lines without a speaker": 1,
    }


@pytest.mark.parametrize(
    "plain",
    [
        ["Note: it sticks.", "Warning: it is hot."],
        ["Here's the thing: I left.", "At 10:30", "Here's the thing: it rained.", "Paris: a town."],
        ["He said: go.", "Why?", "She said: stay.", "He said: no.", "She said: yes."],
        ["[Music]", "Hello.", "(laughs) Hi.", "[Music]", "(laughs) Bye."],
        ["<s> Hello . </s>", "<s> Hi . </s>"],
        ["10:30 suits me.", "11:00 is better."],
        [f"{word}: a word." for word in ["Ash", "Elm", "Fir", "Oak", "Yew", "Box", "Bay"]],
        ["Who?", "MAN: Me.", "Why?", "So.", "MAN: Go.", "No.", "GIRL: Yes.", "Hm.", "GIRL: Eh?"],
    ],
)
def test_a_file_without_labels_is_a_turn_a_line(pairs, plain):
    assert pairs("\n".join(plain)) == chain(*plain)


def test_keep_labels(pairs):
    labelled = ["Ann: Tea?", "Ann: Or not?", "Bo: Yes."]
    assert pairs("\n".join(labelled), "--keep-labels") == chain(*labelled)


def test_a_speaker_who_joins_after_the_first_lines(pairs):
    text = "Ann: Tea?\nBo: Yes.\n" * transcripts.LINES_TO_JUDGE + "Cy Ash: Me too.\n"
    assert pairs(text)[-1] == ("Yes.", "Me too.")


def test_an_endless_speech_does_not_fill_memory(extract):
    path = extract.write("a.txt", "Ann: Tea?\nBo: Yes.\n" * 300 + ("and so " * 500 + "\n") * 5000)
    tracemalloc.start()
    turns = sum(1 for _ in transcripts.read(path, Reading()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert turns == 600 and peak < path.stat().st_size / 3


SAID = ["Is the van here?", "Since eight.", "How many boxes?", "3 or so."]


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{name} - {text}\n", ("Ann", "Bo")),
        ("{name}\t{text}\n", ("ann", "bo")),
        ("10:0{n}\t{name}\t{text}\n", ("田中", "佐藤")),
        ("{name}. {text}\n", "QA"),
        ("{name}. {text}\n\n", ("MR. OAK", "THE WITNESS")),
        ("{name}\n{text}\n\n", ("ANN", "BO")),
        ("{name}\n{text}\n", ("Ann Oak", "Bo Elm")),
        ("[01/02/2023 10:0{n}] {name}\n{text}\n\n", ("ann", "bo")),
        ("{name}:{text}\n", ("客服", "客户")),
    ],
)
def test_names_without_a_colon_or_before_a_digit(pairs, layout, names):
    text = "".join(layout.format(name=names[n % 2], n=n, text=x) for n, x in enumerate(SAID))
    assert pairs(text) == chain(*SAID)


def test_greetings_that_open_conversations_are_no_names(pairs):
    talks = [("Hi", SAID[0]), ("Hello", SAID[2])] * 3
    assert pairs("\n\n".join(map("\n".join, talks))) == talks


@pytest.mark.parametrize("between", ["---", "Dialogue 2", "=== Chat #2 ===", "Bo: [图片]"])
def test_a_separator_or_a_picture_ends_the_pairing(pairs, between):
    text = "Ann: {}\nBo: {}\n{between}\nAnn: {}\nBo: {}\n".format(*SAID, between=between)
    assert pairs(text) == [tuple(SAID[:2]), tuple(SAID[2:])]


@pytest.mark.parametrize("layout", ["0:0{n}\n{text}\n", "[00:00:0{n}] {text}\n"])
def test_times_without_speakers_are_no_text(pairs, layout):
    assert pairs("".join(layout.format(n=n, text=x) for n, x in enumerate(SAID))) == chain(*SAID)
