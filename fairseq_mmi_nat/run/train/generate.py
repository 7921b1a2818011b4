"""Decoding a held-out set with fairseq-generate, into RUN/output."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import read_lines, write_lines
from fairseq_mmi_nat.common.progress import StageBar
from fairseq_mmi_nat.errors import report_briefly
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import generation_arguments
from fairseq_mmi_nat.run.train.launch import Command, Launcher

BATCH_TOKENS = 2048
TEXT = re.compile(r"D-(\d+)\t[^\t]*\t?(.*)")


def generate(launcher: Launcher, run: Run, split: str, system: str, flags: Sequence[str]) -> None:
    """Write SPLIT.SYSTEM.txt, with fairseq's flags and its log beside it."""
    stem = run.folder / "output" / f"{split}.{system}"
    log, text, more = Path(f"{stem}.log"), Path(f"{stem}.txt"), ["--gen-subset", split]
    more += ["--max-tokens", str(BATCH_TOKENS)]
    if launcher.dry:  # the tuned weights are not known yet
        listing = Command(["mmi-nat", "decode", run.folder, "--system", system, *flags])
        folder, into, out = (shlex.quote(str(path)) for path in (stem.parent, log, text))
        print(f"mkdir -p {folder}")
        print(f"{listing} --print-flags | tr '\\n' '\\0' |")
        print(f"  xargs -0 {Command(['fairseq-generate', *more])} > {into}")
        print(f"grep -a '^D-' {into} | cut -c3- | sort -n | cut -f3 > {out}")
        return
    arguments = generation_arguments(run, system, flags)
    write_lines(Path(f"{stem}.flags"), arguments)
    total, done = len(run.binarised(split, run.langs[0])), 0

    def watch(line: str, bar: StageBar) -> None:
        nonlocal done
        done += line.startswith("S-")
        if done:
            bar.show(system, "lines", done, total)

    log.unlink(missing_ok=True)
    launcher.run(Command(["fairseq-generate", *more, *arguments]), log=log, watch=watch)
    rows = [row for line in read_lines(log, limit=None) if (row := TEXT.fullmatch(line))]
    best = {int(row[1]): row[2] for row in reversed(rows)}
    write_lines(text, (best[number] for number in sorted(best)))


if __name__ == "__main__":  # RUN SPLIT SYSTEM [FLAGS...], for the scripts under examples/
    sys.excepthook = report_briefly
    with (own := Launcher(Path(sys.argv[1]))).stage("decode"):
        generate(own, Run.open(own.run_folder), sys.argv[2], sys.argv[3], sys.argv[4:])
