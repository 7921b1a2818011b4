"""Subtitles that are not a film's: rolling captions, meetings, two languages, other scripts."""

import itertools

import pytest


def timed(cues):
    """A cue is its text, shown for two seconds after the one before, or (start, end, text)."""
    end = 0
    for cue in cues:
        start, end, text = (end, end + 2, cue) if isinstance(cue, str) else cue
        yield *(f"00:{int(t) // 60:02}:{t % 60:06.3f}" for t in (start, end)), text


def srt(*cues):
    return "".join(
        f"{n}\n{start.replace('.', ',')} --> {end.replace('.', ',')}\n{text}\n\n"
        for n, (start, end, text) in enumerate(timed(cues), 1)
    )


def vtt(*cues):
    return "WEBVTT\n\n" + "".join(
        f"5e1f-07/{n}-0\n{start} --> {end} align:start\n{text}\n\n"
        for n, (start, end, text) in enumerate(timed(cues))
    )


def ass(*events):
    return (
        "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
        "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    ) + "".join(
        f"Dialogue: 0,0:00:{second:02}.00,0:00:{second:02}.90,{style},{name},0,0,0,,{text}\n"
        for second, style, name, text in events
    )


@pytest.fixture
def pairs(extract):
    def read(text, *flags):
        path = extract.write("a.srt", text)
        return extract.pairs("subtitles", path, *flags)

    return read


@pytest.fixture
def messages(extract, caplog):
    return lambda: caplog.text or extract.capsys.readouterr().err


def chain(*turns):
    return list(itertools.pairwise(turns))


def youtube(lines, word_timings):
    cues, above = [], " "
    for n, line in enumerate(lines):
        first, *rest = line.split()
        timings = first + "".join(f"<00:00:{2 * n:02}.500><c> {word}</c>" for word in rest)
        cues.append((2 * n, 2 * n + 1.99, f"{above}\n{timings if word_timings else line}"))
        cues.append((2 * n + 1.99, 2 * n + 2, f"{line}\n "))
        above = line
    return cues


SAID = ["Is it locked?", "No.", "No.", "Then push the gate."]


@pytest.mark.parametrize("write", [vtt, srt])
@pytest.mark.parametrize("word_timings", [True, False])
def test_youtube_gives_each_line_once_and_keeps_a_real_repeat(pairs, write, word_timings):
    assert pairs(write(*youtube(SAID, word_timings))) == chain(*SAID)


def test_youtube_after_an_editor_trimmed_the_lines(pairs):
    assert pairs(vtt(*youtube(SAID, True)).replace("\n \n", "\n\n")) == chain(*SAID)


def test_a_rolling_sentence_runs_on_before_a_capital(pairs):
    lines = ["We sent the crates to", "Lisbon.", "Who paid?"]
    assert pairs(vtt(*youtube(lines, True))) == [("We sent the crates to Lisbon.", "Who paid?")]


def test_a_turn_ends_inside_a_rolling_line(pairs):
    lines = ["The crates went", "by sea. Did Dr. Oak", "pay? I doubt", "it."]
    expected = chain("The crates went by sea.", "Did Dr. Oak pay?", "I doubt it.")
    assert pairs(vtt(*youtube(lines, True))) == expected


@pytest.mark.parametrize("rows", [2, 3])
def test_roll_up_with_chevrons(pairs, rows):
    lines = [">> ANCHOR: THE RIVER IS", "RISING.", "STAY INSIDE.", ">> HOW HIGH? >> SIX", "FEET."]
    cues = ["\n".join(lines[max(0, n - rows) : n]) for n in range(1, 6)]
    assert pairs(srt(*cues)) == chain("THE RIVER IS RISING. STAY INSIDE.", "HOW HIGH?", "SIX FEET.")


LIVE = [
    "Well",
    "well the",
    "Well, the po",
    "Well, the polls",
    "Well, the polls\nhave",
    "have shut.",
]


def test_a_line_that_grows(pairs):
    cues = [*LIVE, "No.", "Nobody", "Nobody left."]
    assert pairs(srt(*cues)) == chain("Well, the polls have shut.", "No.", "Nobody left.")


def test_a_live_correction_is_read_once(pairs):
    cues = ["The polls", "The polls have", "The polls have now shot", "The polls have now shut."]
    assert pairs(srt(*cues, "Who won?")) == chain("The polls have now shut.", "Who won?")


