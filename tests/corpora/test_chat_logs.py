"""Chats in JSON, as services and data sets write them."""

import json

import pytest

TALK = ["Is the gate locked?", "Since eight.", "Who has a key?", "The porter."]
REPLIES = [(TALK[0], TALK[1]), (TALK[2], TALK[3])]
EVERY_PAIR = list(zip(TALK, TALK[1:], strict=False))


def messages(roles=("user", "assistant"), role="role", text="content", wrap=str):
    return [{role: roles[n % 2], text: wrap(turn)} for n, turn in enumerate(TALK)]


@pytest.fixture
def read(extract):
    def read(*records, flags=()):
        text = "".join(json.dumps(record) + "\n" for record in records)
        return extract.pairs("jsonl", extract.write("a.jsonl", text), *flags)

    return read


def chatgpt_export():
    said = [("system", ""), *((m["role"], m["content"]) for m in messages())]
    nodes = {"root": {"message": None, "parent": None}}
    for role, text in said:
        message = {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}}
        nodes[f"n{len(nodes)}"] = {"message": message, "parent": list(nodes)[-1]}
    abandoned = {"author": {"role": "assistant"}, "content": {"parts": ["Another try."]}}
    nodes["other"] = {"message": abandoned, "parent": "n2"}
    return {"title": "Gate", "mapping": nodes, "current_node": "n5"}


SHAPES = {
    "OpenAI": {"messages": messages()},
    "ShareGPT": {"id": "x", "conversations": messages(("human", "gpt"), "from", "value")},
    "capitals": {"Messages": messages(("USER", "Assistant"), "Role", "Content")},
    "Gemini": {"contents": messages(("user", "model"), text="parts", wrap=lambda x: [{"text": x}])},
    "Claude": {"name": "Gate", "chat_messages": messages(("human", "assistant"), "sender", "text")},
    "ChatGPT": chatgpt_export(),
    "LangChain": messages(("human", "ai"), "type", "data", lambda x: {"content": x}),
    "a help desk": {"turns": messages(("customer", "Maria"), "speaker", "utterance")},
    "tuples": [[m["role"], m["content"]] for m in messages()],
    "exchanges": {"conversation": [{"human": x, "assistant": y} for x, y in REPLIES]},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "save",
    [
        lambda chat: f"{json.dumps(chat)}\n\n{json.dumps(chat)}",
        lambda chat: json.dumps([chat, chat]),
        lambda chat: "\ufeff" + json.dumps([chat, chat], indent=2).replace("\n", "\r\n"),
        lambda chat: json.dumps({"version": 2, "data": [chat, chat]}, indent=1),
        lambda chat: f"{json.dumps(chat, indent=1)}\n" * 2,
    ],
    ids=["lines", "array", "Windows", "wrapped", "jq"],
)
def test_known_shapes_need_no_flags(extract, shape, save):
    path = extract.write("chats.json", save(SHAPES[shape]))
    assert extract.pairs("jsonl", path.parent) == REPLIES * 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: [{"type": "input_text", "text": x}],
        lambda x: [{"type": "text", "content": x}, {"type": "image", "content": "a.png"}],
        lambda x: [{"type": "Text", "value": x}, {"type": "image", "text": None}],
        lambda x: [{"type": "text", "text": {"value": x, "annotations": []}}],
        lambda x: [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": x}],
        lambda x: [{"text": "Hm.", "thought": True}, {"text": x}, {"inlineData": {"data": "AA"}}],
        lambda x: [x[:2], {"type": "bold", "text": x[2:4]}, x[4:]],
        lambda x: x.split(),
        lambda x: f"<think>\nHm.\n</think>\n<image>\n{x}",
        lambda x: f"\ufeff{x}\0",
    ],
)
def test_only_the_text_of_content_is_read(read, wrap):
    assert read(messages(wrap=wrap)) == REPLIES


def test_without_an_assistant_everybody_replies(read):
    assert read(TALK) == read({"dialog": TALK}) == read(messages(("Ann", "Bo"))) == EVERY_PAIR
    assert read(TALK, flags=["--reply-role", "assistant"]) == REPLIES
    assert read(messages(("Ann", "Bo")), flags=["--reply-role", "BO"]) == REPLIES


def test_system_answers_only_where_it_is_named(extract, read):
    log = messages(("USER", "SYSTEM"))
    assert read(log, flags=["--reply-role", "system"]) == REPLIES
    refusal = extract.error("jsonl", extract.write("b.json", json.dumps(log)))
    assert "the roles are 'user', 'system'" in refusal and "--reply-role" in refusal


def test_one_of_two_answering_roles_can_be_chosen(read):
    log = [*messages(("customer", "bot"))[:2], *messages(("customer", "agent"))[2:]]
    assert read(log) == REPLIES
    assert read(log, flags=["--reply-role", "agent"]) == REPLIES[1:]


def test_pieces_of_chinese_are_joined_without_a_space(read):
    log = [["user", "门锁了吗？"], ["assistant", "锁了，"], ["assistant", "八点锁的"]]
    assert read(log) == [("门锁了吗？", "锁了，八点锁的")]


