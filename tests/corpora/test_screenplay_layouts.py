import re

import pytest

SCRIPT = """\
                         THE FERRY

FADE IN:

1   INT. TICKET OFFICE - NIGHT                          1

    Rain on the roof. ADA (40s) counts coins while
    a clock ticks.

                         ADA
              Did you bring the
              lamp?

                         MRS. McKAY (O.S.)
                   (shaking out her
                    umbrella)
              I left it with my brother-
              in-law.
                         (MORE)

                                                        2.

    CONTINUED:

                         MRS. McKAY (CONT'D)
              You know how he is.                         *

    THE CLOCK

    Strikes the hour.

                         ADA
              I do. (beat) Will you fetch it?

    Ada turns to the window.

                         ADA (CONT’D)
              Please?

2   EXT. QUAY - LATER                                   2

    The ferry bumps against the wall.

                         GUARD #2
              STOP RIGHT THERE!

                         ADA
                   (calling)
              I have a ticket.

                                              CUT TO:

                         MRS. McKAY
              Where did you go?
"""
PAIRS = [
    ("Did you bring the lamp?", "I left it with my brother-in-law. You know how he is."),
    ("I left it with my brother-in-law. You know how he is.", "I do. Will you fetch it? Please?"),
    ("STOP RIGHT THERE!", "I have a ticket."),
]
FLAT = re.sub(r"(?m)^ +", "", SCRIPT)
# With no layout left, a shot's name cannot be told from a new place's, so it ends the scene.
PDF_TEXT = FLAT.replace("THE CLOCK\n\nStrikes", "The clock strikes").replace("\n\n", "\n")
BOLD = re.sub(r"(?m)^ +[A-Z. ]+\n", r"<b>\g<0></b>", SCRIPT)
LAYOUTS = {
    "indented": SCRIPT,
    "tabs": re.sub(r" {8}", "\t", SCRIPT),
    "wide margin": re.sub(r"(?m)^", " " * 10, SCRIPT),
    "no empty lines": SCRIPT.replace("\n\n", "\n"),
    "double spaced": SCRIPT.replace("\n", "\n\n"),
    "old Mac line ends": SCRIPT.replace("\n", "\r"),
    "flat": FLAT,
    "flat without empty lines": PDF_TEXT,
    "cues on the speech's line": PDF_TEXT.replace("ADA\n", "ADA "),
    "page": f'<html>ALL<br>Scripts<td class="scrtext"><pre><pre>{BOLD}</pre></pre>END</td></html>',
    "page without pre": "<html><body>" + FLAT.replace("\n", "<br>\n") + "</body></html>",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pairs(extract, layout):
    assert extract.pairs("screenplay", extract.write("ferry.txt", LAYOUTS[layout])) == PAIRS


def test_transcripts_with_labels(extract):
    text = "ADA: Did you bring\nthe lamp?\nBEN (softly): No.\n\nHe leaves.\n\nEXT. QUAY\nADA: Ben?"
    assert extract.pairs("screenplay", extract.write("a.txt", text)) == [
        ("Did you bring the lamp?", "No.")
    ]


def speech(name, text):
    return f"{' ' * 25}{name}\n{' ' * 14}{text}\n\n"


@pytest.mark.parametrize(
    "between",
    [
        "    The crew hauls on the ropes.\n" * 20 + "\n",
        f"{' ' * 16}ADA{' ' * 20}BEN\n{' ' * 10}Left!{' ' * 20}Right!\n\n",
        "    MOMENTS LATER\n\n",
    ],
    ids=["long action", "two speakers at once", "a jump in time"],
)
def test_no_pair_crosses(extract, between):
    text = "    INT. HOLD\n\n" + speech("ADA", "One?") + speech("BEN", "Two.") + between
    text += speech("ADA", "Three?") + speech('"OLD" BEN', "Four.")
    pairs = extract.pairs("screenplay", extract.write("a.txt", text))
    assert pairs == [("One?", "Two."), ("Three?", "Four.")]


def test_a_speech_goes_on_after_action_without_a_new_cue(extract):
    text = "    INT. HOLD\n\n" + speech("ADA", "Hold it...") + "    She aims.\n\n"
    text += f"{' ' * 14}...steady.\n\n" + speech("BEN", "I am.")
    pairs = extract.pairs("screenplay", extract.write("a.txt", text))
    assert pairs == [("Hold it... ...steady.", "I am.")]


def test_a_page_may_break_between_a_direction_and_its_speech(extract):
    text = "    INT. HOLD\n\n" + speech("ADA", "(hoarse)") + f"{' ' * 60}7.\n\n"
    text += f"{' ' * 20}ADA (CONT'D)\n{' ' * 10}Water?\n\n" + speech("BEN", "Here.")
    assert extract.pairs("screenplay", extract.write("a.txt", text)) == [("Water?", "Here.")]


def test_text_from_a_pdf_loses_glued_action_and_scrambled_speeches(extract):
    text = """\
3 INT. HOLD - DAY 3
ADA Are you there? THE HATCH swings open.
(01.02.03) 4. BEN (OS) I am under the
nets.
Ben crawls out. ADA
Did you sleep?
BEN
(yawning) Do I look it?
(laughs) You do not.
ADA
BEN Thank you.
"""
    assert extract.pairs("screenplay", extract.write("a.txt", text)) == [
        ("Are you there?", "I am under the nets."),
        ("I am under the nets.", "Did you sleep?"),
    ]


@pytest.mark.parametrize("text", ["", "Only prose here.\n\nAnd more of it.\n"])
def test_a_file_without_dialogue_names_what_is_expected(extract, text):
    assert "names in capitals" in extract.error("screenplay", extract.write("a.txt", text))
