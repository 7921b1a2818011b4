"""Peak memory and CPU time of `mmi-nat extract` on generated corpora of two sizes (Linux)."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WORDS = "so what would you say to number {} ?"
LINE = {
    "li2016": lambda n: f"2 3 4 5 6 7 8 {n % 90 + 1} 9|9 8 7 6 5 4 3 2 1",
    "opus": lambda n: "<s>" + "".join(f"<w>{w}</w>" for w in WORDS.format(n).split()) + "</s>",
    "lines": WORDS.format,
    "dailydialog": lambda n: f"{WORDS.format(n)} __eou__ " * 2,
    "iwslt": WORDS.format,
    "parallel": WORDS.format,
    "tsv": lambda n: f"{WORDS.format(n)}\t{WORDS.format(n)}",
    "csv": lambda n: f'{n // 10},{"ab"[n % 2]},"{WORDS.format(n)}"',
    "parlai": lambda n: f"1 {WORDS.format(n)}\t{WORDS.format(n)}",
    "jsonl": lambda n: json.dumps(
        [{"role": role, "content": WORDS.format(n)} for role in ("user", "assistant")]
    ),
}
CASES = [
    *([name] for name in LINE if name != "csv"),
    ["csv", "--conversation-field", "1", "--role-field", "2", "--text-field", "3"],
    ["lines", "--normalise", "li2016"],
    ["tsv", "--split", "valid=2000,test=2000,train=rest"],
]
MAIN = "import sys; from fairseq_mmi_nat.cli.main import main; sys.exit(main())"


def measure(case: list[str], pairs: int) -> tuple[float, float]:
    """Return megabytes and CPU seconds."""
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name, "corpus.src")
        with corpus.open("w") as stream:
            stream.write("<document>" if case[0] == "opus" else "")
            stream.writelines(f"{LINE[case[0]](n)}\n" for n in range(pairs))
            stream.write("</document>" if case[0] == "opus" else "")
        corpus.with_suffix(".tgt").hardlink_to(corpus)
        Path(name, "movie_25000").write_text("".join(f"word{n}\n" for n in range(25000)))
        flags = ["--format", *case, "--out", f"{name}/out"]
        command = [sys.executable, "-c", MAIN, "extract", str(corpus), *flags]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"extract failed with {' '.join(flags)}")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30000, help="size of the smaller corpus")
    pairs = parser.parse_args().pairs
    print(f"| Format | MB, {pairs:,} pairs | MB, {10 * pairs:,} pairs | Pairs a CPU second |")
    print("|---|---|---|---|")
    for case in CASES:
        (small, _), (large, seconds) = measure(case, pairs), measure(case, 10 * pairs)
        rate = round(10 * pairs / seconds, -3)
        print(f"| `{' '.join(case)}` | {small:.1f} | {large:.1f} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
