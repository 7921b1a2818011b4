"""A service's markup is removed from its own export, and from no other text."""

import json
import time

import pytest

from fairseq_mmi_nat.corpora.chats import markup

Q = "Is the gate locked?"
SERVICES = {
    "slack": {"ts": "1600000000.000200"},
    "discord": {"author": {"name": "x", "isBot": False}},
    "reddit": {"subreddit": "gates"},
    "twitter": {"retweet_count": 0},
    "chatgpt": {"author": {"name": "x"}, "recipient": "all"},
    "ticket": {"Ticket ID": 7},
}


def reply(extract, text, fields):
    key = "content" if "author" in fields else "text"
    log = [{"speaker": name, key: said, **fields} for name, said in (("ann", Q), ("bo", text))]
    [(_, target)] = extract.pairs("jsonl", extract.write("a.jsonl", json.dumps({"messages": log})))
    return target


@pytest.mark.parametrize(
    ("service", "written", "shown"),
    [
        ("slack", ":+1::skin-tone-2: *Yes*, _since_ eight:tada:", "Yes, since eight"),
        ("slack", "&gt; Shut.\nTry `:key: *a*`", "Shut. Try :key: *a*"),
        ("discord", "**Yes** <:gate:123> :gate: ||at eight||", "Yes at eight"),
        ("reddit", "&gt; Is the gate\n\nYes, &gt;!since eight!&lt;.", "Yes, since eight."),
        ("reddit", r"**See** [it](http://a.b/c_(d)), 2\*3 my\_key", "See it, 2*3 my_key"),
        ("twitter", "@ann @115712 Yes &amp; ask @cy", "Yes & ask @cy"),
        ("chatgpt", "Yes.\ue200cite\ue202turn0search1\ue201 Go【4:0†source】.", "Yes. Go."),
        ("chatgpt", 'Ask \ue200entity\ue202["people","Ann Oak",0]\ue201.', "Ask Ann Oak."),
        ("ticket", "<p>Since <b>eight</b>.</p><p>Bo&nbsp;&amp; Cy</p>", "Since eight. Bo & Cy"),
        ("ticket", "Yes.<br>Bo<blockquote>Is <blockquote>it</blockquote>?</blockquote>", "Yes. Bo"),
        ("ticket", "<html><head><style>p {}</style></head><!-- x -->Yes.</html>", "Yes."),
    ],
)
def test_markup_is_removed_in_its_own_export_alone(extract, service, written, shown):
    assert reply(extract, written, SERVICES[service]) == shown
    assert reply(extract, written, {}) == " ".join(written.split())


@pytest.mark.parametrize("service", SERVICES)
def test_what_only_looks_like_markup_stays(extract, service):
    typed = "At 10:30:45 use std::map::at, my_key_name, 2 * 3 * 4, a@b.c or the <br> and <b> tags"
    assert reply(extract, typed, SERVICES[service]) == typed


@pytest.mark.parametrize("piece", ["*a ", ":a", "[a](", "<p ", "<!--", ">!", "`", "@a ", "<@U1>"])
def test_time_grows_with_the_text(piece):
    start = time.process_time()
    for undo in (markup.from_slack, markup.from_reddit, markup.from_tweet, markup.from_html):
        undo(piece * 10_000)
    assert time.process_time() - start < 2
