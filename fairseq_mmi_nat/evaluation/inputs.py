"""The files that `evaluate` and `ratings` are given."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.results import HUMAN


def name_files(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Group FILE and NAME=FILE by name. A bare file goes by its name, or its path on a clash."""
    named: list[tuple[str | None, Path]] = []
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        # A file may well be called lambda=0.5.txt.
        if not equals or Path(argument).exists():
            named.append((None, Path(argument)))
        elif name and rest:
            named.append((name, Path(rest).expanduser()))
        else:
            raise UserError(f"{argument} lacks a name or a file: write NAME=FILE")
    short_names = [name or path.name for name, path in named]
    files: dict[str, list[Path]] = {}
    for (given, path), short in zip(named, short_names, strict=True):
        name = given or (short if short_names.count(short) == 1 else str(path))
        if name == HUMAN:
            raise UserError(f"{HUMAN} names the references' row: write another NAME={path}")
        files.setdefault(name, []).append(path)
        refuse_repeats(files[name], f"give each run of {name} once")
    return files


def read_columns(paths: Iterable[Path | None], encoding: str) -> dict[Path, list[str]]:
    """Read line-parallel files whole. Blank lines keep their place."""
    unique = [path for path in dict.fromkeys(paths) if path is not None]
    rows = list(read_parallel(*unique, encoding=encoding))
    if not rows:
        raise UserError(f"{unique[0]} is empty: give files with one sentence a line")
    return {path: [row[i] for row in rows] for i, path in enumerate(unique)}


def refuse_repeats(paths: Sequence[Path], remedy: str) -> None:
    """However they are spelled or linked."""
    seen: dict[Path, Path] = {}
    for path in paths:
        if (earlier := seen.get(path.resolve())) is not None:
            alias = "" if earlier == path else f", once as {earlier}"
            raise UserError(f"{path} is given twice{alias}: {remedy}")
        seen[path.resolve()] = path


def refuse_inputs(outputs: Iterable[Path], inputs: Sequence[Path | None]) -> None:
    """Not even --overwrite may replace an input, or a folder."""
    for output in outputs:
        if output.is_dir():
            raise UserError(f"{output} is a folder: name a file to write")
        if output.exists() and any(path and output.samefile(path) for path in inputs):
            raise UserError(f"{output} is also an input: choose another name to write to")
