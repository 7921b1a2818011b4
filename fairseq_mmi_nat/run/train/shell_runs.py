"""Runs that the shell recipes began. Their marks hold checksums, not settings.

So a stage of theirs is kept unless what it wrote contradicts what is asked for now.
"""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fairseq_mmi_nat.common.records import read_record
from fairseq_mmi_nat.run.folder import TEXT_FOLDER, Run
from fairseq_mmi_nat.run.steps.distill import TEACHER_RECORD
from fairseq_mmi_nat.run.steps.prepare import Corpus, Vocabulary, prepare
from fairseq_mmi_nat.run.train.corpus import Text
from fairseq_mmi_nat.run.train.recipe import EDITION, NO_TEACHER, usual_teacher
from fairseq_mmi_nat.run.train.stages import MARKS, digest


def began(run: Run, stage: str) -> bool:
    return (run.folder / MARKS / f"{stage}.started").exists()


def edition(run: Run) -> int:
    """The first trained with Adam, and had no graph, no counted table and no such file."""
    path = run.folder / MARKS / "edition"
    return 1 if began(run, "prepare") and not path.exists() else EDITION


def teacher(run: Run, dialogue: bool) -> str | None:
    """The teacher that a shell recipe had or was about to have, if one began the run."""
    if not began(run, "distill") and any(began(run, x) for x in ("dag", "nat", "nat-fast")):
        return NO_TEACHER
    if began(run, "ar") or began(run, "distill"):
        stored = read_record(run.distilled_bin / TEACHER_RECORD)
        return stored.get("system") or usual_teacher(dialogue, edition(run))
    return None


def teacher_objection(
    run: Run, name: str, flags: Sequence[str], reads: Sequence[str]
) -> str | None:
    stored = read_record(run.distilled_bin / TEACHER_RECORD).get("system", name)
    if stored != name:
        return f"--teacher is {name} and was {stored}"
    if not flags:
        return None
    marks = run.folder / MARKS
    words = "".join(f"{word}\n" for word in ("distill", name, *flags, ""))
    done = "".join(path.read_text() for x in reads if (path := marks / f"{x}.done").exists())
    stamp = subprocess.run(["cksum"], input=words + done, capture_output=True, text=True).stdout
    same = stamp.split() == (marks / "distill.started").read_text().split()
    return None if same else "--teacher-flags changed"


def _content(data_bin: Path) -> str:
    """The token ids, and the held-out text."""
    return digest(sorted([*data_bin.glob("*.bin"), *data_bin.glob(f"{TEXT_FOLDER}/*")]))


def data_bin_objection(run: Run, adopted: Path) -> str | None:
    same = not run.data_bin.exists() or _content(adopted) == _content(run.data_bin)
    return None if same else "the data changed"


def text_objection(run: Run, text: Text, encoding: str) -> str | None:
    """Whether the text, in the run's own sub-words, is the run's data."""
    if not run.data_bin.exists():
        return None
    if text.langs != run.langs or text.missing:
        return "the data changed"
    corpus = Corpus({split: text.prefix(split) for split in text.files}, *text.langs, encoding)
    with tempfile.TemporaryDirectory(".partial", ".", run.folder) as scratch:
        prepare(corpus, Vocabulary(init=run.folder), Path(scratch))
        return data_bin_objection(run, Run(Path(scratch)).data_bin)


def lacking(systems: Sequence[str], there: Sequence[str]) -> str | None:
    absent = [name for name in systems if name not in there]
    return f"it lacks {', '.join(absent)}" if absent else None
