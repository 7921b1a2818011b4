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


def announce_sides(path: Path, names: Sequence[str], field_count: int, reading: Reading) -> None:
    """Tell which fields were chosen, and refuse those in other languages than -s and -t."""
    held = [language_of(names[0]), language_of(names[-1])]
    wanted = [language_of(reading.source_lang), language_of(reading.target_lang)]
    if all(held) and any(code not in (None, its) for code, its in zip(wanted, held, strict=True)):
        raise UserError(
            f"{path} has its source in {names[0]!r} and its target in {names[-1]!r}, which would "
            f"be written as {reading.source_lang} and {reading.target_lang}: correct -s and -t"
        )
    if field_count > len(names) and not reading.columns:
        source = " and ".join(map(repr, names[:-1]))
        reading.tell_once(f"source: {source}; target: {names[-1]!r}; --columns chooses others")


def _source(path: Path, text: str, reading: Reading) -> str:
    """Give a source that holds a whole conversation as many turns as --context asks for."""
    turns = [said.strip() for _, said in turns_in(text) if said.strip()]
    has_other_role = reading.reply_role not in (None, ASSISTANT)
    if has_other_role or (reading.context and not turns):
        flag = "--reply-role" if has_other_role else "--context"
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
    without_markup = export_of(record).text
    *sources, target = [without_markup(plain_text(record[key])) for key in keys]
    source = " ".join(sources)
    mark = mark or text_mark(target, by_staff=True) or text_mark(source, by_staff=False)
    if mark:
        # It is not barred, since --preview would show it.
        reading.skipped[Expected(FILTERED) if mark.kind == UNMATCHED else mark.reason] += 1
        return ()
    asked, reply = lone_pair(_source(path, source, reading), target.replace("__eou__", " "), group)
    whole = (asked.earlier, asked.text, reply.text)
    asked.earlier = list(map(without_thoughts, asked.earlier))
    asked.text = without_thoughts(asked.text, by_model=False)
    reply.text = without_thoughts(reply.text)
    if whole != (asked.earlier, asked.text, reply.text):
        reading.skipped[Expected(THOUGHT)] += 1
    return asked, reply
