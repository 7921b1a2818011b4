"""The text in a message's content, without its tool calls, pictures and placeholders."""

import math
import re
from typing import Any

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.chats.marks import THOUGHT, UNSEEN, mark_of
from fairseq_mmi_nat.errors import UserError

DEEPEST_CONTENT = 32
"""Lists and objects within one another. Services use four at most."""

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 cannot
_TOOL_KIND = re.compile(r"tool|function|_call|_result|execution|executable", re.IGNORECASE)
_UNSPOKEN_KIND = re.compile(
    r"image|photo|audio|video|file|document|sticker|think|thought|reason", re.IGNORECASE
)
_TOOL_IN_TEXT = re.compile(
    r"<(tool_calls?|tool_response|tool_result|function_?calls?|function_results?)>"
    r"(?:\s*[{\[].*?(?:</\1>|$)|[^<]*</\1>|\s*(?=<)(?:(?!<\1>).)+?</\1>)|\[TOOL_CALLS\].*",
    re.DOTALL,
)
_UNSPOKEN_IN_TEXT = re.compile(
    r"^(?:<(?:image|video|audio)>)+|<(?:image|video|audio)>$"
    r"|(?:Picture \d+: ?)?<img>[^<]*</img>|!\[[^\]\[]*\]\([^()]*\)|<\|(?:endoftext|im_end)\|>",
    re.MULTILINE,
)
PLACEHOLDER = re.compile(
    r"[<\[](?:media|image|photo|picture|video|sticker|attachment|图片|视频|语音|写真|スタンプ)"
    r"(?: omitted)?[>\]]",
    re.IGNORECASE,
)
"""What an export writes in place of a whole message."""


class TooDeep(UserError):
    def __init__(self) -> None:
        super().__init__(
            f"a message's content is nested more than {DEEPEST_CONTENT} deep: "
            "give a text, or a list of parts"
        )


def encodable(text: str) -> str:
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def plain_text(value: Any) -> str:
    """The text of a single value. A null has none, nor has the NaN that pandas writes for one."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else encodable(str(value))


def _kind(part: dict[str, Any]) -> str:
    return str(part.get("type") or part.get("content_type") or part.get("kind") or "")


def holds_tool(content: Any) -> bool:
    """Whether the content is a tool's call or result. Some services send those as the user's."""
    if isinstance(content, list):
        return any(map(holds_tool, content))
    if isinstance(content, dict):
        return _TOOL_KIND.search(_kind(content) or " ".join(content)) is not None
    return isinstance(content, str) and _TOOL_IN_TEXT.search(content) is not None


def _inner_content(part: dict[str, Any]) -> Any:
    kind = _kind(part)
    if _TOOL_KIND.search(kind) or _UNSPOKEN_KIND.search(kind):
        return None
    if mark_of(part).kind in (*UNSEEN, THOUGHT):
        return None
    values = {key.casefold(): value for key, value in part.items()}
    keys = ["text", "parts"] + ["content", "value"] * (not kind or "text" in kind.casefold())
    return next((values[key] for key in keys if values.get(key) is not None), None)


def text_of(content: Any, depth: int = 0) -> str:
    """`content` is a string, a part or a list of parts."""
    if depth > DEEPEST_CONTENT:
        raise TooDeep
    if isinstance(content, list):
        texts = [text_of(part, depth + 1) for part in content]
        # Strings among objects are one sentence, cut around its links and bold words.
        is_marked_up = {str, dict} <= set(map(type, content))
        return "".join(texts) if is_marked_up else join_text(texts)
    if isinstance(content, dict):
        return text_of(_inner_content(content), depth + 1)
    return plain_text(content)


def spoken_text(text: str) -> str:
    if "<" in text or "[" in text:
        text = _UNSPOKEN_IN_TEXT.sub(" ", _TOOL_IN_TEXT.sub(" ", text))
    return "" if PLACEHOLDER.fullmatch(text.strip()) else text.strip()
