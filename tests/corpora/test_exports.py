"""An export's markup, notices and missing values stay out of the text, and ordinary text stays."""

import json
import logging

import pytest

from fairseq_mmi_nat.decoding.requests import as_request
from fairseq_mmi_nat.errors import UserError

Q, A, Q2, A2 = "Is the gate locked?", "Since eight.", "Who has a key?", "The porter."


@pytest.fixture
def read(extract, caplog):
    caplog.set_level(logging.INFO)

    def read(*records, flags=()):
        text = "".join(json.dumps(record) + "\n" for record in records)
        return extract.pairs("jsonl", extract.write("a.jsonl", text), *flags)

    return read


@pytest.fixture
def table(extract, caplog):
    caplog.set_level(logging.INFO)
    return lambda text, *flags: extract.pairs("csv", extract.write("a.csv", text), *flags)


def chat(texts, fields):
    return [{"text": text, **fields(n)} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("<@U7>: 1 &lt; 2 &amp;amp; so on", "1 < 2 &amp; so on"),
        ("Ask <@U7|bo> in <#C3|gates>, <!here>", "Ask @someone in #gates, @here"),
        (
            "<https://a.example/?x=1&amp;y=2> or <mailto:a@b.example|mail>",
            "https://a.example/?x=1&y=2 or mail",
        ),
    ],
)
def test_slacks_escapes_are_undone_in_slack_alone(read, written, typed):
    assert read(chat([Q, written], lambda n: {"user": f"U{n}", "ts": f"160000000{n}.000200"})) == [
        (Q, typed)
    ]
    assert read(chat([Q, written], lambda n: {"user": f"U{n}", "ts": 1.6e9 + n})) == [(Q, written)]


@pytest.mark.parametrize("spell", [str, lambda text: text.encode().decode("latin-1")])
def test_messenger(read, spell):
    said = [("Zoë", "Schön 🔑", {}), ("Bo", "Bo called you.", {"call_duration": 4})]
    said += [("Bo", "Reacted 👍 to your message ", {}), ("Bo", "Voilà", {})]
    said += [("Zoë", "Zoë sent an attachment.", {}), ("Bo", A, {}), ("Zoë", Q, {"is_unsent": True})]
    log = [
        {"sender_name": spell(name), "timestamp_ms": 1.6e12 + n, "content": spell(text), **more}
        for n, (name, text, more) in enumerate(said)
    ]
    assert read({"messages": log[::-1]}) == [("Schön 🔑", "Voilà")]


def test_no_escape_is_undone_in_other_text(read):
    text = "Ã© is &amp; or _comma_ in <@U7>"
    assert read([Q, text], {"prompt": Q, "response": text}) == [(Q, text)] * 2


def test_a_table_that_never_quotes(table, caplog):
    rows = ["conv_id,utterance_idx,speaker_idx,utterance,selfeval", 'c1,1,5,"Yes_comma_ locked?,4']
    rows += [f"c1,2,6,{A},4,No.|Never.", 'c2,1,7,Is it 6",4', 'c2,2,8,"No" he said,4']
    assert table("\n".join(rows)) == [('"Yes, locked?', A), ('Is it 6"', '"No" he said')]
    assert "line 2, has a quotation mark" in caplog.text


@pytest.mark.parametrize("lines", ["Take\nkeys, coat, hat, map", "Paste\nx,y,z,w\na,b,c,d"])
def test_a_cell_of_several_lines_with_commas_is_one_cell(table, lines):
    text = f'chat_id,turn,role,text\n1,1,user,{Q}\n1,2,bot,"{lines}"\n'
    assert table(text) == [(Q, lines.replace("\n", " "))]


def test_between_two_columns_a_stray_quote_is_text_or_is_named(table, caplog):
    assert table(f'q,a\n{Q},"{A}\n{Q2},{A2}\n') == [(Q, f'"{A}'), (Q2, A2)]
    table(f'q,a\n{Q},"{A}\n{Q2},{A2}"\n')
    assert "line 2, opens a cell whose lines look like rows" in caplog.text


def test_marked_turns_and_wrong_replies(table):
    context = f"{Q} __eou__ __eot__ {A} __eou__ __eot__ Oh. __eou__ {Q2} __eou__ __eot__"
    text = f"Context,Utterance,Label\n{context},{A2} __eou__,1.0\n{context},Blue. __eou__,0.0\n"
    assert table(text) == [(f"Oh. {Q2}", A2)]
    assert table(text, "--context", 1) == [(f"{A} ¦ Oh. {Q2}", A2)]
    assert len(table(text, "--ignore-field", "label")) == 2
    assert table(text, "--where", "label=0") == [(f"Oh. {Q2}", "Blue.")]


def test_a_label_that_is_a_class_drops_nothing(read):
    def labelled(*labels):
        return len(read(*({"prompt": Q, "completion": A, "label": label} for label in labels)))

    assert labelled(0, 1, 2, 2) == 4 and labelled(False, True, "wrong", None, "?") == 3


