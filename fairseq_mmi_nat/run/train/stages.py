"""A run's record of its stages: each is kept while its settings and its inputs stay the same."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import is_vacant, read_blocks, remove
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

MARKS = "stages"
SUPERSEDED = "superseded"
SHELL_MARKS = (".started", ".done")


def digest(paths: Iterable[Path]) -> str:
    """Of the files' content alone, whatever their names and whether or not they are gzipped."""
    found = hashlib.sha256()
    for path in paths:
        for data in read_blocks(path):
            found.update(data)
        found.update(b"\0")
    return found.hexdigest()[:16]


@dataclass(frozen=True)
class Mark:
    settings: dict[str, Any] | None  # the shell recipes did not record them
    reads: dict[str, str]  # the versions of the stages that it read
    version: str = ""  # new each time that the stage is finished
    finished: float = 0.0
    inherited: bool = False  # started by a shell recipe, with settings of its own


@dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[[Mark], None]
    settings: dict[str, Any] = field(default_factory=dict)  # all that its result depends on
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # in the run; set aside when the stage starts afresh
    product: Path | None = None  # without which it is not done
    precious: bool = True  # whether someone else's files in its place stop it
    objection: Callable[[], str | None] | None = None  # why a shell recipe's result will not do


class Ledger:
    """With `dry`, it decides as usual and changes nothing."""

    def __init__(self, run: Path, dry: bool = False, say: Callable[[str], None] = logger.info):
        self.run, self.dry, self.say = run, dry, say
        self._marks: dict[str, Mark | None] = {}

    def _path(self, name: str, suffix: str = ".json") -> Path:
        return self.run / MARKS / f"{name}{suffix}"

    def mark(self, name: str) -> Mark | None:
        if name not in self._marks:
            stored = read_record(self._path(name))
            self._marks[name] = Mark(**stored) if stored else self._shell_mark(name)
        return self._marks[name]

    def _shell_mark(self, name: str) -> Mark | None:
        started, done = (self._path(name, suffix) for suffix in SHELL_MARKS)
        if not started.exists():
            return None
        words = done.read_text().split() if done.exists() else []  # checksum, size, time, process
        if len(words) < 4:
            return Mark(None, {}, "", started.stat().st_mtime, inherited=True)
        return Mark(None, {}, "-".join(words), float(words[2]), inherited=True)

    def is_done(self, name: str) -> bool:
        return bool((mark := self.mark(name)) and mark.version)

    def _store(self, name: str, mark: Mark) -> Mark:
        if not self.dry and mark != self.mark(name):
            write_record(self._path(name), asdict(mark))
        self._marks[name] = mark
        return mark

    def perform(self, stage: Stage, force: bool = False) -> None:
        """Skip the stage, resume it or start it, and say which."""
        read = {name: mark for name in stage.reads if (mark := self.mark(name)) and mark.version}
        wanted = Mark(stage.settings, {name: mark.version for name, mark in read.items()})
        mark, note = self.mark(stage.name), ""
        reason = "--force is given" if force else mark and _outdated(stage, mark, read)
        if mark and not reason:
            inherited = mark.inherited and stage.objection is not None
            note = ", as a shell recipe began it" * (mark.settings != stage.settings)
            mark = replace(mark, settings=stage.settings, reads=wanted.reads, inherited=inherited)
            note = f": {'done already' if mark.version else 'resuming'}{note}"
        else:
            if not mark and not force and stage.precious:
                self._refuse_foreign(stage)
            earlier = None if force else self._find_superseded(stage, wanted)
            moved = self._supersede(stage.name, stage.writes)
            mark = self._restore(stage, earlier) if earlier else wanted
            if earlier:
                note = f": taken back from {earlier}, which has these settings"
            elif reason and self.mark(stage.name):
                note = f": afresh, since {reason}"
            note += f"{';' if note else ':'} its old output moves to {moved}" * bool(moved)
        self._store(stage.name, mark)
        self.say(f"== {stage.name}{note}")
        if not mark.version:
            stage.work(mark)
            self._store(stage.name, replace(mark, version=uuid.uuid4().hex, finished=time.time()))

    def retire(self, name: str, writes: tuple[str, ...], source: str) -> None:
        """Set aside a stage that the plan lacks, if the stage that it came from was redone."""
        mark, newer = self.mark(name), self.mark(source)
        if mark and newer and _changed_inputs(mark, {source: newer}):
            self._marks[name] = None
            if moved := self._supersede(name, writes):
                self.say(f"== {name}: moves to {moved}, since its input from {source} changed")

    def _outputs(self, writes: tuple[str, ...]) -> list[Path]:
        return [self.run / name for name in writes if not is_vacant(self.run / name)]

    def _refuse_foreign(self, stage: Stage) -> None:
        for path in self._outputs(stage.writes):
            raise UserError(
                f"{path} was not made by a stage: give another --out, or "
                f"--stage {stage.name} --force to move it to {self.run / SUPERSEDED}"
            )

    def _supersede(self, name: str, writes: tuple[str, ...]) -> Path | None:
        """Set the stage's output aside with its marks, and say where if there was any."""
        outputs = self._outputs(writes)
        moment = f"{time.strftime('%Y%m%d-%H%M%S')}.{uuid.uuid4().hex[:4]}"
        folder = self.run / SUPERSEDED / f"{name}.{moment}"
        if not self.dry:
            if outputs:
                folder.mkdir(parents=True)
            for path in outputs:
                path.replace(folder / path.name)
            for path in (self.run / MARKS).glob(f"{name}.*"):
                path.replace(folder / path.name) if outputs else path.unlink()
        return folder if outputs else None

    def _find_superseded(self, stage: Stage, wanted: Mark) -> Path | None:
        """A flag that was changed by mistake, and changed back, costs no training."""
        for path in sorted(self.run.glob(f"{SUPERSEDED}/*/{stage.name}.json"), reverse=True):
            mark = Mark(**read_record(path))
            if (mark.settings, mark.reads) == (wanted.settings, wanted.reads):
                return path.parent
        return None

    def _restore(self, stage: Stage, folder: Path) -> Mark:
        mark = Mark(**read_record(folder / f"{stage.name}.json"))
        if not self.dry:
            for path in sorted(folder.iterdir(), key=lambda path: path.name in stage.writes):
                place = self.run / ("" if path.name in stage.writes else MARKS) / path.name
                remove(place)
                path.replace(place)
            folder.rmdir()
        return mark


