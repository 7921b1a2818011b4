"""Notes, drafts and thoughts reach neither a reply nor a source, in training or in decoding."""

import csv
import io
import json
import logging
import subprocess
import sys

import pytest

from fairseq_mmi_nat.decoding.requests import as_request

Q, A, Q2, A2 = "Is the gate locked?", "Since eight.", "Who has a key?", "The porter."
SECRET = "It is under the mat."
WITH_HISTORY = [(Q, A), (f"{Q} ¦ {A} ¦ {Q2}", A2)]


def said(role, text, **more):
    return {"role": role, "content": text, **more}


def around(*middle):
    return [said("user", Q), *middle, said("user", Q2), said("assistant", A2)]


def saved(extract, format_, records):
    if format_ == "jsonl":
        return extract.write("a.jsonl", "".join(f"{json.dumps(x)}\n" for x in records))
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: 0 for record in records for key in record}))
    writer.writeheader()
    writer.writerows(records)
    return extract.write("a.csv", text.getvalue())


def read_everywhere(extract, log):
    """The pairs of a conversation, which its list, its rows and decoding must agree on."""
    pairs = extract.pairs("jsonl", saved(extract, "jsonl", [{"messages": log}]), "--context", 9)
    is_flat = not any(isinstance(x, list | dict) for message in log for x in message.values())
    for format_ in ("jsonl", "csv")[: 1 + is_flat]:
        path = saved(extract, format_, [{"ticket_id": 1, **message} for message in log])
        assert extract.pairs(format_, path, "--context", 9) == pairs
    assert " ".join(" ¦ ".join(as_request(log[:-1]).said).split()) == pairs[-1][0]
    return pairs


NOTES = [
    *({"public": no} for no in (False, "FALSE", "no", 0, " 0.0", "0.00E+00", "No.", "N", "FALSCH")),
    *({"private": yes} for yes in (True, "TRUE", "Yes", 1, "t", "x")),
    *({name: True} for name in ("internal", "is_private", "Is Internal?", "Internal note")),
    *({name: True} for name in ("is_note", "is_draft", "hidden", "thought", "Internal__c")),
    *({name: False} for name in ("IsPublished", "jsdPublic", "comment.public")),
    *({"visible_to_customer": False}, {"visibility": "InternalUsers"}, {"visibility": "Internal"}),
    *({"part_type": "note"}, {"type": "Note"}, {"Message Type": "Private note"}),
    *({"state": "draft"}, {"channel": "internal-note"}, {"element": "work_notes"}),
    *({"channel": "analysis"}, {"channel": "Commentary"}, {"type": "thinking"}),
    *({"role": role} for role in ("note", "Internal", "whisper", "internal_note", "draft")),
    *({"role": role} for role in ("thought", "reasoning", "scratchpad")),
    *({"role": "Agent (internal)"}, {"content": f"[Internal] {SECRET}"}),
    {"content": f"Private note: {SECRET}"},
    {"metadata": {"is_visually_hidden_from_conversation": True}},
    {"visibility": {"type": "role", "value": "Administrators"}},
    {"properties": [{"key": "sd.public.comment", "value": {"internal": True}}]},
]


@pytest.mark.parametrize("mark", NOTES, ids=str)
def test_a_marked_message_is_neither_reply_nor_history(extract, mark):
    note = said("assistant", SECRET) | mark
    assert read_everywhere(extract, around(note, said("assistant", A), note)) == WITH_HISTORY


@pytest.mark.parametrize(
    "more",
    [
        *({"public": yes} for yes in (True, "", None, "all")),
        *({"private": False}, {"type": "comment"}, {"channel": "final"}, {"channel": "private"}),
        *({"note": 1}, {"internal_note": SECRET}, {"reasoning_content": SECRET}, {"weight": 0.5}),
        *({"chat_type": "private"}, {"sender": {"internal": True}}, {"internal_id": 1}),
    ],
    ids=str,
)
def test_other_fields_and_values_mark_nothing(extract, more):
    assert read_everywhere(extract, around(said("assistant", A, **more))) == WITH_HISTORY