TALK = f"\n\nHuman: {Q}\n\nAssistant: {A}\n\nHuman: {Q2}\n\nAssistant:"
ASKED = [{"role": r, "content": x} for r, x in [("user", Q), ("assistant", A), ("user", Q2)]]


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": f"{TALK} {A2}", "rejected": f"{TALK} Blue."},
        {"text": f"### Human: {Q}### Assistant: {A}### Human: {Q2}### Assistant: {A2}"},
        {"prompt": ASKED, "chosen": [{"role": "assistant", "content": A2}], "rejected": []},
        {"messages": json.dumps([*ASKED, {"role": "assistant", "content": A2}])},
        {"turns": {"from": ["human", "gpt"] * 2, "value": [Q, A, Q2, A2]}},
        {
            "turns": [
                ["user", Q],
                ["agent", A],
                ["user", Q2],
                ["action", "Looked up."],
                ["agent", A2],
            ]
        },
    ],
)
def test_conversations_in_other_forms(read, record):
    assert read(record) == [(Q, A), (Q2, A2)]


def test_preferences_as_a_pair_and_as_a_table(read, table):
    assert read({"prompt": TALK, "chosen": A2, "rejected": "Blue."}) == [(Q2, A2)]
    assert read({"prompt": Q, "chosen": '["a"]', "rejected": "Blue."}) == [(Q, '["a"]')]
    assert table(f'chosen,rejected\n"{TALK} {A2}","{TALK} Blue."\n') == [(Q, A), (Q2, A2)]


def test_a_speakers_name_is_no_turn_and_a_headword_no_speaker(read):
    assert read([["Ann", Q], ["Bo", A]]) == [(Q, A)]
    glossary = [("agent", "Vertreter"), ("gate", "Tor"), ("gate", "Pforte"), ("gate", "Gatter")]
    assert read(glossary) == glossary


def test_missing_values_are_dropped_and_words_like_them_are_not(read, table, caplog):
    words = ["None", "null", "N/A", "Nan"]
    kept = [(Q, word) for word in words]
    assert read(*({"q": Q, "a": value} for value in [*words, None, float("nan")])) == kept
    assert "pairs with an empty side: 2" in caplog.text
    cells = [*words, "NaN", "NULL", r"\N", "#N/A"]
    assert table("q,a\n" + "".join(f"{Q},{cell}\n" for cell in cells)) == kept
    assert "such as NaN or NULL: 4" in caplog.text
    assert table(f"role,text\nuser,{Q}\nbot,nan\nuser,{Q2}\nbot,{A2}\n") == [(Q2, A2)]


@pytest.mark.parametrize(
    "gone",
    [
        {"text": "[deleted]"},
        {"text": "Ce message a été supprimé."},
        {"is_deleted": 1},
        {"deleted_at": "2025-01-01"},
    ],
)
def test_deleted_messages(read, gone):
    log = chat([Q, A, Q2, A2], lambda n: {"role": ("user", "bot")[n % 2], "deleted_at": None})
    log[1] |= gone
    assert read(log) == [(Q2, A2)]


def test_content_that_is_nested_too_deeply_is_refused_by_its_line(extract):
    def record(depth):
        return f'[{{"role": "user", "content": {"[" * depth}"Hi"{"]" * depth}}}]'

    with pytest.raises(UserError, match="nested more than 32 deep"):
        as_request(json.loads(record(600)))
    for deep in (record(600), record(100_000)):
        refusal = extract.error("jsonl", extract.write("a.jsonl", f'["A", "B"]\n{deep}\n'))
        assert "a.jsonl, line 2" in refusal and "nested" in refusal


def test_a_person_may_answer_na(table):
    rows = f"chat_id,role,text,score\n1,user,NA,3\n1,agent,{A},3\n2,user,{Q},3\n2,agent,NA,3\n"
    assert table(rows) == [("NA", A)]
    assert table(f"{rows}3,user,{Q2},NA\n3,agent,{A2},3\n") == [(Q2, A2)]


def test_any_third_number_makes_a_label_a_class(extract, table):
    assert len(table("q,a,label\n" + "".join(f"{Q},{A},{n}\n" for n in range(3)))) == 3
    late = "q,a,label\n" + "".join(f"{Q},{A},{n // 150}\n" for n in range(301))
    assert "--ignore-field label" in extract.error("csv", extract.write("a.csv", late))


def test_totals_and_units_are_no_pairs(table, caplog):
    rows = f"q,a,n\n(text),(text),count\n{Q},{A},3\nTotal,Gesamt,4\nTotal:,2 rows,7\n"
    assert table(rows) == [(Q, A), ("Total", "Gesamt")]
    assert "rows of totals: 1" in caplog.text and "rows of units below the header: 1" in caplog.text


def test_notices_are_told_from_talk_about_them(read):
    said = [("ann", Q), ("cy", "Cy left the group."), ("bo", "Cy left the group with the key")]
    log = [{"sender_name": name, "timestamp_ms": 0, "content": text} for name, text in said]
    assert read({"messages": log}) == [(Q, said[2][1])]
    said = [("ann", Q, None), ("AutoModerator", "Read the rules.", "t1_0"), ("bo", A, "t1_0")]
    log = [{"id": n, "author": x, "body": y, "parent_id": up} for n, (x, y, up) in enumerate(said)]
    assert read(*log) == [(Q, A)]
