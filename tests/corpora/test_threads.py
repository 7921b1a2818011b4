"""A reply is paired with the message that it answers, wherever that stands."""

import csv
import io
import json
import logging
import random
from pathlib import Path

import pytest

Q, A, B, C = "Is the gate locked?", "Since eight.", "Try the side door.", "Who has a key?"
Q2, A2 = "Where is the bell?", "On the left."
POSTS = [(1, None, "ann", Q), (2, None, "di", Q2), (3, 1, "bo", A), (4, 1, "cy", B)]
POSTS += [(5, 2, "ed", A2), (6, 3, "ann", C)]
PAIRS = sorted([(Q, A), (Q, B), (A, C), (Q2, A2)])


def posts(names=("id", "parent_id", "author", "text"), rows=POSTS):
    return [dict(zip(names, row, strict=True)) for row in rows]


def saved(extract, records, format_="jsonl", name="a"):
    if format_ == "jsonl":
        return extract.write(f"{name}.jsonl", "".join(f"{json.dumps(x)}\n" for x in records))
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: 0 for record in records for key in record}))
    writer.writeheader()
    writer.writerows(records)
    return extract.write(f"{name}.csv", text.getvalue())


def conversations(extract):
    """The targets of each recorded conversation."""
    ids = Path(f"{extract.prefix}.conversations").read_text().split()
    targets = [target for _, target in extract.read()]
    return sorted(sorted(t for t, i in zip(targets, ids, strict=True) if i == x) for x in set(ids))


@pytest.fixture(params=["jsonl", "csv"])
def read(request, extract, caplog):
    caplog.set_level(logging.INFO)

    def read(records, *flags, refused=False):
        path = saved(extract, records, request.param)
        if refused:
            return extract.error(request.param, path, *flags)
        return sorted(extract.pairs(request.param, path, *flags))

    return read


@pytest.mark.parametrize(
    "names",
    [
        ("id", "reply-to", "speaker", "text"),
        ("tweet_id", "in_response_to_tweet_id", "author_id", "text"),
        ("Comment ID", "Parent", "User", "Body"),
    ],
)
def test_a_parent_counts_and_not_the_order(extract, read, names):
    for rows in (POSTS, POSTS[::-1]):
        assert read(posts(names, rows)) == PAIRS
        assert conversations(extract) == [[A2], [A, B, C]]


def test_random_forests_equal_a_walk_up_the_parents(read):
    draw = random.Random(1)
    parents = {n: draw.choice([None, *range(max(0, n - 6), n)]) for n in range(120)}

    def history(n):
        return [] if n is None else [*history(parents[n]), f"Text {n}"]

    rows = [(n, parent, f"u{n}", f"Text {n}") for n, parent in parents.items()]
    draw.shuffle(rows)
    expected = [(" ¦ ".join(history(up)[-3:]), text) for _, up, _, text in rows if up is not None]
    assert read(posts(rows=rows), "--context", 2) == sorted(expected)


def test_other_names_are_given_by_flags(read):
    records = posts(("nr", "above", "author", "text"))
    assert read(records, "--parent-field", "above", "--id-field", "nr") == PAIRS
    assert "try --id-field nr" in read(records, "--parent-field", "above", refused=True)
    assert "'up', only 'nr', 'above'" in read(records, "--parent-field", "up", refused=True)
    assert "no id, only 'id'" in read(posts(), "--id-field", "nr", refused=True)
    by_order = read(posts(), "--parent-field", "none", "--conversation-field", "none")
    assert (Q, Q2) in by_order and len(by_order) == 5


def test_flags_that_find_nothing_are_refused(read):
    records = [{"chat_id": 1, "id": n, "role": "ab"[n], "text": Q} for n in (0, 1)]
    assert "give --parent-field one" in read(records, "--parent-field", "up", refused=True)
    assert "--id-field only serves" in read(records, "--id-field", "id", refused=True)