def test_a_note_is_no_break_and_needs_no_speaker(extract):
    log = around({"type": "note", "content": SECRET})
    assert read_everywhere(extract, log) == [(f"{Q} {Q2}", A2)]
    path = saved(extract, "jsonl", [[["user", Q], ["note", SECRET], ["agent", A]]])
    assert extract.pairs("jsonl", path) == [(Q, A)]
    assert extract.pairs("jsonl", path, "--reply-role", "note") == [(Q, SECRET)]


THOUGHTS = [
    *(f"<{x}>{{}}</{x}>{{}}" for x in ("think", "THINKING", "Thought", "reasoning", "scratchpad")),
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "&lt;think&gt;{}&lt;/think&gt;{}",
    '<seed:think budget="9">\n{}\n</seed:think>\n<answer>{}</answer>',
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    '<details type="reasoning" done="true"><summary>Hm</summary>{}</details>{}',
    "{} </think> {}",
    "Thought: {}\nFinal Answer: {}",
    "```thinking\n{}\n```\n{}",
    "{1} <think>{0}",
    "{1}<think>{0}</think>",
    "<think>{0}<reasoning>{0}</reasoning>{0}</think>{1}",
    "<think>I must write `</think>`. {}</think>{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "{0}<|end|><|start|>assistant<|channel|>commentary to=x <|constrain|>json<|message|>{0}<|call|>"
    "<|start|>assistant<|channel|>final<|message|>{1}",
    "analysis{}assistantfinal{}",
]


@pytest.mark.parametrize("spelling", THOUGHTS)
def test_thoughts_are_cut_from_messages_and_pairs(extract, spelling):
    text = spelling.format(SECRET, A)
    assert read_everywhere(extract, around(said("assistant", text))) == WITH_HISTORY
    assert as_request([Q, text, Q2]).said == (Q, A, Q2)
    rows = [{"prompt": Q, "response": text}, {"prompt": f"{Q} ¦ {text} ¦ {Q2}", "response": A2}]
    for format_ in ("jsonl", "csv"):
        assert extract.pairs(format_, saved(extract, format_, rows)) == WITH_HISTORY


@pytest.mark.parametrize(
    "part",
    [
        *({"type": kind, "text": SECRET} for kind in ("reasoning", "redacted_thinking", "note")),
        {"thought": "true", "text": SECRET},
        {"channel": "analysis", "text": SECRET},
        {"reasoningContent": {"reasoningText": {"text": SECRET}}},
    ],
)
def test_parts_that_are_thoughts(extract, part):
    log = around(said("assistant", [part, {"type": "text", "text": A}]))
    assert read_everywhere(extract, log) == WITH_HISTORY


def test_a_reply_that_is_all_thought_answers_nothing(extract):
    for thought in (said("assistant", f"<think>{SECRET}"), said("thought", SECRET)):
        assert extract.pairs("jsonl", saved(extract, "jsonl", [around(thought)])) == [(Q2, A2)]
    thought = {"role": "assistant", "reasoning_content": SECRET}
    assert read_everywhere(extract, around(thought, said("assistant", A))) == WITH_HISTORY


@pytest.mark.parametrize(
    "answer",
    [
        "It ends a `<think>` block.",
        "Thoughts go between <think> and </think> tags.",
        "[thinking] No idea.",
        "See [think](a.html) and <answer>.",
    ],
)
def test_talk_about_tags_stays(extract, answer):
    question = "What is </think>, and <think>?"
    assert read_everywhere(extract, [said("user", question), said("bot", answer)]) == [
        (question, answer)
    ]
    path = saved(extract, "csv", [{"prompt": question, "response": answer}])
    assert extract.pairs("csv", path) == [(question, answer)]