def test_a_live_stretch_among_ordinary_cues(pairs):
    film = [f"Take number {n}." for n in range(20)] + ["No.", "No."]
    assert pairs(srt(*film, *LIVE)) == chain(*film, "Well, the polls have shut.")


@pytest.mark.parametrize(
    "film", [["No.", "No.", "No.", "No. Go home."], ["Run!", "Run! Run!", "Run! Run! Run!"]]
)
def test_a_film_keeps_its_repeats(pairs, film):
    assert pairs(srt(*film)) == chain(*film)


TALK = [(0, "The oven is hot."), (0, "Shall I start?"), (1, "Wait a bit,"), (0, "or not.")]
TALK += [(1, "Go ahead.")]
TURNS = chain("The oven is hot. Shall I start?", "Wait a bit,", "or not.", "Go ahead.")
LABELS = [
    ("<v Ann Oak>{}</v>", "<v Bo>{}</v>"),
    ("<v.loud.fast Ann>{}", "<v Zo&#235;>{}"),
    ("Ann Oak (she/her): {}", "Bo van Elm: {}"),
    ("ann's phone: {}", "bo elm: {}"),
    ("Oak, Ann: {}", "Dr. Elm: {}"),
    ("[SPEAKER_00]: {}", "[SPEAKER_01]: {}"),
    ("SPEAKER_00: {}", "SPEAKER_01: {}"),
    ("Speaker 1: {}", "Speaker 2: {}"),
    ("[Speaker 1] {}", "[Speaker 2] {}"),
    ("(Ann) {}", "(Bo) {}"),
    ("&gt;&gt; Ann: {}", "&gt;&gt; Bo: {}"),
    (">> ANN: {}", ">> BO: {}"),
    ("小明：{}", "小红：{}"),
    ("（田中）{}", "（佐藤）{}"),
    ("Анна: {}", "Борис: {}"),
    ("\u202bليلى: {}", "\u202bعمر: {}"),
    ("सीता: {}", "राम: {}"),
    ("Ann:\n{}", "Bo:\n{}"),
    ("[Ann]\n{}", "[Bo]\n{}"),
    ("（田中）\n{}", "（佐藤）\n{}"),
    ("Ann Oak\n{}", "Bo Elm\n{}"),
]


@pytest.mark.parametrize("write", [vtt, srt])
@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: labels[0])
def test_speakers_decide_the_turns(pairs, write, labels):
    assert pairs(write(*(labels[who].format(text) for who, text in TALK))) == TURNS


@pytest.mark.parametrize(
    "labels",
    [("Ann: ", "Bo: "), (">> ", ">> "), ("<v Ann>", "<v Bo>"), ("（田中）", "（佐藤）")],
    ids=lambda labels: labels[0],
)
def test_a_cue_without_a_label_continues_where_only_changes_are_marked(pairs, labels):
    cues = [text if n == 1 else labels[who] + text for n, (who, text) in enumerate(TALK)]
    assert pairs(vtt(*cues)) == TURNS


def test_substation_names(pairs):
    events = [(n, "Default", ["Ann", "Bo"][who], text) for n, (who, text) in enumerate(TALK)]
    assert pairs(ass(*events)) == TURNS
    placeholder = [(n, "Default", "NTP", text) for n, text in enumerate(SAID)]
    assert pairs(ass(*placeholder)) == chain(*SAID)


def test_several_speakers_in_one_cue(pairs):
    expected = chain("Ready?", "Not yet. Now.", "Good.")
    assert pairs(vtt("<v Ann>Ready?</v> <v Bo>Not\nyet.", "<v Bo>Now.\n<v Ann>Good.")) == expected
    assert pairs(vtt("Ann: Ready?\nBo: Not\nyet.", "Bo: Now.\nAnn: Good.")) == expected


def test_a_label_in_a_cue_of_its_own(pairs):
    cues = ["[Speaker 1]", "Ready?", "Or not?", "[Speaker 2]", "Ready."]
    assert pairs(srt(*cues)) == [("Ready? Or not?", "Ready.")]


