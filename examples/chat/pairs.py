"""Turn the model-written exchanges into training pairs, and list their replies.

A situation is a block of turns (`>`) and of replies (`<`), in which every reply suits every turn.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.common.writing import plain_words

EXCHANGES = Path(__file__).parent / "exchanges"
HELD_OUT = {0: "valid", 1: "valid", 2: "test"}  # of each 6 situations, these give up a turn
CYCLE = 6


def situations() -> Iterator[tuple[list[str], list[str]]]:
    for path in sorted(EXCHANGES.glob("*.txt")):
        for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
            lines = block.strip().splitlines()
            turns, replies = ([x[1:].strip() for x in lines if x[0] == mark] for mark in "><")
            yield turns, replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the pairs and replies.txt")
    out = parser.parse_args().out
    pairs: dict[str, list[tuple[str, str]]] = {"train": [], "valid": [], "test": []}
    spellings: dict[tuple[str, ...], str] = {}
    for number, (turns, replies) in enumerate(situations()):
        replies = [spellings.setdefault(tuple(plain_words(reply)), reply) for reply in replies]
        for place, turn in enumerate(turns):
            is_spare = place == number % len(turns)
            split = HELD_OUT.get(number % CYCLE, "train") if is_spare else "train"
            pairs[split] += [(turn, reply) for reply in replies]
    out.mkdir(parents=True, exist_ok=True)
    for split, rows in pairs.items():
        write_lines(out / f"{split}.src", (turn for turn, _ in rows))
        write_lines(out / f"{split}.tgt", (reply for _, reply in rows))
    write_lines(out / "replies.txt", sorted(spellings.values()))


if __name__ == "__main__":
    main()
