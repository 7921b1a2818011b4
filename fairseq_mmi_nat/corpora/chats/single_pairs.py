"""Records and rows that hold a source and its target."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.chats.content import plain_text
from fairseq_mmi_nat.corpora.chats.exports import export_of, turns_in
from fairseq_mmi_nat.corpora.chats.marks import FILTERED, THOUGHT, UNMATCHED, Mark, text_mark
from fairseq_mmi_nat.corpora.chats.thoughts import without_thoughts
from fairseq_mmi_nat.corpora.languages import language_of
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import ASSISTANT, Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError


def check_sides(path: Path, names: Sequence[str], reading: Reading) -> None:
    """Refuse a source and a target whose names show other languages than -s and -t."""
    held = [language_of(names[0]), language_of(names[-1])]
    wanted = [language_of(reading.source_lang), language_of(reading.target_lang)]
    if all(held) and any(code not in (None, its) for code, its in zip(wanted, held, strict=True)):
        raise UserError(
            f"{path} has its source in {names[0]!r} and its target in {names[-1]!r}, which would "
            f"be written as {reading.source_lang} and {reading.target_lang}: correct -s and -t"
        )


def tell_fields(keys: Sequence[str], field_count: int, reading: Reading) -> None:
    if field_count > len(keys) and not reading.columns:
        source = " and ".join(map(repr, keys[:-1]))
        reading.tell_once(f"source: {source}; target: {keys[-1]!r}; --columns chooses others")


def _source(path: Path, text: str, reading: Reading) -> str:
    """Give a source that holds a whole conversation as many turns as --context asks for."""
    turns = [said.strip() for _, said in turns_in(text) if said.strip()]
    given = {
        "--context": reading.context and not turns,
        "--reply-role": reading.reply_role not in (None, ASSISTANT),
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise UserError(f"{path} holds single pairs, to which {flag} does not apply: leave it out")
    return f" {TURN_SEPARATOR} ".join(turns[-reading.context - 1 :]) or text


def pair_turns(
    path: Path,
    record: Mapping[Any, Any],
    keys: Sequence[str],
    group: str | None,
    mark: Mark,
    reading: Reading,
) -> tuple[Turn, ...]:
    """The last of `keys` has the target. An instruction and its input are joined as the source."""
    unescaped = export_of(record).text
    *sources, target = (unescaped(plain_text(record[key])) for key in keys)
    source = " ".join(sources)
    marks = (mark, text_mark(target, by_staff=True), text_mark(source, by_staff=False))
    if marked := next((each for each in marks if each.kind), None):
        # It is not barred, since --preview would show it.
        reading.skipped[Expected(FILTERED) if marked.kind == UNMATCHED else marked.reason] += 1
        return ()
    asked, reply = lone_pair(_source(path, source, reading), target.replace("__eou__", " "), group)
    whole = (asked.earlier, asked.text, reply.text)
    asked.earlier = list(map(without_thoughts, asked.earlier))
    asked.text, reply.text = (
        without_thoughts(asked.text, by_model=False),
        without_thoughts(reply.text),
    )
    if whole != (asked.earlier, asked.text, reply.text):
        reading.skipped[Expected(THOUGHT)] += 1
    return asked, reply
