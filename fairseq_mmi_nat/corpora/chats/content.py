"""What a chat message says, without its tool calls, their results, thoughts and pictures."""

import re
from typing import Any

from fairseq_mmi_nat.common.writing import join_text

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 cannot
_TOOL = re.compile(r"tool|function|_call|_result|execution|executable", re.IGNORECASE)
_UNSPOKEN = re.compile(
    r"image|photo|audio|video|file|document|sticker|think|thought|reason", re.IGNORECASE
)
_TOOL_IN_TEXT = re.compile(
    r"<(tool_calls?|tool_response|tool_result|function_?calls?|function_results?)>"
    r"(?:\s*[{\[].*?(?:</\1>|$)|[^<]*</\1>|\s*<.*?</\1>)|\[TOOL_CALLS\].*",
    re.DOTALL,
)
_UNSPOKEN_IN_TEXT = re.compile(
    r"\A\s*<(think|thinking)>.*?</\1>|^(?:<(?:image|video|audio)>)+|<(?:image|video|audio)>$"
    r"|(?:Picture \d+: ?)?<img>[^<]*</img>|!\[[^\]\[]*\]\([^()]*\)|<\|(?:endoftext|im_end)\|>",
    re.DOTALL | re.MULTILINE,
)
PLACEHOLDER = re.compile(
    r"[<\[](?:media|image|photo|picture|video|sticker|attachment|图片|视频|语音|写真|スタンプ)"
    r"(?: omitted)?[>\]]",
    re.IGNORECASE,
)
"""What an export writes in place of a whole message."""


def encodable(text: str) -> str:
    return text if text.isascii() else _HALF_A_CHARACTER.sub("\ufffd", text)


def _kind(part: dict[str, Any]) -> str:
    return str(part.get("type") or part.get("content_type") or part.get("kind") or "")


def holds_tool(content: Any) -> bool:
    """Some services send a tool's result as a message of the user."""
    if isinstance(content, list):
        return any(map(holds_tool, content))
    if isinstance(content, dict):
        return _TOOL.search(_kind(content) or " ".join(content)) is not None
    return isinstance(content, str) and _TOOL_IN_TEXT.search(content) is not None


def _part_text(part: dict[str, Any]) -> str:
    kind = _kind(part)
    if _TOOL.search(kind) or _UNSPOKEN.search(kind) or part.get("thought") is True:
        return ""
    values = {key.casefold(): value for key, value in part.items()}
    keys = ["text", "parts"] + ["content", "value"] * (not kind or "text" in kind.casefold())
    return _text(next((values[key] for key in keys if values.get(key) is not None), None))


def _text(content: Any) -> str:
    if isinstance(content, list):
        texts = map(_text, content)
        # Strings among objects are one sentence, cut around its links and bold words.
        is_marked_up = {str, dict} <= set(map(type, content))
        return "".join(texts) if is_marked_up else join_text(texts)
    if isinstance(content, dict):
        return _part_text(content)
    return "" if content is None else str(content)


def said(content: Any) -> str:
    """Content is a string, a part or a list of parts."""
    text = encodable(_text(content))
    if "<" in text or "[" in text:
        text = _UNSPOKEN_IN_TEXT.sub(" ", _TOOL_IN_TEXT.sub(" ", text))
    return "" if PLACEHOLDER.fullmatch(text.strip()) else text.strip()