def test_teams_times_and_overlaps(pairs):
    text = (
        "WEBVTT\n\n0:0:0.0 --> 0:0:9.50\n<v Ann>Can we sync by Friday?</v>\n\n"
        "0:0:2.10 --> 0:0:2.900\n<v Bo>Yes.</v>\n\n0:0:9.600 --> 0:0:11.0\n<v Ann>Good.</v>\n"
    )
    assert pairs(text) == chain("Can we sync by Friday?", "Yes.", "Good.")


def test_a_speaker_may_name_a_web_page(pairs):
    cues = ["SPEAKER_00: See www.example.org.", "SPEAKER_01: I did.", "Subtitles by nobody"]
    assert pairs(srt(*cues)) == [("See www.example.org.", "I did.")]


def test_one_name_spelled_in_two_ways(pairs):
    cues = ["Zo\u00eb Oak: Hot?", "Zoe\u0308\u00a0Oak: Or not?", "Bo: Very."]
    assert pairs(vtt(*cues)) == [("Hot? Or not?", "Very.")]


def test_webvtt_notes_and_numbers_are_not_speech(pairs):
    text = (
        "WEBVTT\n\n1\n00:01.000 --> 00:02.000\nNOTES, PLEASE.\n2\n00:02.000 --> 00:03.000\n\n"
        "NOTE unclear\n\n3\n00:03.000 --> 00:04.000\nHere.\n"
    )
    assert pairs(text) == [("NOTES, PLEASE.", "Here.")]


def test_one_voice_makes_no_pair(extract):
    path = extract.write("a.vtt", vtt("<v Ann>Welcome.", "<v Ann>Sit down."))
    assert "not all by one speaker" in extract.error("subtitles", path)


def test_colons_in_an_unlabelled_file_are_text(pairs):
    film = ["Note: it sticks.", "Here's the thing: I left.", "At 10:30?", "Note: at ten."]
    film += ["Here's the thing: it rained.", "Paris: what a town.", "10:30 it is."]
    assert pairs(srt(*film)) == chain(*film)


def test_colons_in_a_speech_are_text(pairs):
    cues = ["Ann: One thing: we wait\nand the reason: rain.", "Bo: Note: I agree.", "Ann: Good."]
    expected = chain("One thing: we wait and the reason: rain.", "Note: I agree.", "Good.")
    assert pairs(vtt(*cues)) == expected


def test_a_name_in_a_film_holds_for_its_own_cue(pairs):
    cues = [
        "Who is it?",
        "LÉO: Me.",
        "Come in.",
        "(SIGHS) Thanks.",
        "MAY: Sit.",
        "LÉO: No.",
        "Why?",
    ]
    assert pairs(srt(*cues)) == chain(
        "Who is it?", "Me.", "Come in.", "Thanks.", "Sit.", "No.", "Why?"
    )


def test_keep_labels(pairs):
    cues = ["Ann: Hot?", "Ann: Very.", "BO: Wait.", "[SPEAKER_02]: Go."]
    assert pairs(srt(*cues), "--keep-labels") == chain(*cues)


ENGLISH = ["Who took my hat?", "Tom did.", "Fetch it back."]
TRANSLATED = {
    "zh": ["谁拿了我的帽子", "是Tom", "去拿回来"],
    "ja": ["誰が帽子を取った？", "友達", "取り返して"],
    "ko": ["누가 내 모자를 가져갔어?", "톰이.", "찾아 와."],
    "ar": ["من أخذ قبعتي؟", "توم.", "أعدها."],
    "ru": ["Кто взял мою шляпу?", "Том.", "Верни её."],
    "de": ["Wer hat meinen Hut?", "Tom hat ihn.", "Hol ihn zurück."],
    "en": ENGLISH,
}


def in_one_cue(first, second):
    return srt(*map("\n".join, zip(first, second, strict=True)))


def in_two_cues(first, second):
    return srt(*((n, n + 0.9, t) for side in (first, second) for n, t in enumerate(side)))


def with_overrides(first, second):
    both = enumerate(zip(first, second, strict=True))
    return ass(*((n, "Default", "NTP", rf"{a}\N{{\fs14}}{{\b0}}{b}") for n, (a, b) in both))


def in_two_styles(first, second):
    styles = {"Top": first, "Low": second}
    return ass(*((n, s, "", t) for s, side in styles.items() for n, t in enumerate(side)))