def test_ids_as_pandas_writes_them_and_posts_without_authors(read):
    rows = [(id_, float(parent or "nan"), text) for id_, parent, _, text in POSTS]
    assert read(posts(("id", "parent_id", "text"), rows)) == PAIRS


def test_missing_parents_and_circles_are_counted(extract, read, caplog):
    rows = [(1, 99, "ann", Q), (2, 99, "bo", Q2), (3, 1, "cy", A), (4, 2, "di", A2)]
    rows += [(5, 6, "ed", B), (6, 5, "flo", C), (7, 7, "gus", C)]
    assert read(posts(rows=rows)) == [(Q, A), (Q2, A2)]
    assert conversations(extract) == [[A2, A]]
    for count in ("not in the input: 2", "in a circle: 2", "nor are answered: 1"):
        assert count in caplog.text


def test_nothing_is_paired_across_a_deleted_message(read, caplog):
    rows = [(1, None, "ann", Q), (2, 1, "[deleted]", "[removed]"), (3, 2, "[deleted]", C)]
    rows += [(4, 3, "[deleted]", A)]
    assert read(posts(rows=rows), "--context", 5) == [(C, A)]
    assert "deleted messages: 1" in caplog.text


def test_a_speaker_who_goes_on_makes_one_turn(read):
    rows = [(1, None, "ann", Q), (2, 1, "bo", A), (3, 2, "bo", B), (4, 3, "ann", C)]
    assert read(posts(rows=rows)) == [(Q, f"{A} {B}"), (f"{A} {B}", C)]


def test_ids_may_start_again_in_each_conversation_and_file(extract):
    first = [{"thread_id": 1} | x for x in posts(rows=[(2, 1, "bo", A), (1, None, "ann", Q)])]
    second = [{"thread_id": 2} | x for x in posts(rows=[(1, None, "di", Q2), (2, 1, "ed", A2)])]
    assert extract.pairs("jsonl", saved(extract, first + second)) == [(Q, A), (Q2, A2)]
    saved(extract, posts(rows=POSTS[:3]))
    path = saved(
        extract, posts(rows=[(1, None, "di", Q2), (3, 1, "ed", A2), (4, 2, "x", B)]), name="b"
    )
    assert extract.pairs("jsonl", path.parent) == [(Q, A), (Q2, A2)]


def test_a_chain_may_be_very_long(extract):
    rows = [(n, n - 1, f"u{n % 3}", f"Text {n}") for n in range(3000, 0, -1)]
    pairs = extract.pairs("jsonl", saved(extract, posts(rows=rows)), "--context", 1)
    assert len(pairs) == 2999 and pairs[-1] == ("Text 2998 ¦ Text 2999", "Text 3000")


def test_a_split_keeps_threads_whole(extract):
    rows = [
        (f"{n}-{k}", k and f"{n}-{k // 2}", f"u{k}", f"{n} {k}")
        for k in range(5)
        for n in range(30)
    ]
    assert extract.run("jsonl", saved(extract, posts(rows=rows)), "--split=test=8,train=rest") == 0
    test, train = (
        {target.split()[0] for _, target in extract.read((f"{part}.src", f"{part}.tgt"))}
        for part in ("test", "train")
    )
    assert len(test) == 2 and len(train) == 28 and not test & train


def test_reddits_posts_and_comments_lie_in_two_files(extract):
    post = {"id": "p", "author": "ann", "subreddit": "gates", "title": "Gate", "selftext": Q}
    saved(extract, [post, post | {"id": "q", "selftext": Q2}], name="submissions")
    comments = [("c", "t1_p2", "cy", "Key &amp; bell?"), ("p2", "t3_p", "bo", A)]
    path = saved(extract, [x | {"link_id": "t3_p"} for x in posts(rows=comments)], name="comments")
    assert extract.pairs("jsonl", path.parent) == [(f"Gate {Q}", A), (A, "Key & bell?")]
    assert len(conversations(extract)) == 1
    assert extract.pairs("jsonl", path) == [(A, "Key & bell?")]


