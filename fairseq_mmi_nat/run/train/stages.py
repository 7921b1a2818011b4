"""Stages and their records: a stage is kept while its settings and its inputs stay the same."""

import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.files import is_vacant, remove
from fairseq_mmi_nat.common.records import from_record, read_record, write_record
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import RUN_FORMAT, Run
from fairseq_mmi_nat.run.migrate import migrate

logger = logging.getLogger(__name__)

Settings = dict[str, Any]
"""A key is a flag, or else the description of a digest, such as "the data"."""


@dataclass(frozen=True)
class StageRecord:
    """The content of `stages/NAME.json`, which is written when the stage starts and ends."""

    settings: Settings
    reads: dict[str, str]  # the versions of the stages that it read
    version: str = ""  # empty until the stage is finished, and new each time that it is
    finished: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)
    complete: bool = True
    """If not, only some settings and inputs are known, and the stage is kept unless one differs."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    work: Callable[[StageRecord], None]
    settings: Settings = field(default_factory=dict)  # all that its result depends on
    asked: Settings | None = None  # the settings that the user chose, if those are not all
    reads: tuple[str, ...] = ()  # the names of other stages
    writes: tuple[str, ...] = ()  # in the run; set aside when the stage starts afresh
    product: Path | None = None  # without which it is not done
    protects_files: bool = True  # whether it is refused if files that it did not write are there
    notes: dict[str, Any] = field(default_factory=dict)  # stored for later plans


class Decision(NamedTuple):
    record: StageRecord  # the one to go on with
    message: str
    afresh: bool = False  # whether the stage's present output is set aside
    restore_from: Path | None = None


class StageRunner:
    """Skips, resumes or starts the stages of a run. With `dry`, it changes no file."""

    def __init__(self, run: Run, dry: bool = False, say: Callable[[str], None] = logger.info):
        self.run = run
        self.dry = dry
        self.say = say
        self._entries = migrate(run, write=not dry)  # a dry run keeps its changes here

    def read(self, path: Path) -> dict[str, Any]:
        """Return the entries of one of the run's records, in the present format."""
        return self._entries[path] if path in self._entries else read_record(path, RUN_FORMAT)

    def write(self, path: Path, entries: dict[str, Any]) -> None:
        if not self.dry and entries != self.read(path):
            write_record(path, entries, RUN_FORMAT)
        self._entries[path] = entries

    def _path(self, name: str) -> Path:
        return self.run.stages / f"{name}.json"

    def _record_at(self, path: Path) -> StageRecord | None:
        entries = self.read(path)
        return from_record(StageRecord, entries, path) if entries else None

    def finished(self, name: str) -> StageRecord | None:
        record = self._record_at(self._path(name))
        return record if record and record.version else None

    def perform(self, stage: Stage, force: bool = False) -> None:
        """Decide what the stage needs, say so, and do it."""
        decision, path = self._decide(stage, force), self._path(stage.name)
        messages = [decision.message]
        if decision.afresh and (folder := self._supersede(stage.name, stage.writes)):
            messages.append(f"its old output moves to {folder}")
        if decision.restore_from and not self.dry:
            self._restore(stage, decision.restore_from)
        record = replace(decision.record, notes=stage.notes)
        self.write(path, asdict(record))
        message = "; ".join(filter(None, messages))
        self.say(f"== {stage.name}: {message}" if message else f"== {stage.name}")
        if not record.version:
            stage.work(record)
            self.write(
                path, asdict(record) | {"version": uuid.uuid4().hex, "finished": time.time()}
            )

    def _decide(self, stage: Stage, force: bool) -> Decision:
        inputs = {name: record for name in stage.reads if (record := self.finished(name))}
        fresh = StageRecord(stage.settings, {name: read.version for name, read in inputs.items()})
        record = self._record_at(self._path(stage.name))
        if force:
            return Decision(fresh, "afresh, since --force is given" if record else "", afresh=True)
        reason = _why_outdated(stage, record, inputs) if record else ""
        if record and not reason:
            return _keep(stage, replace(record, reads=fresh.reads))
        if not record and stage.protects_files and (foreign := self._outputs(stage.writes)):
            raise UserError(
                f"{foreign[0]} was not made by a stage: give another --out, or "
                f"--stage {stage.name} --force to move it to {self.run.superseded}"
            )
        # A flag that was changed by mistake, and changed back, costs no training.
        for path in sorted(self.run.superseded.glob(f"*/{stage.name}.json"), reverse=True):
            earlier = self._record_at(path)
            if not earlier or _changes(stage, earlier) or _unchecked(stage, earlier):
                continue
            if earlier.reads == fresh.reads:
                message = f"taken back from {path.parent}, which has these settings"
                return Decision(earlier, message, afresh=True, restore_from=path.parent)
        return Decision(fresh, reason and f"afresh, since {reason}", afresh=True)

    def retire(self, name: str, writes: tuple[str, ...], source: str) -> None:
        """Set aside a stage that the plan lacks, if the stage `source` was redone since it ran."""
        record, newer = self._record_at(self._path(name)), self.finished(source)
        outdated = record and newer and _changed_inputs(record, {source: newer})
        if outdated and (folder := self._supersede(name, writes)):
            self.say(f"== {name}: moves to {folder}, since its input from {source} changed")

    def _outputs(self, writes: tuple[str, ...]) -> list[Path]:
        return [path for name in writes if not is_vacant(path := self.run.folder / name)]

    def _supersede(self, name: str, writes: tuple[str, ...]) -> Path | None:
        """Set the stage's output aside with its record, and return where, if there was any."""
        outputs = self._outputs(writes)
        moment = f"{time.strftime('%Y%m%d-%H%M%S')}.{uuid.uuid4().hex[:4]}"
        folder = self.run.superseded / f"{name}.{moment}"
        self._entries[self._path(name)] = {}
        records = sorted(self.run.stages.glob(f"{name}.*"), key=lambda path: path.suffix == ".json")
        for path in () if self.dry else [*outputs, *records]:
            if outputs:
                folder.mkdir(parents=True, exist_ok=True)
                path.replace(folder / path.name)
            else:
                path.unlink()
        return folder if outputs else None

    def _restore(self, stage: Stage, folder: Path) -> None:
        for path in sorted(folder.iterdir(), key=lambda path: path.name in stage.writes):
            place = (self.run.folder if path.name in stage.writes else self.run.stages) / path.name
            remove(place)
            path.replace(place)
        folder.rmdir()


