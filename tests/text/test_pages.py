import random
import re

import lxml.html
import pytest

from fairseq_mmi_nat.text.pages import translated_page

MARKER = re.compile(r"(</?\w+/?>|\{\w+\})")
PAGE = """\ufeff<!DOCTYPE html>\r
<HTML lang=en><head><meta charset='UTF-8'><title>Cats &amp; dogs</title>\r
<style>p > a { color: red }</style></head>
<body><!-- note --><P class=a>A   hard
wrapped &#x3c; <A HREF=?a=1&copy=2 title='A link'>line</a>&nbsp;&copy; AT&T
<ul><li>One<li>Two <img alt=Owl src=o.png></ul>
"""


def shouted(text):
    return "".join(x if MARKER.fullmatch(x) else x.upper() for x in MARKER.split(text))


def mirrored(text):
    """Reverse the words and the sibling pairs, as a model may."""
    levels = [[]]
    for part in filter(None, re.split(r"(</?\w+/?>|\{\w+\}| )", text)):
        if re.fullmatch(r"<\w+>", part):
            levels.append([part])
        elif re.fullmatch(r"</\w+>", part):
            start, *inside = levels.pop()
            levels[-1].append(start + "".join(reversed(inside)) + part)
        else:
            levels[-1].append(part)
    (level,) = levels
    return "".join(reversed(level))


def through(page, model=shouted, language=None):
    return translated_page(page, lambda texts: list(map(model, texts)), language)


def asked(page):
    calls = []
    translated_page(page, lambda texts: calls.append(texts) or texts)
    (texts,) = calls
    return texts


@pytest.mark.parametrize("model", [str, lambda _: ""])
def test_a_page_whose_texts_get_no_other_words_stays_the_same(model):
    assert through(PAGE, model) == PAGE


@pytest.mark.parametrize(
    ("page", "texts"),
    [
        ("<p>\n a <b>big\r\n\tred</b> car </p>", ["a <x0>big red</x0> car"]),
        ("<p><a><b>all of it</b></a> <img></p>", ["all of it"]),
        ("<b><img>a</b> b", ["<x0><x2/>a</x0> b"]),
        ("run <code>a <b>b</b></code> or <i translate=NO>c</i>", ["run {x0} or {x1}"]),
        ("a<!-- b --> <svg><text>c</text></svg> d", ["a<x0/> <x1/> d"]),
        ("a<br>b<button>c</button>d<td>e<td>f<li>g<option>h<option>a", list("abcdefgh")),
        ("<a>Home</a> | <a>About <b>us</b></a>", ["Home", "About <x0>us</x0>"]),
        ("<a>this</a> or <a>that</a>", ["<x0>this</x0> or <x1>that</x1>"]),
        ("caf&eacute; &#38; hy&shy;phen<p>42 <code>a</code>", ["café & hyphen"]),
        ("<title>the <b> tag</title>", ["the {x0} tag"]),
    ],
)
def test_what_the_model_is_asked(page, texts):
    assert asked(page) == texts


