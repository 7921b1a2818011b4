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

from fairseq_mmi_nat.corpora.pairs import Pair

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


def draw(
    pairs: Iterable[Pair],
    sizes: Sizes,
    seed: int,
    scratch_folder: Path,
    dropped: Counter[str],
) -> Iterator[tuple[str, str, str]]:
    """Yield (part, source, target). No group has pairs in two parts."""
    wanted = {part: size for part, size in sizes.items() if size is not None}
    rest = next((part for part in sizes if part not in wanted), None)
    limit = sum(wanted.values())
    pairs_of_group: Counter[int] = Counter()
    total = 0
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=scratch_folder) as spool:
        for pair in pairs:
            rank = _rank(pair.group, seed) if len(sizes) > 1 else 0  # one part needs no groups
            pairs_of_group[rank] += 1
            if len(pairs_of_group) > 2 * limit:
                pairs_of_group = _first_groups(pairs_of_group, limit)
            total += 1
            spool.write(f"{rank}\t{pair.source}\t{pair.target}\n")

        # More films make a more varied test set, but their unused pairs are lost to the rest.
        enough = total if rest is None else min(total // 100, 10 * limit)
        part_of = _deal(_first_groups(pairs_of_group, limit), wanted, enough)
        unseen: Counter[str] = Counter()
        for rank, name in part_of.items():
            unseen[name] += pairs_of_group[rank]

        generator = random.Random(seed)
        spool.seek(0)
        for line in spool:
            key, source, target = line[:-1].split("\t")
            part = part_of.get(int(key))
            if part is None:
                part = rest
            else:  # Selection sampling: each subset of the wanted size is equally likely.
                chosen = generator.randrange(unseen[part]) < wanted[part]
                unseen[part] -= 1
                wanted[part] -= chosen
                part = part if chosen else None
            if part is None:
                dropped["not drawn"] += 1
            else:
                yield part, source, target
