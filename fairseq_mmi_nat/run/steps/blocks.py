"""`prepare` works in blocks of pairs, in several processes, with scratch files between its steps.

The blocks end up in the .bin and .idx files of fairseq-preprocess, which takes far longer.
"""

import pickle
import re
import shutil
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.symbols import END_SYMBOL, UNKNOWN_SYMBOL
from fairseq_mmi_nat.common.writing import composed, reply_key
from fairseq_mmi_nat.placeholders.details import KINDS, placeholder
from fairseq_mmi_nat.run.steps.conversations import Pair, earlier_turns
from fairseq_mmi_nat.run.steps.privacy import Redactor
from fairseq_mmi_nat.run.steps.subwords import characters_of, draw_lines, in_units
from fairseq_mmi_nat.text.codec import TextCodec
from fairseq_mmi_nat.text.lexicon_learning import MOST_WORDS, count_spellings

BLOCK_CHARACTERS = 4_000_000
"""Large enough for most words to repeat in a block, where each is worked on once."""
PAIR_OVERHEAD = 20  # in characters, so that blocks of blank lines end too
_NO_LETTERS = re.compile(r"[\W_\u02bc]+")


@dataclass(frozen=True)
class EncodedBlock:
    """A block's sources and targets, in ids of its own, since the dictionary comes later."""

    symbols: list[str]
    ids: list[np.ndarray]
    """For each side, its lines in a row, each ending in </s>."""
    sizes: list[np.ndarray]

    def counts(self) -> dict[str, int]:
        counts = np.bincount(np.concatenate(self.ids), minlength=len(self.symbols))
        return dict(zip(self.symbols, counts.tolist(), strict=True))


@dataclass(frozen=True)
class Block:
    """The scratch files of a block. In those of text, sources and targets alternate."""

    stem: Path

    @property
    def text(self) -> Path:
        return self.stem.with_suffix(".text")

    @property
    def units(self) -> Path:
        return self.stem.with_suffix(".units")

    @property
    def tokens(self) -> Path:
        return self.stem.with_suffix(".tokens")


def in_blocks(pairs: Iterable[Pair], stem: Path) -> Iterator[tuple[Block, list[Pair]]]:
    rows: list[Pair] = []
    number = size = 0
    for pair in pairs:
        if size >= BLOCK_CHARACTERS:
            yield Block(Path(f"{stem}{number}")), rows
            rows, number, size = [], number + 1, 0
        rows.append(pair)
        size += len(pair[0]) + len(pair[1]) + PAIR_OVERHEAD
    yield Block(Path(f"{stem}{number}")), rows


def store_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_bytes("\n".join([*lines, ""]).encode())


def take(path: Path) -> bytes:
    """Read a file for the last time. A large corpus needs the room."""
    data = path.read_bytes()
    path.unlink()
    return data


def take_tokens(block: Block) -> EncodedBlock:
    return pickle.loads(take(block.tokens))


@dataclass
class Contents:
    """What some training text holds."""

    fates: Counter[str] = field(default_factory=Counter)  # what became of its pairs
    most_turns: int = 0  # the earlier turns in a source
    characters: set[str] = field(default_factory=set)
    placeholders: set[str] = field(default_factory=set)
    is_kept: bytearray = field(default_factory=bytearray)  # for each pair
    written: int = 0  # characters in the targets
    hidden: int = 0  # those of them that were in rare words
    unknown_words: int = 0  # that stand for rare ones, on either side
    spellings: Counter[str] = field(default_factory=Counter)  # of the sources' words

    def add(self, other: "Contents") -> None:
        self.fates += other.fates
        self.most_turns = max(self.most_turns, other.most_turns)
        self.characters |= other.characters
        self.placeholders |= other.placeholders
        self.is_kept += other.is_kept
        self.written += other.written
        self.hidden += other.hidden
        self.unknown_words += other.unknown_words
        self.spellings.update(other.spellings)
        if len(self.spellings) > 2 * MOST_WORDS:
            self.spellings = Counter(dict(self.spellings.most_common(MOST_WORDS)))


class HeldOutPairs:
    """The pairs of valid and test, which it knows in any case, spacing and punctuation."""

    def __init__(self, pairs: Collection[Pair]) -> None:
        self._letters = {_letters(target) for _, target in pairs}
        self._keys = {(reply_key(source), reply_key(target)) for source, target in pairs}

    def __contains__(self, pair: Pair) -> bool:
        # The keys take long to make, and the letters rule out nearly every pair.
        return _letters(pair[1]) in self._letters and tuple(map(reply_key, pair)) in self._keys


def _letters(text: str) -> str:
    return _NO_LETTERS.sub("", composed(text).casefold())


