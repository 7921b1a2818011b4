"""Seeded samples and disjoint parts of a stream of pairs.

The pairs wait in a scratch file while they are counted, so memory does not grow with the corpus,
and every part keeps the corpus's order.
"""

import hashlib
import random
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from fairseq_mmi_nat.corpora.pairs import Pair
from fairseq_mmi_nat.corpora.stretches import Stretches
from fairseq_mmi_nat.corpora.summary import Expected

Sizes = Mapping[str, int | None]
"""Pairs wanted in each part. None takes the rest."""


def _rank(group: str, seed: int) -> int:
    """A group's place in a seeded shuffle of all groups."""
    digest = hashlib.blake2b(f"{seed} {group}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "big")


def _first_groups(counts: Counter[int], limit: int) -> Counter[int]:
    """Keep the `limit` groups that come first in the shuffle. No later one can be needed."""
    return Counter({rank: counts[rank] for rank in sorted(counts)[:limit]})


def _deal(counts: dict[int, int], wanted: dict[str, int], enough: int) -> dict[int, str]:
    """Give each group to the emptiest part, until all are full and hold `enough` together."""
    held = dict.fromkeys(wanted, 0)
    part_of = {}
    for rank in sorted(counts):
        part = min(wanted, key=lambda name: held[name] / wanted[name])
        if held[part] >= wanted[part] and sum(held.values()) >= enough:
            break
        part_of[rank] = part
        held[part] += counts[rank]
    return part_of


def _count_groups(ranks: Iterable[int], limit: int) -> tuple[Counter[int], int]:
    """Return the sizes of the first `limit` groups, and the number of all pairs."""
    counts: Counter[int] = Counter()
    total = 0
    for rank in ranks:
        counts[rank] += 1
        if len(counts) > 2 * limit:
            counts = _first_groups(counts, limit)
        total += 1
    return _first_groups(counts, limit), total


class _Spool:
    """The pairs in their scratch file, each with the rank of its group."""

    def __init__(self, file: IO[str], seed: int) -> None:
        self.file, self.seed = file, seed
        self.cut: set[int] = set()
        self.stretch = 1

    def _write(self, pairs: Iterable[Pair], stretches: Stretches | None) -> Iterator[int]:
        for pair in pairs:
            rank = _rank(pair.group, self.seed) if stretches else 0
            if stretches and pair.divisible:
                stretches.count(rank, bool(pair.conversation))
            self.file.write(f"{rank}\t{pair.source}\t{pair.target}\t{pair.conversation}\n")
            yield rank

    def fill(self, pairs: Iterable[Pair], limit: int, by_group: bool) -> tuple[Counter[int], int]:
        """Store the pairs, and return what `_count_groups` does."""
        stretches = Stretches()
        counts, total = _count_groups(self._write(pairs, stretches if by_group else None), limit)
        self.cut, self.stretch = stretches.plan(total)
        return _count_groups((row[0] for row in self), limit) if self.cut else (counts, total)

    def __iter__(self) -> Iterator[tuple[int, str, str, str]]:
        self.file.seek(0)
        for number, line in enumerate(self.file):
            key, source, target, conversation = line[:-1].split("\t")
            if (rank := int(key)) in self.cut:
                rank = _rank(f"{key} {number // self.stretch}", self.seed)
            yield rank, source, target, conversation


def draw(
    pairs: Iterable[Pair],
    sizes: Sizes,
    seed: int,
    scratch_folder: Path,
    dropped: Counter[str],
) -> Iterator[tuple[str, str, str, str]]:
    """Yield (part, source, target, conversation). Only a divisible group may lie in two parts."""
    wanted = {part: size for part, size in sizes.items() if size is not None}
    rest = next((part for part in sizes if part not in wanted), None)
    limit = sum(wanted.values())
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=scratch_folder) as file:
        spool = _Spool(file, seed)
        pairs_of_group, total = spool.fill(pairs, limit, by_group=len(sizes) > 1)

        # More films make a more varied test set, but their unused pairs are lost to the rest.
        enough = total if rest is None else min(total // 100, 10 * limit)
        part_of = _deal(pairs_of_group, wanted, enough)
        unseen: Counter[str] = Counter()
        for rank, name in part_of.items():
            unseen[name] += pairs_of_group[rank]

        generator = random.Random(seed)
        for rank, source, target, conversation in spool:
            part = part_of.get(rank)
            if part is None:
                part = rest
            else:  # Selection sampling: each subset of the wanted size is equally likely.
                chosen = generator.randrange(unseen[part]) < wanted[part]
                unseen[part] -= 1
                wanted[part] -= chosen
                part = part if chosen else None
            if part is None:
                dropped[Expected("pairs not drawn")] += 1
            else:
                yield part, source, target, conversation