def _changed_inputs(mark: Mark, read: dict[str, Mark]) -> list[str]:
    """Those of the finished stages that are not as they were when the marked one read them."""
    if mark.settings is None:
        return [name for name, other in read.items() if other.finished > mark.finished]
    return [name for name, other in read.items() if mark.reads.get(name) != other.version]


def _outdated(stage: Stage, mark: Mark, read: dict[str, Mark]) -> str | None:
    """Why the stage's earlier work no longer serves."""
    if changed := [*_changed_inputs(mark, read), *(x for x in mark.reads if x not in read)]:
        return f"its input from {' and '.join(changed)} changed"
    if mark.version and stage.product and not stage.product.exists():
        return f"{stage.product} is gone"
    if mark.settings == stage.settings:
        return None
    if mark.inherited:
        return stage.objection() if stage.objection else None
    old, new = mark.settings or {}, stage.settings
    values = ((name, old.get(name), new.get(name)) for name in old | new)
    return ", ".join(describe_change(name, was, now) for name, was, now in values if was != now)


def describe_change(name: str, old: Any, new: Any) -> str:
    """Settings that are flags show their values. The others are digests."""
    if not name.startswith("-"):
        return f"{name} changed"
    return f"{name} is {_shown(new)} and was {_shown(old)}"


def _shown(value: Any) -> str:
    if value in (None, []):
        return "the default"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