@dataclass(frozen=True)
class Filter:
    """Stores the usable training pairs, redacted and normalised."""

    codec: TextCodec
    reserved: HeldOutPairs
    redactor: Redactor
    counts_spellings: bool = False

    def __call__(self, job: tuple[Block, list[Pair]]) -> tuple[Block, Contents]:
        block, pairs = job
        normalise, redactor, contents = self.codec.normalise, self.redactor, Contents()
        kept: list[str] = []
        for source, target in pairs:
            pair = (normalise(source), normalise(target))
            fate = "blank" if not all(pair) else "held out" if pair in self.reserved else "kept"
            contents.fates[fate] += 1
            contents.is_kept.append(fate == "kept")
            if fate == "kept" and not redactor.is_idle:
                template = redactor.template(source, target)
                reply = redactor.rare.hidden(template)
                contents.written += len(template)
                contents.hidden += redactor.rare.size(template) if reply != template else 0
                pair = (normalise(redactor.source(source)), normalise(reply))
            kept += pair if fate == "kept" else ()
        store_lines(block.text, kept)
        contents.most_turns = max(map(earlier_turns, kept[::2]), default=0)
        contents.characters = characters_of(kept)
        if self.counts_spellings:
            contents.spellings = count_spellings(kept[::2])
        if not redactor.is_idle:
            text = "".join(kept)
            contents.unknown_words = text.count(UNKNOWN_WORD)
            contents.placeholders = {x for x in map(placeholder, KINDS) if x in text}
        return block, contents


def sample_pairs(sizes: Mapping[Block, int], most: int) -> list[Pair]:
    """A uniform sample of the pairs in blocks of these numbers of lines."""
    pairs = []
    drawn = draw_lines([size // 2 for size in sizes.values()], most)
    for block, chosen in zip(sizes, drawn, strict=True):
        lines = block.text.read_bytes().split(b"\n")
        pairs += [(lines[2 * n].decode(), lines[2 * n + 1].decode()) for n in chosen.tolist()]
    return pairs


def store_units(job: tuple[Block, np.ndarray]) -> None:
    """Store these lines of the block as SentencePiece is to see them."""
    block, chosen = job
    lines = block.text.read_bytes().splitlines()
    store_lines(block.units, in_units(lines[number].decode() for number in chosen.tolist()))


@dataclass(frozen=True)
class Encoder:
    """Turns a block's text into tokens, the same as `TextCodec.encode` does."""

    codec: TextCodec
    known: set[str] | None
    by_words: bool
    """Whether a line's pieces are those of its words. Not every SentencePiece model's are."""

    def __call__(self, block: Block) -> dict[str, int]:
        """Return how often each symbol occurs."""
        ids: dict[str, int] = {}

        def numbered(symbols: Iterable[str]) -> bytes:
            return array("i", [ids.setdefault(symbol, len(ids)) for symbol in symbols]).tobytes()

        @cache
        def encoded(text: str) -> bytes:
            known, pieces = self.known, self.codec.segment(text)
            return numbered(p if known is None or p in known else UNKNOWN_SYMBOL for p in pieces)

        end, unknown = numbered([END_SYMBOL]), numbered([UNKNOWN_SYMBOL])
        rows = []
        for line in take(block.text).decode().split("\n")[:-1]:
            row = b"".join(map(encoded, line.split(" "))) if self.by_words else encoded(line)
            rows.append((row or unknown * bool(line)) + end)
        sides = rows[::2], rows[1::2]
        tokens = EncodedBlock(
            list(ids),
            [np.frombuffer(b"".join(side), np.intc) for side in sides],
            [np.fromiter(map(len, side), np.int32) // len(end) for side in sides],
        )
        block.tokens.write_bytes(pickle.dumps(tokens))
        return tokens.counts()


INDEX_ROWS = 2**20


def build_dictionary(counts: Mapping[str, int]) -> Any:
    from fairseq.data import Dictionary

    dictionary = Dictionary()
    for symbol, count in counts.items():
        dictionary.add_symbol(symbol, count)
    dictionary.finalize()
    return dictionary


def binarise(
    blocks: Iterable[EncodedBlock], dictionaries: list[Any], prefixes: list[Path]
) -> tuple[int, int]:
    """Write each side's .bin and .idx, and return how many tokens are unknown, of how many."""
    from fairseq.data.indexed_dataset import best_fitting_int_dtype

    dtype = best_fitting_int_dtype(max(map(len, dictionaries)))
    unknown = total = 0
    with ExitStack() as stack:
        data, sizes = (
            [stack.enter_context(Path(f"{prefix}.{kind}").open("wb")) for prefix in prefixes]
            for kind in ("bin", "sizes")
        )
        for block in blocks:
            for side, dictionary in enumerate(dictionaries):
                if side == 0 or dictionary is not dictionaries[side - 1]:
                    index = np.array(list(map(dictionary.index, block.symbols)), dtype)
                ids = index[block.ids[side]]
                data[side].write(ids.tobytes())
                sizes[side].write(block.sizes[side].tobytes())
                unknown += int(np.count_nonzero(ids == dictionary.unk()))
                total += len(ids) - len(block.sizes[side])
    for prefix in prefixes:
        _write_index(Path(f"{prefix}.sizes"), Path(f"{prefix}.idx"), dtype)
    return unknown, total


def _write_index(sizes: Path, path: Path, dtype: Any) -> None:
    """fairseq writes only the header: for the rest it would hold a Python number for each line."""
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    with MMapIndexedDataset.Index.writer(path, dtype):
        pass
    row = np.dtype(np.int32).itemsize
    with sizes.open("rb") as rows, path.open("ab") as index:
        index.write((sizes.stat().st_size // row).to_bytes(8, "little"))
        shutil.copyfileobj(rows, index)
        rows.seek(0)
        end = 0
        while data := rows.read(INDEX_ROWS * row):
            lengths = np.frombuffer(data, np.int32).astype(np.int64) * np.dtype(dtype).itemsize
            ends = end + np.cumsum(lengths)
            index.write((ends - lengths).tobytes())
            end = ends[-1]
    sizes.unlink()