def nested(id_, key="replies", wrap=lambda replies: replies):
    _, _, author, text = POSTS[id_ - 1]
    replies = [nested(row[0], key, wrap) for row in POSTS if row[1] == id_]
    return {"author": author, "text": text, key: wrap(replies)}


def listing(replies):
    children = [{"kind": "t1", "data": reply} for reply in replies]
    return {"kind": "Listing", "data": {"children": children}} if replies else ""


@pytest.mark.parametrize(
    "tree",
    [
        nested,
        lambda id_: nested(id_, "children"),
        lambda id_: {"tree": id_, "prompt": nested(id_)},
        lambda id_: listing([nested(id_, wrap=listing)]),
    ],
)
def test_nested_replies(extract, tree):
    for records in ([tree(1), tree(2)], [[tree(1), tree(2)]]):
        assert sorted(extract.pairs("jsonl", saved(extract, records))) == PAIRS
        assert len(conversations(extract)) == 2


def test_a_flat_list_under_a_post(extract):
    comments = posts(rows=[(1, None, "bo", A), (2, None, "cy", B), (3, 1, "di", C)])
    post = {"id": 1, "author": "ann", "text": Q, "comments": comments}
    assert extract.pairs("jsonl", saved(extract, [post])) == [(Q, A), (A, C), (Q, B)]
    replies = [{"role": role, "text": x} for role, x in [("agent", A), ("user", Q2), ("agent", A2)]]
    ticket = {"role": "user", "text": Q, "replies": replies}
    assert extract.pairs("jsonl", saved(extract, [ticket])) == [(Q, A), (Q2, A2)]


def test_in_an_assistants_tree_only_its_sound_replies_are_targets(read):
    rows = [(1, None, "prompter", Q, False, True), (2, 1, "assistant", A, False, True)]
    rows += [(3, 1, "assistant", B, True, True), (4, 1, "assistant", B, False, False)]
    rows += [(5, 2, "prompter", Q2, False, None), (6, 5, "assistant", A2, False, True)]
    records = posts(("message_id", "parent_id", "role", "text", "deleted", "review_result"), rows)
    assert read(records, "--context", 2) == [(Q, A), (f"{Q} ¦ {A} ¦ {Q2}", A2)]


@pytest.mark.parametrize(
    "quote",
    [
        lambda id_: {"reply_to_message_id": id_} if id_ else {},
        lambda id_: {"reply_to": id_},
    ],
)
def test_in_a_chat_only_some_messages_name_what_they_answer(extract, quote):
    rows = [(1, None, "ann", Q), (2, None, "bo", A), (3, None, "ann", Q2), (4, None, "bo", A2)]
    rows += [(5, 2, "ann", C)]
    log = [{"id": n, "from": name, "text": text, **quote(up)} for n, up, name, text in rows]
    pairs = extract.pairs("jsonl", saved(extract, [{"name": "Gate", "messages": log}]))
    assert pairs == [(Q, A), (A, Q2), (Q2, A2), (A, C)] and len(conversations(extract)) == 1


def test_discords_replies_notices_and_mentions(extract):
    log = [
        {"id": str(n), "type": "Reply" if up else "Default", "content": f"<@!77> {text}"}
        | {"author": {"name": name, "isBot": False}}
        | ({"reference": {"messageId": str(up), "channelId": "9"}} if up else {})
        for n, up, name, text in POSTS
    ]
    log.append(log[0] | {"id": "7", "type": "Call", "content": "Started a call."})
    assert sorted(extract.pairs("jsonl", saved(extract, [{"messages": log}]))) == PAIRS


def test_comments_on_a_page_do_not_answer_each_other(read):
    rows = [(1, None, "ann", Q), (2, None, "bo", B), (3, None, "cy", C), (4, 1, "di", A)]
    records = [{"thread_id": 1} | x for x in posts(rows=rows)]
    records += [{"thread_id": 2} | x for x in posts(rows=[(5, None, "a", B), (6, None, "b", C)])]
    assert read(records) == [(Q, A)]


