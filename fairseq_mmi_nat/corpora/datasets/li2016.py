"""The number-coded OpenSubtitles of Li et al. (2016): `source ids|target ids` on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import UNKNOWN_WORD, read_lines
from fairseq_mmi_nat.corpora.inputs import find_beside, find_files, numbered_lines
from fairseq_mmi_nat.corpora.turns import Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError

DICTIONARY_NAME = "movie_25000"
HINT = "li2016 lines look like 4 81 2|12 11 2"


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    found: list[tuple[Path, ...]] = []
    for path in find_files(inputs, ["t_given_s*.txt"]):
        dictionary = reading.dictionary or find_beside(path, DICTIONARY_NAME)
        if dictionary is None:
            raise UserError(f"no {DICTIONARY_NAME} lies beside {path}: name it with --dictionary")
        found.append((path, dictionary))
    return found


def read_dictionary(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Map ids to words. An id is a line number, so the release's one empty line counts too."""
    words = {str(id_): word.strip() for id_, word in enumerate(read_lines(path, encoding), 1)}
    return words | {"1": UNKNOWN_WORD}


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    path, dictionary = files
    words = read_dictionary(dictionary, reading.stream_encoding)
    for number, line in numbered_lines(path, reading.stream_encoding):
        if not line.strip():
            continue
        sides = line.split("|")
        if len(sides) != 2:
            raise UserError(f"{path}, line {number}, does not have exactly one |: {HINT}")
        try:
            source, target = (" ".join([words[id_] for id_ in side.split()]) for side in sides)
        except KeyError as error:
            raise UserError(
                f"{path}, line {number}, holds {error}, which is not an id from 1 to {len(words)}: "
                f"check --format, and that {dictionary} is this file's dictionary"
            ) from error
        yield from lone_pair(source, target)
