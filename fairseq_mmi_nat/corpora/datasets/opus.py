"""OPUS OpenSubtitles XML, tokenised or raw: plain, gzipped or in the zip. A sentence is a turn."""

import gzip
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from fairseq_mmi_nat.common.files import GZIP_ERRORS, open_bytes
from fairseq_mmi_nat.corpora.captions import spoken
from fairseq_mmi_nat.corpora.inputs import find_files, matches, plain_name
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading, Turn
from fairseq_mmi_nat.errors import UserError

_TIME = re.compile(r"(\d+):(\d+):(\d+(?:[,.]\d+)?)")


def _film_of(path: Path) -> str:
    """OPUS files lie at LANGUAGE/YEAR/FILM/UPLOAD.xml. Elsewhere a file is a film."""
    year, film = path.parent.parent.name, path.parent.name
    return f"{year}/{film}" if year.isdigit() and film else plain_name(path)


def _choose_uploads(paths: list[Path], reading: Reading) -> list[Path]:
    if not reading.one_per_film:
        return paths
    first: dict[tuple[Path, str], Path] = {}
    for path in paths:
        first.setdefault((path.parent, _film_of(path)), path)
    reading.skipped[Expected("further uploads of a film")] += len(paths) - len(first)
    return list(first.values())


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    paths = [path.absolute() for path in find_files(inputs, ["*.xml", "*.zip"])]
    return [(path,) for path in _choose_uploads(paths, reading)]


def _sentences(stream: IO[bytes]) -> Iterator[ElementTree.Element]:
    events = ElementTree.iterparse(stream, ("start", "end"))
    _, root = next(events)
    for event, element in events:
        if event == "end" and element.tag == "s":
            yield element
            root.clear()


def _read_film(stream: IO[bytes], name: str, film: str, reading: Reading) -> Iterator[Turn]:
    opens, last_end = True, None
    try:
        for sentence in _sentences(stream):
            words = [word.text or "" for word in sentence.iter("w")]
            text = spoken(" ".join(words) if words else "".join(sentence.itertext()))
            if not text:
                reading.skipped[Expected("captions without speech")] += 1
                continue
            for index, stamp in enumerate(sentence.iter("time")):
                time = _TIME.match(stamp.get("value", ""))
                if time is None:
                    continue
                seconds = int(time[1]) * 3600 + int(time[2]) * 60 + float(time[3].replace(",", "."))
                if stamp.get("id", "").endswith("E"):
                    last_end = seconds
                    continue
                if index == 0 and last_end is not None and seconds - last_end > reading.max_gap:
                    opens = True
                last_end = None
            yield Turn(text, film, opens)
            opens = False
    except (ElementTree.ParseError, LookupError, ValueError, *GZIP_ERRORS) as error:
        raise DamagedFile(
            f"{name} is not well-formed XML ({error}): fetch it again, or check --format"
        ) from error


def _read_zip(path: Path, reading: Reading) -> Iterator[Turn]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = (Path(name) for name in sorted(archive.namelist()))
            members = [n for n in names if matches(n, ["*.xml"]) and not n.name.startswith(".")]
            for member in _choose_uploads(members, reading):
                with archive.open(member.as_posix()) as stream:
                    xml = gzip.open(stream) if member.suffix.lower() == ".gz" else stream  # noqa: SIM115
                    try:
                        yield from _read_film(xml, f"{path}/{member}", _film_of(member), reading)  # type: ignore[arg-type]
                    except DamagedFile as error:
                        reading.skip_damaged(error)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is a damaged zip file ({error}): fetch it again") from error


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    if path.suffix.lower() == ".zip":
        yield from _read_zip(path, reading)
    else:
        with open_bytes(path) as stream:
            yield from _read_film(stream, str(path), _film_of(path), reading)