BILINGUAL = [in_one_cue, in_two_cues, with_overrides, in_two_styles]


@pytest.mark.parametrize("write", BILINGUAL)
@pytest.mark.parametrize(
    "languages", ["zh-en", "en-ja", "ko-en", "ar-en", "en-ru", "zh-ja", "de-en"]
)
def test_cue_language_picks_a_side(pairs, messages, write, languages):
    first, second = (TRANSLATED[language] for language in languages.split("-"))
    text = write(first, second)
    assert pairs(text, "--cue-language", "first") == chain(*first)
    assert pairs(text, "--cue-language", "second") == chain(*second)
    assert "--cue-language" not in messages()


@pytest.mark.parametrize("write", BILINGUAL)
def test_the_first_language_is_read_with_one_warning(extract, messages, write):
    for name in ("a.srt", "b.srt"):
        path = extract.write(name, write(TRANSLATED["zh"], ENGLISH))
    assert extract.pairs("subtitles", path.parent) == chain(*TRANSLATED["zh"]) * 2
    assert messages().count("--cue-language") == 1


def test_cue_language_all(pairs, messages):
    text = in_one_cue(TRANSLATED["ru"], ENGLISH)
    assert pairs(text, "--cue-language", "all")[1] == ("Том. Tom did.", "Верни её. Fetch it back.")
    assert "--cue-language" not in messages()


def test_few_cues_in_one_script_get_a_warning(pairs, messages):
    assert pairs(in_one_cue(TRANSLATED["de"], ENGLISH))[1][0] == "Tom hat ihn. Tom did."
    assert "may hold two languages" in messages()


def test_many_cues_in_one_script_are_told_apart_by_their_words(pairs):
    german, english = TRANSLATED["de"] * 15, ENGLISH * 15
    assert pairs(in_one_cue(german, english)) == chain(*german)
    assert (
        pairs(in_one_cue(english, english[2:] + english[:2]))[0][1] == "Tom did. Who took my hat?"
    )


def test_uneven_and_untranslated_cues(pairs):
    cues = [
        "-走吗 -走\n- Going?\n- Yes.",
        "天黑了\nIt is getting\ndark.",
        "快点",
        "好\nFine.",
        "OK\nOK",
    ]
    assert pairs(srt(*cues)) == chain("走吗", "走", "天黑了", "快点", "好", "OK")
    assert pairs(srt(*cues), "--cue-language", "second") == [
        *chain("Going?", "Yes.", "It is getting dark."),
        ("Fine.", "OK"),
    ]


def test_lines_whose_script_is_easily_missed(pairs):
    chinese = ["几点？", "十点半", "听着：", "1984年", "好", "走"]
    english = ["When?", "Come at 10:30", "Hear me:", "1984", "Fine.", "Go."]
    assert pairs(in_one_cue(chinese, english)) == chain(*chinese)
    assert pairs(in_one_cue(chinese, english), "--cue-language", "second") == chain(*english)


def test_a_style_shows_which_line_without_kana_is_japanese(pairs):
    japanese, chinese = ["行くよ", "待って", "早く", "ごめん"], ["走了", "等等", "快点", "抱歉"]
    text = in_two_styles([*japanese, "了解"], chinese)
    assert pairs(text, "--cue-language", "second") == chain(*chinese)


def test_a_label_above_another_script_is_no_translation(pairs):
    cues = ["Ann:\nГотов?", "Bo:\nДа.", "Ann:\nИдём.", "Bo:\nИду."]
    assert pairs(srt(*cues)) == chain("Готов?", "Да.", "Идём.", "Иду.")


def test_a_film_with_some_foreign_words_has_one_language(pairs, messages):
    cues = ["Это мой друг\nJohn Smith.", "Hello!", "Он не говорит\nпо-русски.", "Жаль."]
    expected = chain("Это мой друг John Smith.", "Hello!", "Он не говорит по-русски.", "Жаль.")
    assert pairs(srt(*cues)) == expected
    assert "--cue-language" not in messages()


def test_cue_language_says_when_it_does_not_apply(pairs, messages):
    assert pairs(srt(*ENGLISH), "--cue-language", "second") == chain(*ENGLISH)
    assert "does not apply" in messages()