CALL = {"name": "clock", "arguments": "{}"}
TOOL_USES = {
    "OpenAI": [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "20:00"},
    ],
    "no content": [{"role": "assistant", "function_call": CALL}],
    "Responses": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", **CALL},
        {"type": "function_call_output", "output": "20:00"},
    ],
    "Anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", **CALL}]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "20:00"}]}]},
    ],
    "Gemini": [
        {"role": "model", "parts": [{"functionCall": CALL}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"text": "20:00"}}}]},
    ],
    "ShareGPT": [
        {"from": "function_call", "value": json.dumps(CALL)},
        {"from": "observation", "value": "20:00"},
    ],
    "in the text": [
        {"role": "assistant", "content": f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"},
        {"role": "user", "content": "<tool_response>20:00</tool_response>"},
    ],
    "a result alone": [{"role": "function", "content": "20:00"}],
}


@pytest.mark.parametrize("tools", TOOL_USES.values(), ids=TOOL_USES)
def test_tools_neither_speak_nor_join_two_questions(read, tools):
    first, answer, second, last = messages()
    assert read([first, *tools, answer, second, last], flags=["--reply-role", "any"]) == EVERY_PAIR
    assert read([first, *tools, second, last], flags=["--context", 3]) == REPLIES[1:]


@pytest.mark.parametrize(
    "picture",
    [
        {"content": [{"type": "image_url", "image_url": {"url": "gate.png"}}]},
        {"content": "<image>"},
        {"content": "![](gate.png)"},
        {"content": "[Photo]"},
        {"content": ""},
        {"photo": "gate.png"},
    ],
)
def test_nothing_is_paired_across_a_picture(read, picture):
    first, answer, second, last = messages()
    about = {"role": "assistant", "content": "A fine gate."}
    log = [first, answer, {"role": "user", **picture}, about, second, last]
    assert read(log) == REPLIES
    assert read(log, flags=["--context", 5])[1] == (f"A fine gate. ¦ {TALK[2]}", TALK[3])
    assert read([first, {"role": "assistant", **picture}, second, last]) == REPLIES[1:]


def mixed(id_field="conversation_id", time=lambda n: {}):
    rows = [("7", 0), (8, 2), (8, 3), (7, 1)]
    return [{id_field: id_, **messages()[turn], **time(n)} for n, (id_, turn) in enumerate(rows)]


@pytest.mark.parametrize("id_field", ["conversation_id", "Session ID", "threadId", "chat"])
def test_mixed_conversations_are_taken_apart(read, id_field):
    log = mixed(id_field)
    assert read(*log) == read(log) == read({"messages": log}) == REPLIES


@pytest.mark.parametrize(
    "time", [lambda n: {"ts": 1.7e9 + n}, lambda n: {"created_at": f"2024-05-01T10:0{n}:00Z"}]
)
def test_a_log_with_times_may_be_in_any_order(read, time):
    log = mixed(time=time)
    for order in (log[::-1], sorted(log, key=lambda message: message["role"])):
        assert sorted(read(*order)) == REPLIES
    newest_first = [message | time(n) for n, message in enumerate(messages())][::-1]
    assert read(newest_first) == REPLIES
    assert read([message | {"time": 9 - n} for n, message in enumerate(messages())]) == REPLIES


def test_an_unknown_id_is_asked_about(extract, read, caplog):
    log = mixed("nr")
    assert read(*log, flags=["--conversation-field", "nr"]) == REPLIES
    path = extract.write("b.jsonl", "\n".join(map(json.dumps, log)))
    assert "only 'nr', 'role', 'content'" in extract.error("jsonl", path)
    assert len(read(*log, flags=["--conversation-field", "none"])) == 1
    assert read(*messages()) == REPLIES and "one conversation" not in caplog.text
    read(log)
    assert "--conversation-field nr" in caplog.text


@pytest.mark.parametrize(
    ("record", "flags"),
    [
        (lambda x, y: {"prompt": x, "completion": y}, []),
        (lambda x, y: {"instruction": x[:3], "input": x[3:].strip(), "output": y}, []),
        (lambda x, y: {"id": 1, "later": y, "first": x}, ["--columns", "First,later"]),
        (lambda x, y: {"translation": {"tgt": y, "src": x}}, []),
        (lambda x, y: {"qa": {"one": x, "two": y}}, ["--columns", "qa.one,qa.two"]),
    ],
)
def test_flat_records(read, record, flags):
    pairs = [("Did you ring?", "Twice."), ("Who came?", "Nobody.")]
    records = [record(*pair) for pair in pairs]
    assert read(*records, flags=flags) == read(records, flags=flags) == pairs