@pytest.mark.parametrize(
    "page",
    [
        "<script>if (a<b) c('<p>d')</script>@<style>a{}</style><!-- a --><?php a ?>",
        "<script><!--\nwrite('<script src=a></script>'); b()\n//--></script>@",
        "<pre>a\n <b title=b>c</b></pre>@<textarea>a<p>b</textarea>@",
        "<svg><title>a</title><path/><text>b</text></svg>@ <math><mi>a</mi></math>",
        "<div class='b notranslate' title=a><div>a</div>b<img alt=c></div>@",
        "<div class=notranslated>@</div><img translate=no alt=a>@",
        "<p translate=no>a<p>@<p translate=no>a<div>@</div>",
        "<ul><li translate=no>a<ul><li>b<li>c</ul>d<li>@<li translate=no>e</ul>@",
        "<table><tr><td translate=no>a<table><tr><td>b</table>c<td>@",
        "<table><thead translate=no><tr><th>a<tbody><tr translate=no><td>b<tr><td>@",
        "<dl><dt translate=no>a<dd>@</dl><select><option translate=no>a<option value=a>@</select>",
        "<b><p translate=no>a</b>b</p>@<h1 translate=no>a</h2>@",
        "<p>@ <code>never ended<p>@",
        "<![if !IE]>@<![endif]><![odd]><p>@</>",
        '<img alt="@" title="@" src=a.png><a aria-label="@" href="?a&copy=1" data-title=a></a>',
        '<input type=SUBMIT value="@"><input value=a placeholder="@"><button value=a>@</button>',
        '<meta name=Description content="@"><meta name=author content=a><link title=a>',
        '<textarea placeholder="@">a</textarea><optgroup label="@"><title>@</title>',
        '@ <img alt="@"> @ <b title="@">@</b>',
    ],
)
def test_only_the_text_for_readers_changes(page):
    assert through(page.replace("@", "word")) == page.replace("@", "WORD")


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<A href=1>a</A> b <a href=2>c</a>", "<a href=2>c</a> b <A href=1>a</A>"),
        ("a <kbd>b c</kbd>", "<kbd>b c</kbd> a"),
        ("a <b>b <i>c</b> d</i> e", "e <b>d <i>c</b> b</i> a"),
        ("<b>a<br>b</b> c <i>d<br>e</i>", "<b>a<br>d</b> c <i>b<br>e</i>"),
        ("a &lt;x0&gt; {x0} <b>b</b> &lt;/x0&gt;", "&lt;/x0&gt; <b>b</b> {x0} &lt;x0&gt; a"),
        ("a&nbsp;b &lt;script&gt; &amp;lt;", "&amp;lt; &lt;script&gt; a&nbsp;b"),
    ],
)
def test_markup_follows_its_words(page, expected):
    assert through(page, mirrored) == expected


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<option>red<option value>red", '<option value="red">RED<option value>RED'),
        (
            '<option> a\n "b" &amp;&nbsp;',
            '<option value="a &quot;b&quot; &amp;\xa0"> A "B" &amp;&nbsp;',
        ),
        (
            "<option>a <b>b</b><!--c--></option>d",
            '<option value="a b">A <b>B</b><!--c--></option>D',
        ),
        ("<option>a <code>b</code></select>", '<option value="a b">A <code>b</code></select>'),
        ("<option>a<script>b</script>", '<option value="a">A<script>b</script>'),
        ("<datalist><option>a</datalist>b", '<datalist><option value="a">A</datalist>B'),
        ("<option>42</option>a", "<option>42</option>A"),
        ("<option>size {{ n }}</option>a", "<option>size {{ n }}</option>A"),
        ("<option>size <?= $n ?></option>a", "<option>size <?= $n ?></option>A"),
        ("<input type=submit name=do value=save>a", "<input type=submit name=do value=save>A"),
        ("<input type=reset name=do value=undo>", '<input type=reset name=do value="UNDO">'),
        ("<meta charset=cp1252><form>a", '<meta charset=utf-8><form accept-charset="cp1252">A'),
        (
            "<meta charset=gbk><form accept-charset=big5>a",
            "<meta charset=utf-8><form accept-charset=big5>A",
        ),
        ("<meta charset=UTF-8><form>a", "<meta charset=UTF-8><form>A"),
    ],
)
def test_a_form_submits_what_it_did(page, expected):
    assert through(page) == expected


def test_an_unpaired_tag_is_not_put_inside_a_pair():
    page = "a <b>b <i>c</i><br>42</b>"
    assert asked(page) == ["a <x2/>b <x0>c</x0>"]
    assert through(page, lambda _: "<x0>d <x2/>e</x0> f") == "<i>d e</i><b> f<br>42</b>"


def test_nothing_that_a_model_writes_becomes_markup():
    reply = """"'></title><script>a()</script> &amp; <!--"""
    page = "<title>a</title><p title=a>a<img ALT='a'></p>"
    tree = lxml.html.document_fromstring(through(page, lambda _: reply))
    assert [element.tag for element in tree.iter()] == ["html", "head", "title", "body", "p", "img"]
    assert tree.xpath("//text() | //@*") == [reply] * 4


@pytest.mark.parametrize("reply", ["b", "<x0>b</x0><x0>", "<x0>b</x0> {x7}"])
def test_a_reply_with_the_wrong_markers_is_dropped(reply, caplog):
    assert through("a <b>b</b>", lambda _: reply) == "a <b>b</b>"
    assert "lost or repeated" in caplog.text


