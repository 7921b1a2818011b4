"""Finding a format's files among the inputs, and reading a whole document."""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fairseq_mmi_nat.common.files import (
    GZIP_ERRORS,
    LONGEST_LINE,
    check_decoded,
    damaged_gzip,
    open_bytes,
    read_lines,
    why_not_decoded,
)
from fairseq_mmi_nat.corpora.turns import DamagedFile
from fairseq_mmi_nat.errors import UserError, import_extra

_ARCHIVES = ("*.zip", "*.tar", "*.tgz", "*.bz2", "*.xz", "*.7z", "*.rar")


def plain_name(path: Path) -> str:
    return path.stem if path.suffix.lower() == ".gz" else path.name


def matches(path: Path, patterns: Sequence[str]) -> bool:
    """Compare a name with patterns, whatever its letter case and with or without ".gz"."""
    name = plain_name(path).lower()
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns)


def walk(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, in order, without the hidden ones."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if path.is_dir():
            yield from walk(path)
        else:
            yield path


def find_files(
    inputs: Sequence[Path], patterns: Sequence[str], remedy: str = "name the files themselves"
) -> list[Path]:
    """Take named files as they are, and from folders the files that match. Each comes once."""
    found: list[Path] = []
    for path in inputs:
        if path.is_dir():
            inside = [file for file in walk(path) if matches(file, patterns)]
            if not inside:
                raise UserError(
                    f"{path} holds no file named {' or '.join(patterns)}: "
                    f"{remedy}, or check --format"
                )
            found += inside
        elif path.exists():
            found.append(path)
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    for path in found:
        if matches(path, _ARCHIVES) and f"*{path.suffix.lower()}" not in patterns:
            raise UserError(f"{path} is an archive: unpack it and name what it holds")
    return list({os.path.realpath(path): path for path in found}.values())


def find_beside(path: Path, name: str) -> Path | None:
    """Find the plain or gzipped file `name` in the folder of `path`."""
    candidates = (path.with_name(name), path.with_name(f"{name}.gz"))
    return next((candidate for candidate in candidates if candidate.exists()), None)


def numbered_lines(
    path: Path, encoding: str, limit: int | None = LONGEST_LINE
) -> Iterator[tuple[int, str]]:
    return enumerate(read_lines(path, encoding, limit), 1)


def read_document(path: Path, encoding: str | None, among: list[str] | None = None) -> str:
    """Read a whole file in the given encoding, or else in the one that it seems to have."""
    try:
        with open_bytes(path) as stream:
            data = stream.read()
    except GZIP_ERRORS as error:
        raise DamagedFile(damaged_gzip(path, error)) from error
    try:
        text = data.decode(encoding) if encoding else _guess(data, among)
        check_decoded(text, is_start=True)
    except UnicodeError as error:
        cause = why_not_decoded(error)
        raise DamagedFile(
            f"{path} is not {encoding}{cause}: change or omit --encoding"
            if encoding
            else f"{path} does not look like text{cause}: if it is, pass --encoding"
        ) from error
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _guess(data: bytes, among: list[str] | None) -> str:
    detector = import_extra("charset_normalizer", "corpora")
    # Rules and separators look like noise to it, so ask for the best guess however poor.
    guesses = detector.from_bytes(data, cp_isolation=among, threshold=math.inf)
    # Emoji and Khmer look like noise too, but nothing is UTF-8 by chance, unless it has NULs.
    utf8 = (g for g in guesses if "utf_8" in g.could_be_from_charset and b"\0" not in data)
    if (best := next(utf8, None) or guesses.best()) is None:
        raise UnicodeError
    return str(best)
