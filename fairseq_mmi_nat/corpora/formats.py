"""The formats of `mmi-nat extract`. A new one needs a function that reads it and an entry here."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fairseq_mmi_nat.corpora.chats import jsonl, parquet, tables, transcripts
from fairseq_mmi_nat.corpora.chats.log import Item
from fairseq_mmi_nat.corpora.datasets import dialogue, opus, parallel, parlai, tmx
from fairseq_mmi_nat.corpora.inputs import find_files, plain_name
from fairseq_mmi_nat.corpora.screenplay import reader as screenplay
from fairseq_mmi_nat.corpora.subtitles import reader as subtitles
from fairseq_mmi_nat.corpora.turns import Reading

Finder = Callable[[Sequence[Path], Reading], list[tuple[Path, ...]]]


class Format(NamedTuple):
    find: Finder
    """Lists the inputs' files, with those that are read together in one tuple."""
    read: Callable[..., Iterator[Item]]
    """Takes the paths of one tuple and then the `Reading`. Its first turn opens a conversation."""
    options: set[str]
    """The fields of `Reading` that apply. The flags of the others are refused."""
    hint: str
    """What the format expects, for the user whose input gave no pair."""
    beside: Callable[[Path], Path | None] = lambda path: None
    """Finds a further file that is read with the first of a tuple."""


def _named(*patterns: str) -> Finder:
    """Find files that are read one at a time. `{}` in a pattern is the source's language."""

    def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
        names = [pattern.format(reading.source_lang) for pattern in patterns]
        return [(path,) for path in find_files(inputs, names)]

    return find


_DIALOGUE = {"encoding", "context"}
_FIELDS = {"columns", "role_field", "text_field", "conversation_field", "where", "ignore_field"}
_CHAT = _DIALOGUE | _FIELDS | {"reply_role", "id_field", "parent_field"}

FORMATS = {
    "li2016": Format(
        dialogue.find_li2016, dialogue.read_li2016, {"encoding", "dictionary"}, dialogue.LI2016_HINT
    ),
    "opus": Format(
        opus.find,
        opus.read,
        {"context", "max_gap", "one_per_film"},
        "opus reads XML whose <s> elements hold sentences, not alignment files or plain text",
    ),
    "lines": Format(
        _named("*.txt", "*.{}"),
        transcripts.read,
        _DIALOGUE | {"keep_labels"},
        "lines pairs neighbouring lines, and an empty line ends a conversation; "
        "with labels such as 'Ann:' it pairs speakers, unless --keep-labels is given",
    ),
    "subtitles": Format(
        _named("*.srt", "*.vtt", "*.ass", "*.ssa"),
        subtitles.read,
        _DIALOGUE | {"max_gap", "cue_language", "keep_labels"},
        "subtitles needs cues of speech, not all by one speaker, "
        "that lie within --max-gap seconds of each other",
    ),
    "screenplay": Format(
        _named("*.html", "*.htm", "*.txt", "*.fountain"),
        screenplay.read,
        _DIALOGUE,
        "screenplay needs text or HTML with speakers' names in capitals above or before speeches",
    ),
    "cornell": Format(
        dialogue.find_cornell,
        dialogue.read_cornell,
        _DIALOGUE,
        "cornell needs a movie_conversations.txt whose ids stand in movie_lines.txt",
    ),
    "dailydialog": Format(
        dialogue.find_dailydialog,
        dialogue.read_dailydialog,
        _DIALOGUE,
        "dailydialog lines hold several turns, each ended by __eou__",
    ),
    "iwslt": Format(
        parallel.find_iwslt,
        parallel.read_iwslt,
        {"encoding"},
        "iwslt reads train.tags files, and XML files with <seg> elements",
    ),
    "parallel": Format(
        parallel.find,
        parallel.read,
        {"encoding"},
        "parallel needs files with one sentence a line",
        parallel.conversations_beside,
    ),
    "tsv": Format(
        _named("*.tsv", "*.tab"),
        partial(tables.read, delimiter="\t"),
        _CHAT | {"header"},
        "tsv needs a source, a tab and a target on each line, or a speaker and a message",
    ),
    "csv": Format(
        _named("*.csv"),
        tables.read,
        _CHAT | {"header", "delimiter"},
        "csv needs a source and a target in each row, or a speaker and a message",
    ),
    "jsonl": Format(
        jsonl.find,
        jsonl.read,
        _CHAT | {"messages_field"},
        "jsonl needs conversations in which two roles speak, or records of a source and a target",
    ),
    "parquet": Format(
        _named("*.parquet"),
        parquet.read,
        _CHAT - {"encoding"} | {"messages_field"},
        "parquet needs conversations in which two roles speak, or rows of a source and a target",
    ),
    "tmx": Format(
        _named("*.tmx"),
        tmx.read,
        {"encoding"},
        "tmx needs translation units with a segment in each of the languages -s and -t",
    ),
    "parlai": Format(
        _named("*.txt"),
        parlai.read,
        _DIALOGUE,
        "parlai lines are a number, a turn, a tab and its reply, or fields like text: and labels:",
    ),
}

_BY_SUFFIX = {
    **{f".{name}": name for name in ("jsonl", "csv", "tsv", "parquet", "tmx")},
    **dict.fromkeys((".json", ".ndjson"), "jsonl"),
    **dict.fromkeys((".srt", ".vtt", ".ass", ".ssa"), "subtitles"),
}


def format_of(path: Path) -> str | None:
    """The format that a file's name shows, if any."""
    return _BY_SUFFIX.get(Path(plain_name(path)).suffix.lower())