@pytest.mark.parametrize(
    ("record", "flags", "cause"),
    [
        ({"first": "Hi!", "later": "Hey."}, [], "try --columns first,later"),
        ({"log": messages()}, [], "try --messages-field log"),
        ({"messages": messages(text="words")}, [], "only 'role', 'words': try --text-field words"),
        ({"messages": messages(role="side")}, [], "--role-field"),
        ({"prompt": "Hi", "response": "Hey"}, ["--columns", "a,b"], "only 'prompt', 'response'"),
        ({"prompt": "Hi", "response": "Hey"}, ["--context", 1], "--context does not apply"),
        ({"prompt": TALK, "response": "Hey"}, [], "no plain text in 'prompt'"),
        (TALK, ["--columns", "a,b"], "leave out --columns"),
        ([1, 2], [], "in place of an object"),
    ],
)
def test_records_that_cannot_be_read_name_the_flag(extract, record, flags, cause):
    assert cause in extract.error("jsonl", extract.write("a.json", json.dumps(record)), *flags)


def test_a_folder_of_single_chats_can_be_split(extract):
    for number in range(6):
        path = extract.write(f"{number}.json", json.dumps([f"{turn} {number}" for turn in TALK]))
    assert extract.run("jsonl", path.parent, "--split", "valid=3,train=rest") == 0
    assert len(extract.read(("train.src", "train.tgt"))) == 15


def test_json_beside_json_lines_is_read_only_by_name(extract):
    about = extract.write("info.json", '{"rows": 1}')
    chat = extract.write("chat.json", json.dumps(TALK))
    extract.write("a.jsonl", json.dumps(messages()))
    assert extract.pairs("jsonl", about.parent) == REPLIES
    assert extract.pairs("jsonl", about.parent, chat) == REPLIES + EVERY_PAIR


@pytest.mark.parametrize(
    "text",
    [
        "1 your persona: i am a porter.\n2 partner's persona: i am late.\n"
        "3 {0}\t{1}\t\tNo.|{1}\n4 {2}\t{3}|Ask him.\t\t\n1 __SILENCE__\tAnyone?\n",
        "text:your persona: i am a porter.\\n{0}\tlabels:{1}\tlabel_candidates:No.|{1}\n"
        "id:x\ttext:{2}\teval_labels:{3}|Ask him.\tepisode_done:True\n"
        "text:__SILENCE__\tlabels:Anyone?\tepisode_done:True\n",
    ],
    ids=["numbered", "fields"],
)
def test_parlai(extract, text):
    path = extract.write("a.txt", (text.format(*TALK) * 2).replace("\n", "\r\n\r\n"))
    assert extract.pairs("parlai", path) == EVERY_PAIR * 2


def test_parlai_keeps_a_last_turn_without_reply_and_unescapes(extract):
    path = extract.write("a.txt", "1 2 or 3?\tA__PIPE__B\n2 Fine.\n")
    assert extract.pairs("parlai", path) == [("2 or 3?", "A|B"), ("A|B", "Fine.")]


@pytest.mark.parametrize(
    "more",
    [
        {"customer": "Ann", "agent": "Sam"},
        {"source": "web", "answer": "unrated"},
        {"bot": False, "channel": "email"},
    ],
)
def test_fields_about_a_message_are_no_pair(read, more):
    log = messages(role="sender", text="text")
    assert read(*({"ticket_id": 1, **message, **more} for message in log)) == REPLIES


def test_fields_about_a_pair_are_not_its_text(read, caplog):
    records = [{"source": "web", "context": "A gate.", "query": x, "reply": y} for x, y in REPLIES]
    assert read(*records) == REPLIES
    assert caplog.text.count("source: 'query'; target: 'reply'") == 1


def test_further_shapes(read):
    assert read([f"{m['role']}: {m['content']}" for m in messages(("Human", "AI"))]) == REPLIES
    assert read([m | {"content": ""} for m in messages(text="parts")]) == REPLIES
    assert read({"content": 1, "turns": messages(("one", "two"), "agent", "message")}) == EVERY_PAIR
    assert read({"chats": {"list": [{"messages": messages()}]}}) == REPLIES
    assert read({"messages": messages()[:3], "response": TALK[3]}) == REPLIES


def test_notices_of_a_service_are_no_turns(read):
    first, *rest = messages(("Ann", "Bo"), "user", "text")
    for event in ({"subtype": "channel_join"}, {"type": "ChannelPinnedMessage"}):
        assert read([first, {"user": "Cy", "text": "Cy did it.", **event}, *rest]) == EVERY_PAIR


def test_text_about_tags_stays(read):
    pair = ("What is <tool_call> for? Tell me.", "Not for the <video> tag.")
    assert read(list(pair)) == [pair]


def test_an_agent_who_takes_over_does_not_answer_the_bot(read):
    log = [["customer", TALK[0]], ["bot", TALK[1]], ["agent", "Sam here."]]
    assert read(log) == REPLIES[:1]


@pytest.mark.parametrize(
    "sent",
    [
        lambda n: {"turn": n},
        lambda n: {"Date": f"3/4/2025 {['11:58 AM', '11:59 AM', '12:00 PM', '1:00 PM'][n]}"},
    ],
)
def test_numbers_and_times_of_one_day_give_the_order(read, sent):
    log = [{"chat_id": 1, **message, **sent(n)} for n, message in enumerate(messages())]
    shuffled = [log[n] for n in (1, 0, 3, 2)]
    assert read(*shuffled) == read(shuffled) == REPLIES