def _keep(stage: Stage, record: StageRecord) -> Decision:
    message = "done already" if record.version else "resuming"
    if record.complete:
        return Decision(replace(record, settings=stage.settings), message)
    if unknown := _unchecked(stage, record):
        message += f", with no record of {', '.join(unknown)} to check (--force redoes it)"
    # A flag may come and go between calls, but the files can be watched from now on.
    digests = {name: value for name, value in unknown.items() if not name.startswith("-")}
    return Decision(replace(record, settings=record.settings | digests), message)


def _unchecked(stage: Stage, record: StageRecord) -> Settings:
    """Return the settings that the user chose, and of which an incomplete record knows nothing."""
    asked = {} if record.complete else _asked(stage)
    return {name: value for name, value in asked.items() if value and name not in record.settings}


def _asked(stage: Stage) -> Settings:
    return stage.settings if stage.asked is None else stage.asked


def _changed_inputs(record: StageRecord, inputs: dict[str, StageRecord]) -> list[str]:
    """Return the names of the `inputs` that were redone since the recorded stage read them."""
    return [
        name
        for name, read in inputs.items()
        if record.reads.get(name) != read.version
        and (record.complete or name in record.reads or read.finished > record.finished)
    ]


def _why_outdated(stage: Stage, record: StageRecord, inputs: dict[str, StageRecord]) -> str:
    """Return why the stage's earlier work no longer serves, or nothing if it does."""
    dropped = [name for name in record.reads if name not in inputs]
    if changed := [*_changed_inputs(record, inputs), *dropped]:
        return f"its input from {' and '.join(changed)} changed"
    if record.version and stage.product and not stage.product.exists():
        return f"{stage.product} is gone"
    return ", ".join(_changes(stage, record))


def _changes(stage: Stage, record: StageRecord) -> list[str]:
    """Describe each setting that differs from the recorded one."""
    old, new = record.settings, stage.settings if record.complete else _asked(stage)
    names = list(old | new) if record.complete else [name for name in new if name in old]
    if not record.complete and "--systems" in names and {*new["--systems"]} < {*old["--systems"]}:
        names.remove("--systems")  # such a record lists all that have output, whoever made it
    return [
        f"{name} is {_shown(new.get(name))} and was {_shown(old.get(name))}"
        if name.startswith("-")
        else f"{name} changed"
        for name in names
        if old.get(name) != new.get(name)
    ]


def _shown(value: Any) -> str:
    if value in (None, []):
        return "the default"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
