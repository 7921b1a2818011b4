"""Finding a format's files among the inputs, and reading a whole document."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fairseq_mmi_nat.common.files import decode_lines, read_blocks, read_lines
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading
from fairseq_mmi_nat.errors import UserError, import_extra

_ARCHIVES = ("*.zip", "*.tar", "*.tgz", "*.bz2", "*.xz", "*.7z", "*.rar")


def plain_name(path: Path) -> str:
    """The file's name without ".gz"."""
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
    files: list[Path] = []
    for path in inputs:
        if path.is_dir():
            inside = [file for file in walk(path) if matches(file, patterns)]
            if not inside:
                raise UserError(
                    f"{path} holds no file named {' or '.join(patterns)}: "
                    f"{remedy}, or check --format"
                )
            files += inside
        else:
            path.stat()  # raises the error that names a missing file
            files.append(path)
    for path in files:
        if matches(path, _ARCHIVES) and f"*{path.suffix.lower()}" not in patterns:
            raise UserError(f"{path} is an archive: unpack it and name what it holds")
    return list({os.path.realpath(path): path for path in files}.values())


def find_beside(path: Path, name: str) -> Path | None:
    """Find the plain or gzipped file `name` in the folder of `path`."""
    candidates = (path.with_name(name), path.with_name(f"{name}.gz"))
    return next((candidate for candidate in candidates if candidate.exists()), None)


def numbered_lines(path: Path, reading: Reading) -> Iterator[tuple[int, str]]:
    return enumerate(read_lines(path, reading.stream_encoding), 1)


def _encoding_of(data: bytes, among: list[str] | None) -> str:
    """UTF-8, as for every other input. Only what is not UTF-8 goes to charset-normalizer."""
    try:
        data.decode()
    except UnicodeError:
        detector = import_extra("charset_normalizer", "corpora")
        # Rules and separators look like noise to it, so ask for the best guess however poor.
        if best := detector.from_bytes(data, cp_isolation=among, threshold=math.inf).best():
            return best.encoding
    return "utf-8"


def read_document(path: Path, encoding: str | None, among: list[str] | None = None) -> str:
    """Read a whole file in `encoding`, or else in the likeliest of those `among`, or of all."""
    try:
        data = b"".join(read_blocks(path))
        encoding = encoding or _encoding_of(data, among)
        lines = decode_lines(io.BytesIO(data), str(path), encoding, limit=None)
        return "".join(f"{line}\n" for line in lines).replace("\ufeff", "")
    except UserError as error:
        raise DamagedFile(str(error)) from error
