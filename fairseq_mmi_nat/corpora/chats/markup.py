"""The text that a reader saw, from the markup in which a service keeps it."""

import html
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from xml.sax.saxutils import unescape

_CODE = re.compile(r"```(.+?)```|(?<!\\)`([^`\n]+)`", re.DOTALL)


def _rewriter(rules: Mapping[str, str]) -> Callable[[str], str]:
    """Make a function that replaces each pattern in turn."""
    compiled = [(re.compile(pattern, re.MULTILINE), shown) for pattern, shown in rules.items()]
    return lambda text: reduce(lambda text, rule: rule[0].sub(rule[1], text), compiled, text)


def _outside_code(rewrite: Callable[[str], str], text: str) -> str:
    """What stands between backticks is shown as it was typed."""
    parts = _CODE.split(text)
    parts[::3] = map(rewrite, parts[::3])
    return "".join(filter(None, parts))


_EMPHASIS = r"(?<![\w\\*~])(\*{1,3}|_|~~?|\|\|)(?=[^\s*_~])([^\n*~|]{1,500}?)(?<![\s\\])\1(?![\w*])"
_MENTION = r"<@[!&]?\w+(?:\|[^<>]*)?>|<!subteam\^[^<>]*>"
_references = _rewriter(
    {
        rf"\A(?:\s*(?:{_MENTION})[:,]?)+": "",
        _MENTION: "@someone",
        r"<#\w+\|([^<>]+)>": r"#\1",
        r"<#\w+\|?>": "#channel",
        r"<!(here|channel|everyone)(?:\|[^<>]*)?>": r"@\1",
        r"<(?:https?:|mailto:|tel:|!date\^)[^<>|]*\|([^<>]*)>": r"\1",
        r"<(?:mailto:|(?=https?:))([^<>\s]*)>": r"\1",
        r"<a?:\w+:\d+>|<t:\d+(?::\w)?>": "",
    }
)
_chat_styles = _rewriter(
    {
        r"(?<!:)(?::(?:[a-zA-Z][\w+-]*|[+-]1|100):){1,50}(?![\w:/])": "",  # emoji
        r"^(?:>|&gt;){1,3} ": "",
        _EMPHASIS: r"\2",
    }
)
_markdown = _rewriter(
    {
        r"&(?:#x200B|nbsp);": " ",
        r">!(.{1,2000}?)!<": r"\1",
        r"^ {0,3}>.*": "",  # A quotation repeats the parent.
        r"(?<![!\\])\[([^\[\]]+)\]\((?:[^()\s]|\([^()\s]*\))+\)": r"\1",
        r"^#{1,6} |^[-*_]{3,}$": "",
        r"\^\(([^()]*)\)": r"\1",
        _EMPHASIS: r"\2",
        r"\\([!-/:-@\[-`{-~])": r"\1",
    }
)
from_tweet = _rewriter({r"\A(?:@\w+[,:]?(?:\s+|\Z))+": "", "&lt;": "<", "&gt;": ">", "&amp;": "&"})
# ChatGPT marks names and citations with characters for private use.
from_chatgpt = _rewriter(
    {
        '\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201': r"\1",
        " ?(?:\ue200[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue203\ue204\ue206]": "",
    }
)


def from_discord(text: str) -> str:
    return _outside_code(_chat_styles, _references(text) if "<" in text else text)


def from_slack(text: str) -> str:
    return unescape(from_discord(text))


def from_reddit(text: str) -> str:
    return _outside_code(_markdown, unescape(text))


def from_messenger(text: str) -> str:
    """Messenger and Instagram write each byte of UTF-8 as a character."""
    with suppress(UnicodeError):  # Somebody has repaired the file already.
        text = text.encode("latin-1").decode()
    is_attachment = re.fullmatch(r".{1,60} sent (?:an attachment|a (?:photo|link|video))\.", text)
    return "" if is_attachment else text


_IS_HTML = re.compile(
    r"\A\s*<(?:p|div|span|html|body|table|[ou]l|h\d|!doctype)\b[^<>]*>.*>\s*\Z|[^\s`\"'(]<br ?/?>",
    re.IGNORECASE | re.DOTALL,
)
_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)([!a-zA-Z][\w:]*)(?:[\s/][^<>]*)?>", re.DOTALL)
_UNSAID_TAGS = ("blockquote", "head", "style", "script")
_INLINE_TAGS = ("a", "b", "i", "u", "s", "em", "strong", "span", "font", "code", "sub", "sup")


def from_html(text: str) -> str:
    """Leave out tags and quoted mail. A text that only mentions a tag stays as it is."""
    if not _IS_HTML.search(text):
        return text
    first, *rest = _TAG.split(text)
    shown, depth = [first], 0
    for closes, tag, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        name = (tag or "span").lower()
        if name in _UNSAID_TAGS:
            depth = max(0, depth + (-1 if closes else 1))
        if not depth:
            shown.append(after if name in _INLINE_TAGS else f"\n{after}")
    return html.unescape("".join(shown))