def test_a_field_that_holds_no_parent_changes_nothing(read):
    for value in (None, "desk@example.com"):
        rows = [(n, value, f"u{n}", text) for n, text in enumerate([Q, A, C])]
        records = [{"chat_id": 1} | x for x in posts(("id", "reply_to", "from", "text"), rows)]
        assert read(records) == [(Q, A), (A, C)]


def test_the_parent_of_a_ticket_is_none_of_its_messages(read):
    rows = [(1, 40, "customer", Q), (2, 40, "agent", A)]
    assert read([{"ticket_id": 41} | x for x in posts(rows=rows)]) == [(Q, A)]


def test_a_thread_may_be_named_after_a_message_that_lacks_the_name(extract, read):
    rows = [*POSTS[:3], POSTS[4], (6, 1, "ann", C)]
    assert read(posts(("id", "thread_id", "user", "text"), rows)) == [(Q, A), (A, C), (Q2, A2)]
    assert conversations(extract) == [[A2], [A, C]]


def test_a_slack_folder(extract, caplog):
    def message(second, user, text, thread=None, **more):
        times = {"ts": second, "thread_ts": thread}
        stamps = {key: f"16000000{n:02}.000200" for key, n in times.items() if n}
        return {"type": "message", "user": user, "text": text, **stamps, **more}

    caplog.set_level(logging.INFO)
    monday = [message(1, "U5", "Morning."), message(2, "U1", Q, 2, replies=[{"user": "U2"}])]
    monday += [message(3, "U3", Q2), message(4, "U2", A, 2), message(5, "U4", A2)]
    monday += [message(6, "U6", "added an app", subtype="bot_add")]
    extract.write("gate/2020-09-13.json", json.dumps(monday))
    extract.write("gate/2020-09-14.json", json.dumps([message(9, "U1", C, 2)]))
    members = extract.write("users.json", json.dumps([{"id": "U1", "name": "ann"}]))
    assert extract.pairs("jsonl", members.parent) == [(Q, A), (A, C), (Q2, A2)]
    assert conversations(extract) == [[A2], [A, C]] and "('users.json'): 1" in caplog.text
    assert "only 'id', 'name'" in extract.error("jsonl", members, members.parent / "gate")


@pytest.mark.parametrize("day", ["2025-03-04 ", "3/4/2025 "])
@pytest.mark.parametrize("is_newest_first", [False, True])
def test_ties_follow_the_files_direction(extract, read, day, is_newest_first):
    rows = [
        (1, "ann", Q, "9:00"),
        (1, "bo", A, "9:01"),
        (2, "ann", Q2, "9:30"),
        (2, "bo", A2, "9:30"),
    ]
    rows += [(3, "ann", C, "9:40"), (3, "bo", B, "9:40"), (3, "ann", Q, "9:41")]
    rows = [(*row[:3], f"{day}0{row[3]}") for row in rows[:: -1 if is_newest_first else 1]]
    records = posts(("chat_id", "speaker", "text", "time"), rows)
    expected = sorted([(Q, A), (Q2, A2), (C, B), (B, Q)])
    assert read(records) == expected
    lists = [{"messages": [x for x in records if x["chat_id"] == n]} for n in (2, 1, 3)]
    assert sorted(extract.pairs("jsonl", saved(extract, lists))) == expected


def test_ambiguous_days_follow_the_files_direction(read):
    rows = [(1, "bo", A, "4/3/2025 8:00"), (1, "ann", Q, "3/3/2025 9:00")]
    rows += [(2, "bo", A2, "2/3/2025 9:05"), (2, "ann", Q2, "2/3/2025 9:00")]
    assert read(posts(("chat_id", "speaker", "text", "time"), rows)) == [(Q, A), (Q2, A2)]