@pytest.mark.parametrize(
    "cues, turns",
    [
        (["我们明天\n早上", "就出发。", "（笑）真的吗？"], ["我们明天早上就出发。", "真的吗？"]),
        (["如果下雨，", "就不去了", "好吧……", "走"], ["如果下雨，就不去了", "好吧……", "走"]),
        (["雨が降ったら、", "帰ろう。", "【雷】", "うん。"], ["雨が降ったら、帰ろう。", "うん。"]),
        (["พรุ่งนี้เรา\nจะไปทะเล", "ดีเลย"], ["พรุ่งนี้เราจะไปทะเล", "ดีเลย"]),
        (["هل ستأتي", "معنا؟", "نعم."], ["هل ستأتي معنا؟", "نعم."]),
        (["हम कल", "जाएँगे।", "ठीक है।"], ["हम कल जाएँगे।", "ठीक है।"]),
        (["好了。", "iPhone呢？"], ["好了。", "iPhone呢？"]),
        (["WE LEAVE AT", "DAWN.", "WHY?"], ["WE LEAVE AT DAWN.", "WHY?"]),
    ],
)
def test_sentences_in_any_script(pairs, cues, turns):
    assert pairs(srt(*cues)) == chain(*turns)


@pytest.mark.parametrize("unit", ["(", "[a", "A", "A ", " ", "<v ", "<a> ", "1:", "好 ", ". ", ">"])
def test_a_long_line_of_any_sign_is_read(pairs, unit):
    line = f"x{unit * 30_000}x"
    assert pairs(vtt("Hello?", "Yes.", line))[0][0] == "Hello?"


@pytest.mark.parametrize(
    "cues",
    [
        ["车到了吗？", "到了", "几个箱子？", "三个", "快点！", "真的吗？"],
        ["车到了吗", "到了。早就到了", "几个箱子", "三个", "那好吧", "走了"],
    ],
)
def test_cues_without_a_full_stop_are_turns_where_that_is_the_habit(pairs, cues):
    assert pairs(srt(*cues)) == chain(*cues)


@pytest.mark.parametrize("layout", ["{0} {1}", "{1} / {0}"])
def test_two_languages_in_one_line(pairs, layout):
    both = [
        ("车到了吗？", "Is the van here?"),
        ("安说到了", "Ann says so."),
        ("走吧", "Let us go."),
    ]
    text = srt(*(layout.format(*cue) for cue in both))
    found = [pairs(text, "--cue-language", side) for side in ("first", "second")]
    expected = [chain(*side) for side in zip(*both, strict=True)]
    assert found == (expected if layout.startswith("{0}") else expected[::-1])
    named = ["我要买 iPhone", "去问 Ann", "用 Google"]
    assert pairs(srt(*named)) == chain(*named)


TYPED = ("Put {city} in the list {3, 4}.", r"It is in D:\notes\New\help now.")


@pytest.mark.parametrize("top", ["", "WEBVTT\n\n"], ids=["srt", "vtt"])
def test_substation_markup_is_text_in_other_formats(extract, top):
    cues = f"1\n00:00:01,000 --> 00:00:02,000\n{{\\an8}}<i>{TYPED[0]}</i>\n\n"
    cues += f"2\n00:00:02,000 --> 00:00:03,000\n{TYPED[1]}\n"
    assert extract.pairs("subtitles", extract.write("a.txt", top + cues)) == [TYPED]


def test_what_a_converter_left_in_subrip_is_no_text(extract):
    cues = "1\n00:00:01,000 --> 00:00:02,000\n{\\fnArial}Is it\\Nshut?{\\r}\n\n"
    cues += "2\n00:00:02,000 --> 00:00:03,000\nPress <Enter>.\n"
    pairs = extract.pairs("subtitles", extract.write("a.srt", cues))
    assert pairs == [("Is it shut?", "Press <Enter>.")]


def test_html_is_text_in_substation(extract):
    lines = [r"{\i1}Press <Enter>\Nnow.{a note}", "Or type &amp; there."]
    text = "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n" + "".join(
        f"Dialogue: 0,0:00:0{n}.00,0:00:0{n + 1}.00,Default,,0,0,0,,{line}\n"
        for n, line in enumerate(lines)
    )
    pairs = extract.pairs("subtitles", extract.write("a.ass", text))
    assert pairs == [("Press <Enter> now.", "Or type &amp; there.")]
