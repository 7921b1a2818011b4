"""Cutting a model's thoughts out of a text. The time is linear in its length."""

import re
from collections.abc import Iterator

from fairseq_mmi_nat.common.writing import join_text

_THOUGHT = (
    r"(?:seed:|ant|redacted[_-]|(?:inner|internal|private|hidden)[_-]?|chain[_-]of[_-])?"
    r"(?:think(?:ing)?|thoughts?|reasoning|scratch[_-]?pad|monologue|reflection|analysis)"
    r"(?:[_-]process)?"
)
_TAG = re.compile(
    r"(?:<|&lt;|◁|(?P<square>\[)) ?[|｜]?"
    r"(?:(?P<end>/ ?|end_(?:of_)?)|begin_(?:of_)?|start_(?:of_)?)?"
    rf"(?P<name>{_THOUGHT})(?: [\w-]{{1,30}}=[^<>\[\]]{{0,200}})? ?[|｜]?"
    r"(?(square)\](?!\()|(?:>|&gt;|▷))",
    re.IGNORECASE,
)
_FOLDED = re.compile(r'<details type="reasoning"[^<>]{0,200}>.*?(?:</details>|\Z)', re.DOTALL)
_FENCED = re.compile(rf"```{_THOUGHT}\n.*?(?:```|\Z)", re.DOTALL | re.IGNORECASE)
_REACT = re.compile(r"\A\s*Thought:.*Final Answer:", re.DOTALL | re.IGNORECASE)
_TALK_OF_A_TAG = re.compile(r" (?:(?:tag|token|marker|element|block)s?\b|(?:and|or) [<\[◁])")
_AROUND_THE_ANSWER = re.compile(
    r"</?(?:answer|final(?:_answer)?|output|response|solution)>"
    r"|<\|(?:begin|start|end)_(?:of_)?(?:solution|response|answer)\|>",
    re.IGNORECASE,
)
_CHANNEL = re.compile(
    r"(?:<\|start\|>[^<]{0,200})?<\|channel\|> ?(\w{1,30})"
    r"(?:[^<]{0,200}(?:<\|constrain\|>[^<]{0,50})?<\|message\|>)?",
    re.IGNORECASE,
)
_CHANNEL_TOKEN = re.compile(r"<\|start\|>\w{0,30}|<\|(?:message|end|return|call)\|>", re.IGNORECASE)
_ANY_SIGN = re.compile(r"[<\[◁&`:]|assistantfinal")  # Most texts have none, and are done at once.
_BARE_FINAL = "assistantfinal"  # what is left of harmony's header without its special tokens


def _final_channel(text: str, by_model: bool) -> str:
    """Keep harmony's final channel. A model's text before any header goes on from its prompt."""
    before, *parts = _CHANNEL.split(text)
    if not parts:
        return text.rpartition(_BARE_FINAL)[2] if text.startswith("analysis") else text
    channels = zip(parts[::2], parts[1::2], strict=True)
    finals = [said for name, said in channels if name.lower() == "final"]
    return _CHANNEL_TOKEN.sub(" ", " ".join(finals if by_model else [before, *finals]))


def _spoken_spans(text: str, by_model: bool) -> Iterator[tuple[int, int] | None]:
    """Yield the spans outside thoughts, and None where all so far turns out to be a thought."""
    start, opening = 0, None
    for tag in _TAG.finditer(text):
        before = text[tag.start() - 1 : tag.start()]
        if before == "`" == text[tag.end() : tag.end() + 1]:
            continue
        if opening and tag["end"]:
            yield start, opening.start()
            start, opening = tag.end(), None
        elif before == " " and _TALK_OF_A_TAG.match(text, tag.end()):
            continue
        elif not tag["end"]:
            opening = tag if opening is None or _is_aside(opening) else opening
        elif by_model:  # The opening tag was in the prompt.
            yield None
            start = tag.end()
    is_cut_off = by_model and opening and not _is_aside(opening)
    yield start, opening.start() if opening and is_cut_off else len(text)


def _is_aside(tag: re.Match[str]) -> bool:
    """People write "[thinking]" or "[Analysis]" too, so those need their closing tag."""
    return bool(tag["square"]) and tag["name"].lower() != "think"


def starts_with_thought(text: str) -> bool:
    return _TAG.match(text.lstrip()) is not None


def without_thoughts(text: str, by_model: bool = True) -> str:
    """Return `text` itself if it has none. A tag without its partner counts only `by_model`."""
    if not _ANY_SIGN.search(text):
        return text
    said = _final_channel(text, by_model)
    if by_model:
        said = _FENCED.sub(" ", _REACT.sub("", said))
    if "<" in said or "[" in said or "◁" in said or "&lt;" in said:
        said, pieces = _FOLDED.sub(" ", said), list[str]()
        for span in _spoken_spans(said, by_model):
            if span is None:
                pieces.clear()
            else:
                pieces.append(said[slice(*span)])
        said = said if pieces == [said] else join_text(pieces)
    return text if said == text else _AROUND_THE_ANSWER.sub(" ", said).strip()
