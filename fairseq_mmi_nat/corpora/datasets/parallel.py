"""Pairs of line-parallel files, one pair of files after another."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.corpora.inputs import find_beside, find_files, matches, plain_name
from fairseq_mmi_nat.corpora.turns import Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError

HINT = "parallel needs files with one sentence a line"


def find_sides(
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
    found: dict[tuple[Path, ...], None] = {}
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
        found[source, target] = None
    return list(found)


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    endings = [f"*.{reading.source_lang}", f"*.{reading.target_lang}"]
    if len(inputs) == 2 and all(p.is_file() and not matches(p, endings) for p in inputs):
        return [tuple(inputs)]
    return find_sides(inputs, reading)


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    for source, target in read_parallel(*files, encoding=reading.stream_encoding):
        yield from lone_pair(source, target)
