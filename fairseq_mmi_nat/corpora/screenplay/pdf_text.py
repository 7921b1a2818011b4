"""Scripts with neither indentation nor empty lines, as text copied from a PDF is.

Only the wording is left to tell speech from action, so this errs towards cutting a speech short.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from fairseq_mmi_nat.corpora.screenplay.elements import (
    CONTINUED,
    Action,
    Break,
    Element,
    Speech,
    ends_scene,
    speaker_of,
)

_CAPITALS = r"(?:Mc)?[A-Z\d#][A-Z\d#’'./-]*"
_CUE = re.compile(
    rf"((?=\S{{2}}){_CAPITALS}(?: {_CAPITALS})*?)"
    r"($| ?\(.*| (?:[-.\"“‘']|(?!Mc[A-Z]{2})[A-Z][’']?[a-z]|[IA]\b(?! [A-Z]{2})|\d+ [a-z]).*)"
)
_VOICE_MARK = re.compile(rf"\((?:V\.?O|O\.?[SC]|{CONTINUED})\.?\)")
_PLACE_OR_THING = re.compile(r"(?:A|AN|THE|IN|ON|AT|FROM|THROUGH|INSIDE|OUTSIDE|TWO) ")
_SENTENCE_END = re.compile(r"(?:[.?!…]|--|\s-)[\"”’']?-?$")
_SENTENCE_START = re.compile(r"(?:(?<=[.?!])|(?<=--)|(?<=[.?!][\"”]))\s+")
_PERSONAL = re.compile(r"\bI\b|(?i:\b(?:you|your|me|my|our|sir|let[’']s|please)\b)|[?]")
_CAPITALISED_SUBJECT = re.compile(r"(?:(?:A|An|The) )?[A-Z][A-Z’'-]{2,}\b[:,]?(?: |$)")
_VERB = r" (?:\w+ly )?(?:is [a-z]+ing|(?!(?:was|is|has|does|says)\b)[a-z]+s)\b"
_PRONOUN_AND_VERB = re.compile(f"(?:He|She){_VERB}")
# Action may run on from a name in capitals, which then looks like a cue.
_VERB_WITHOUT_SUBJECT = re.compile(
    r"(?!This|Yes|Thanks|Sounds|Looks)[A-Z][a-z]+s "
    r"(?:an?|the|his|her|up|down|out|from|into|over|across|through)\b"
)


def _split_cue(text: str) -> tuple[str, str] | None:
    """Split `NAME (direction) Speech` into the name and the rest. `NAME runs` is action."""
    match = _CUE.fullmatch(text)
    name = speaker_of(match[1]) if match else None
    if not match or not name:
        return None
    rest = match[2].strip()
    return None if re.match(r"\([^)]*\)[, ]*[a-z]", rest) else (name, rest)


def _cast(lines: list[str]) -> set[str]:
    """Names of places and props stand alone in capitals too, but nothing personal follows them."""
    seen: Counter[str] = Counter()
    speaks: Counter[str] = Counter()
    for text, following in zip(lines, [*lines[1:], ""], strict=False):
        if cue := _split_cue(text):
            name, rest = cue
            said = re.sub(r"\([^)]*\)", "", rest).strip() or following
            marked = _VOICE_MARK.match(rest) or said.startswith("(")
            seen[name] += 1
            speaks[name] += bool(marked or (_PERSONAL.search(said) and not _split_cue(said)))
    headings = " ".join(filter(ends_scene, lines))
    return {
        name
        for name, count in seen.items()
        if speaks[name] >= count / 4
        or (len(seen) < 10 and not _PLACE_OR_THING.match(name) and name not in headings)
    }


def _detach_cues(lines: list[str], cast: set[str]) -> Iterator[str]:
    """A cue may have been glued to the end of the line before it."""
    for text in lines:
        last = _SENTENCE_START.split(text)[-1]
        if last != text and speaker_of(last) in cast:
            yield text.removesuffix(last).rstrip()
            yield last
        else:
            yield text


class _Narration:
    """Recognises a sentence of action, such as `Lee turns away.` or `THE DOOR opens.`"""

    def __init__(self, cast: set[str]) -> None:
        names = {re.escape(word.title()) for name in cast for word in name.split() if len(word) > 2}
        self._name_and_verb = re.compile(rf"(?:{'|'.join(names)})(?: [A-Z]\w+)?{_VERB}")

    def opens(self, text: str, after_cue: bool = False) -> bool:
        sentence = _SENTENCE_START.split(text)[0]
        if _PERSONAL.search(sentence) or sentence.endswith("!"):
            return False
        if after_cue and not text.isupper() and re.search(r"\b[A-Z]{3,} [A-Z]{3,}\b", text):
            return True
        by_place = _VERB_WITHOUT_SUBJECT if after_cue else _PRONOUN_AND_VERB
        return any(
            sign.match(text) for sign in (_CAPITALISED_SUBJECT, self._name_and_verb, by_place)
        )

    def cut(self, text: str) -> tuple[str, str]:
        """Split a line of speech from action that was glued to its end."""
        for gap in _SENTENCE_START.finditer(text):
            rest = text[gap.end() :]
            if _SENTENCE_END.search(rest) and self.opens(rest) and not _PERSONAL.search(rest):
                return text[: gap.start()], rest
        return text, ""


def _continues(speech: Speech, text: str, narration: _Narration) -> bool:
    so_far = " ".join(speech.lines)
    if so_far.count("(") > so_far.count(")"):
        return True
    if text.startswith("("):
        return not re.match(r"\([A-Z]{2}", text)
    if not re.sub(r"\([^)]*\)", "", so_far).strip():
        return not (text[0].islower() or narration.opens(text, after_cue=True))
    if so_far.endswith(")"):
        return not narration.opens(text)
    if not _SENTENCE_END.search(so_far):
        return not (text.isupper() and len(text) > 4)
    return text[0].islower() or bool(_PERSONAL.search(text) and not narration.opens(text))


def _elements(lines: list[str]) -> list[Element]:
    cast = _cast(lines)
    narration = _Narration(cast)
    elements: list[Element] = [Break()]
    for text in _detach_cues(lines, cast):
        last = elements[-1]
        if (cue := _split_cue(text)) and cue[0] in cast:
            last, text = Speech(cue[0]), cue[1]
            elements.append(last)
        elif (
            not isinstance(last, Speech)
            or ends_scene(text)
            or not _continues(last, text, narration)
        ):
            # A name alone that is not of the cast is a new place, or a speaker whose line is lost.
            is_break = any(map(ends_scene, _SENTENCE_START.split(text))) or speaker_of(text)
            elements.append(Break() if is_break or ends_scene(text) else Action(text))
            continue
        said, action = narration.cut(text)
        last.lines += filter(None, [said])
        if action:
            elements.append(Break() if ends_scene(action) else Action(action))
    return elements


def parse_pdf_text(lines: list[str]) -> Iterator[Element]:
    for element, following in pairwise([*_elements(lines), Break()]):
        # Copying can put a line above its own cue, and so into the speech before.
        is_doubtful = isinstance(following, Speech) and not following.lines
        yield Speech(element.speaker) if is_doubtful and isinstance(element, Speech) else element