def test_unclosed_tags_take_linear_time():
    """Seconds if it is linear, and many minutes if not."""
    code = (
        "from fairseq_mmi_nat.corpora.chats.messages import make_message\n"
        "for piece in ('<think>', '</think>', '[think', '<think a=', '<|start|>', '<|channel|>a ',"
        " '<tool_call> <a ', '<details type=\"reasoning\" '):\n"
        "    make_message('assistant', piece * 50_000)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss": False}, {"train": "false"}], ids=str)
def test_what_is_not_for_training_is_only_history(extract, mark):
    wrong = said("assistant", "No.", **mark)
    assert read_everywhere(extract, around(wrong)) == [(f"{Q} ¦ No. ¦ {Q2}", A2)]
    pairs = read_everywhere(extract, around(wrong, said("assistant", A)))
    assert pairs == [(Q, A), (f"{Q} ¦ No. {A} ¦ {Q2}", A2)]


@pytest.mark.parametrize("format_", ["jsonl", "csv"])
def test_marked_pairs(extract, format_):
    marks = [{"public": False}, {"type": "note"}, {"status": "draft"}, {"weight": 0}]
    marks += [{"response_public": "no"}, {"response": f"Internal note: {SECRET}"}]
    rows = [{"prompt": Q2, "response": SECRET, **mark} for mark in marks]
    path = saved(extract, format_, [*rows, {"prompt": Q, "response": A, "type": "reasoning"}])
    assert extract.pairs(format_, path) == [(Q, A)]
    path = saved(extract, format_, [{"draft": "Yes", "final": A}])
    assert extract.pairs(format_, path, "--columns", "draft,final") == [("Yes", A)]


def test_marks_count_in_a_table_that_is_read_by_number_or_has_no_ids(extract):
    log = [said("user", Q), said("agent", SECRET, public="no"), said("agent", A)]
    path = saved(extract, "csv", log)
    assert extract.pairs("csv", path) == [(Q, A)]
    flags = ("--role-field", 1, "--text-field", 2)
    assert extract.pairs("csv", path, *flags) == [(Q, A)]


@pytest.mark.parametrize("format_", ["jsonl", "csv"])
@pytest.mark.parametrize("rows", [[said("user", Q), said("bot", A)], [{"q": Q, "a": A}]])
def test_a_field_that_marks_everything_is_named_with_a_way_out(extract, format_, rows):
    path = saved(extract, format_, [row | {"Private": True} for row in rows])
    assert "give --ignore-field Private" in extract.error(format_, path)
    assert extract.pairs(format_, path, "--ignore-field", "private") == [(Q, A)]


def test_decoding_says_so_if_a_field_hides_the_user(caplog):
    assert as_request([said("user", Q, is_whisper=True), said("user", Q2)]).said == (Q2,)
    assert "'is_whisper' marks it as private" in caplog.text


def test_the_summary_tells_the_expected_from_the_surprising(extract, caplog):
    caplog.set_level(logging.INFO)
    healthy = [said("system", "Be kind."), *around(said("bot", SECRET, public=0), said("bot", A))]
    healthy[-1] = said("bot", f"<think>Hm.</think>{A2}")
    extract.pairs("jsonl", saved(extract, "jsonl", [healthy]))
    assert caplog.messages[-1] == (
        "left out as expected: the user's own turns, which are only sources: 1; "
        "system messages: 1; private notes (by the field 'public'): 1; thoughts: 1"
    )
    private = [said("Ann", Q, private=1), said("Bo", A, private=1)]
    extract.pairs("jsonl", saved(extract, "jsonl", [private, around(said("Maria", A))]))
    assert caplog.messages[-1] == (
        "left out, and worth a look: messages of users or of whole conversations that 'private' "
        "marks as private (--ignore-field keeps them): 2; "
        "turns of other roles than the user and the assistant (see --reply-role): 1"
    )
