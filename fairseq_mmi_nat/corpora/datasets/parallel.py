"""Line-parallel files, and IWSLT's TED talks, which are such files with tags or in XML."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

from fairseq_mmi_nat.common.files import read_lines, read_parallel
from fairseq_mmi_nat.corpora import CONVERSATIONS
from fairseq_mmi_nat.corpora.inputs import find_beside, find_files, matches, plain_name, walk
from fairseq_mmi_nat.corpora.turns import Reading, Turn, lone_pair, source_turns
from fairseq_mmi_nat.errors import UserError

_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b"
)
# The released XML is not always well-formed, so it is not given to an XML parser.
_TALK_OR_SEGMENT = re.compile(
    r"<(doc)\b|<seg\s+id\s*=\s*[\"']?(\w+)[^>]*?(?:/>|>(.*?)</seg>)", re.S
)
_ENTITY = re.compile(r"&#?\w+;")


def _find_sides(
    inputs: Sequence[Path], reading: Reading, tails: Sequence[str] = ("",)
) -> list[tuple[Path, ...]]:
    """Pair NAME.SOURCE with NAME.TARGET, given either file, their folder or NAME itself."""
    languages = (reading.source_lang, reading.target_lang)
    endings = {f".{language}{tail}": tail for language in languages for tail in tails}
    remedy = "name the languages with -s and -t"
    named = []
    for path in inputs:
        if not path.exists():
            path = next(filter(None, (find_beside(path, path.name + e) for e in endings)), path)
        named.append(path)
    file_pairs: dict[tuple[Path, ...], None] = {}
    for path in find_files(named, [f"*{ending}" for ending in endings], remedy):
        name = plain_name(path)
        ending = next((ending for ending in endings if name.endswith(ending)), None)
        if ending is None:
            raise UserError(f"{path} does not end in {' or '.join(endings)}: {remedy}")
        names = [f"{name.removesuffix(ending)}.{side}{endings[ending]}" for side in languages]
        source, target = (find_beside(path, name) for name in names)
        if source is None or target is None:
            missing = names[0] if source is None else names[1]
            if path not in named:
                raise UserError(f"no {missing} lies beside {path}: name only the files to read")
            raise UserError(f"no {missing} lies beside {path}: put it there, or {remedy}")
        file_pairs[source, target] = None
    return list(file_pairs)


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    endings = [f"*.{reading.source_lang}", f"*.{reading.target_lang}"]
    if len(inputs) == 2 and all(p.is_file() and not matches(p, endings) for p in inputs):
        return [tuple(inputs)]
    return _find_sides(inputs, reading)


def conversations_beside(source: Path) -> Path | None:
    """Find NAME.conversations, plain or gzipped, for a source file such as NAME.src.gz."""
    found = find_beside(source, f"{Path(plain_name(source)).stem}.{CONVERSATIONS}")
    return found if found and found != source and not found.is_dir() else None


def _recorded(rows: Iterator[tuple[str, ...]], path: Path, encoding: str) -> Iterator[Turn]:
    """Group the pairs by the lines of `path`, of which an empty one names no conversation."""
    names = map(str.strip, read_lines(path, encoding))
    fault = None
    for number, (source, target) in enumerate(rows, 1):
        name = next(names, None)
        if name is None and (source.strip() or target.strip()):
            fault = f"ends before pair {number:,}"
            break
        asked, reply = lone_pair(source, target, name)
        reply.divisible = bool(name)
        yield from (asked, reply)
    if fault or any(names):
        raise UserError(
            f"{path} {fault or 'has more lines than there are pairs'}: "
            "give it one line for each pair, extract the pairs again, or delete it"
        )


def _chained(rows: Iterable[tuple[str, ...]]) -> Iterator[Turn]:
    """Group the neighbours of which the later has the earlier's target among its turns."""
    group = None
    for row, following in pairwise(chain(rows, [("", "")])):
        source, target = row
        said = target.strip()
        goes_on = bool(said) and said in following[0] and said in source_turns(following[0])
        if goes_on and not group:  # Many conversations share their first pair, a greeting.
            group = "\t".join(row + following)
        asked, reply = lone_pair(source, target, group)
        reply.conversation, reply.divisible = "", bool(group)  # a guess is not recorded
        yield from (asked, reply)
        group = group if goes_on else None


def read(source: Path, target: Path, reading: Reading) -> Iterator[Turn]:
    rows = read_parallel(source, target, encoding=reading.stream_encoding)
    if path := conversations_beside(source):
        return _recorded(rows, path, reading.stream_encoding)
    return _chained(rows)


def find_iwslt(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    for folder in filter(Path.is_dir, inputs):
        if all(any(matches(p, [kind]) for p in walk(folder)) for kind in ("train.tags.*", "*.xml")):
            raise UserError(
                f"{folder} holds both training and test talks: "
                "name its train.tags files or its XML files, so that they do not mix"
            )
    return _find_sides(inputs, reading, tails=("", ".xml"))


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _segments(path: Path, encoding: str) -> Iterator[tuple[int, str, str]]:
    """Yield (talk, segment id, text)."""
    talk = 0
    for match in _TALK_OR_SEGMENT.finditer("\n".join(read_lines(path, encoding, limit=None))):
        if match[1]:
            talk += 1
        else:
            yield talk, match[2], _unescape(match[3] or "")


def _read_xml(source: Path, target: Path, encoding: str) -> Iterator[Turn]:
    sources, targets = list(_segments(source, encoding)), list(_segments(target, encoding))
    if [segment[:2] for segment in sources] != [segment[:2] for segment in targets]:
        raise UserError(
            f"the {len(sources)} segments of {source} and the {len(targets)} of {target} "
            "do not have the same ids: take both files from one release"
        )
    for (talk, _, source_text), (_, _, target_text) in zip(sources, targets, strict=True):
        yield from lone_pair(source_text, target_text, f"{source.name} {talk}")


def _read_tags(source: Path, target: Path, encoding: str) -> Iterator[Turn]:
    talk_start = 0
    for number, sides in enumerate(read_parallel(source, target, encoding=encoding), 1):
        source_tag, target_tag = (_METADATA.match(side) for side in sides)
        if source_tag and target_tag:
            talk_start = number
        elif source_tag or target_tag:
            raise UserError(
                f"line {number} is a tag in only one of {source} and {target}: "
                "take both files from one release"
            )
        else:
            source_text, target_text = map(_unescape, sides)
            yield from lone_pair(source_text, target_text, f"{source.name} {talk_start}")


def read_iwslt(source: Path, target: Path, reading: Reading) -> Iterator[Turn]:
    """Training talks are train.tags.X-Y.{X,Y}, and test talks are NAME.X-Y.{X,Y}.xml."""
    reader = _read_xml if matches(source, ["*.xml"]) else _read_tags
    return reader(source, target, reading.stream_encoding)
