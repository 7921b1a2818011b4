"""Print a run's first test turns, with each system's reply: show.py RUN SYSTEM..."""

import sys
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.common.files import read_parallel

run, names = Path(sys.argv[1]), sys.argv[2:]
files = [run / "data-bin/text/test.src", *(run / f"output/test.{name}.txt" for name in names)]
for turn, *replies in islice(read_parallel(*files), 8):
    print(f"> {turn}")
    for name, reply in zip(names, replies, strict=True):
        print(f"  {name:<10}{reply}")
    print()