@pytest.mark.parametrize("rest", ["<!-- b <p>c", '<a href="b>c', "<b"])
def test_markup_that_never_ends_is_kept_with_a_warning(rest, caplog):
    assert through(f"a\n{rest}") == f"A\n{rest}"
    assert "line 2" in caplog.text


@pytest.mark.parametrize("page", ["", " \n", "<html lang=en translate=no><p>a"])
def test_a_page_without_text_gets_a_warning(page, caplog):
    assert through(page, language="de") == page
    assert "no text" in caplog.text


@pytest.mark.parametrize(
    ("start", "language", "expected"),
    [
        ("<HTML LANG=en id=a>", "de", '<HTML LANG="de" id=a>'),
        ("<html>", "pt_BR", '<html lang="pt-BR">'),
        ("<html xml:lang='en' lang='en'>", "de", '<html xml:lang="de" lang="de">'),
        *(("<html lang=en>", name, "<html lang=en>") for name in ("tgt", "target", None)),
    ],
)
def test_the_language_is_the_models(start, language, expected):
    assert through(f"{start}a", language=language) == f"{expected}A"


@pytest.mark.parametrize(
    "head",
    [
        "<head><META CHARSET={}>",
        "<head translate=no><meta charset='{}'></head>",
        '<head><meta content="text/html; charset={}" http-equiv=Content-Type>',
        '<?xml version="1.0" encoding="{}"?>',
    ],
)
def test_the_declared_encoding_is_utf8(head):
    assert through(head.format("ISO-8859-1") + "é") == head.format("utf-8") + "É"


def test_a_page_that_declares_no_encoding_gets_one_if_it_needs_it():
    page = "<html><head></head>a"
    assert through(page) == "<html><head></head>A"
    assert through(page, lambda _: "é") == '<html><head><meta charset="utf-8"/></head>é'


@pytest.mark.parametrize("tag", ["div", "b"])
def test_nesting_may_be_very_deep(tag):
    page = f"<{tag}>" * 5000 + "@" + f"</{tag}>" * 5000
    assert through(page.replace("@", "word")) == page.replace("@", "WORD")


def random_content(rng, names, depth=0):
    parts = []
    for _ in range(rng.randint(1, 4)):
        if depth == 3 or rng.random() < 0.4:
            parts.append(rng.choice(["cat", "a &lt;b&gt;", "x &amp; y", "<img>", "é\nf"]))
            continue
        name = rng.choice(names)
        inside = random_content(rng, names if name == "div" else ["b", "span", "code"], depth + 1)
        keep = rng.choice(["", "", "", " translate=no"])
        parts.append(f"<{name} id={rng.getrandbits(40)}{keep}>{inside}</{name}>")
    return " ".join(parts)


def words_by_element(page):
    found = {}
    for element in lxml.html.fromstring(f"<div id=root>{page}</div>").xpath("//*[@id]"):
        is_kept = element.xpath("ancestor-or-self::*[@translate or self::code]")
        words = " ".join(element.itertext()).split()
        found[element.get("id")] = words if is_kept else sorted(words)
    return found


def test_each_element_of_a_random_page_keeps_its_words_when_they_are_reordered():
    rng = random.Random(1)
    for _ in range(200):
        page = random_content(rng, ["div", "b", "span", "code"])
        assert words_by_element(through(page, mirrored)) == words_by_element(page), page


def test_tag_soup_loses_no_character_and_gains_no_element():
    rng = random.Random(2)
    names = ["p", "b", "I", "a", "li", "td", "code", "script", "svg", "title"]
    bits = [form.format(name) for name in names for form in ("<{}>", "</{}>")]
    bits += ["<br/>", "<!--", "-->", "<![", "</>", "</", "<", ">", "&", '"', "=", " ", "\r\n"]
    bits += ["a"] * 8
    for _ in range(1000):
        page = "".join(rng.choices(bits, k=rng.randint(1, 20)))
        assert through(page, str) == page
        written = through(page, lambda text: f"--></script><u>{mirrored(text)}")
        assert "<u>" not in written