def test_only_the_conversations_may_be_newest_first(read):
    rows = [(2, "user", Q2), (2, "agent", A2), (1, "user", Q), (1, "agent", A)]
    rows = [(*row, f"2025-03-0{row[0]}") for row in rows]
    assert read(posts(("chat_id", "role", "text", "date"), rows)) == [(Q, A), (Q2, A2)]


@pytest.mark.parametrize("names", [("customer", "agent"), ("ann", "bo")])
def test_a_tickets_parent_may_have_a_messages_number(read, names):
    rows = [(1, 1, None, names[0], Q), (1, 2, None, names[1], A)]
    rows += [(2, 3, 1, names[0], Q2), (2, 4, 1, names[1], A2)]
    keys = ("ticket_id", "id", "parent_id", "role", "text")
    assert read(posts(keys, rows)) == [(Q, A), (Q2, A2)]
    assert read(posts(keys[:1] + keys[2:], [x[:1] + x[2:] for x in rows])) == [(Q, A), (Q2, A2)]


def test_a_parent_may_be_the_ticket_itself(read):
    rows = [(1, 50, "customer", Q), (2, 50, "agent", A), (3, 60, "customer", Q2)]
    records = posts(rows=[*rows, (4, 60, "agent", A2)])
    assert "try --conversation-field parent_id" in read(records, refused=True)
    assert read(records, "--conversation-field", "parent_id") == [(Q, A), (Q2, A2)]


def test_a_parent_may_be_an_addressee(read):
    rows = [(7, 1, "Bo", "Ann", Q), (7, 2, "Ann", "Bo", A)]
    assert read(posts(("conversation_id", "id", "reply_to", "from", "text"), rows)) == [(Q, A)]


def test_one_reply_does_not_make_a_group_chat_a_forum(extract, read):
    rows = [(n, 2 if n == 6 else None, "abc"[n % 3], f"M{n}") for n in range(1, 8)]
    log = posts(("id", "reply_to", "from", "text"), rows)
    expected = sorted((f"M{up or n - 1}", text) for n, up, _, text in rows[1:])
    for key in ("chat_id", "conversation_id"):
        assert read([{key: 1} | message for message in log]) == expected
    assert read(log, "--conversation-field", "none") == expected
    assert sorted(extract.pairs("jsonl", saved(extract, [{"messages": log}]))) == expected


def test_history_lasts_where_only_the_assistant_names_a_parent(read):
    rows = [(1, None, "user", Q), (2, 1, "bot", A), (3, None, "user", Q2), (4, 3, "bot", A2)]
    for key in ("chat_id", "conversation_id"):
        pairs = read([{key: 1} | x for x in posts(rows=rows)], "--context", 1)
        assert pairs == [(Q, A), (f"{A} ¦ {Q2}", A2)]


def test_merged_cells_of_threads_name_no_messages(extract):
    rows = [(1, 1, "user", Q), (2, None, "bot", A), (3, 2, "user", Q2), (4, None, "bot", A2)]
    path = saved(extract, posts(("id", "thread_id", "role", "text"), rows), "csv")
    assert extract.pairs("csv", path) == [(Q, A), (Q2, A2)]


def test_an_empty_list_of_comments_makes_no_tree(extract):
    log = [{"chat_id": 1, "role": x, "text": y, "comments": []} for x, y in (("a", Q), ("b", A))]
    assert extract.pairs("jsonl", saved(extract, log)) == [(Q, A)]


def test_reddits_page_has_a_list_for_the_post_and_one_for_the_comments(extract):
    post = {"id": "p", "author": "ann", "title": Q, "selftext": ""}
    comment = {"id": "c", "author": "bo", "body": A, "parent_id": "t3_p", "link_id": "t3_p"}
    path = saved(extract, [[listing([post]), listing([comment])]])
    assert extract.pairs("jsonl", path) == [(Q, A)]
