"""Converting what earlier releases stored in a run. No other module knows those formats.

Decoding needs only `tuned_systems`, which converts in memory, so it works on a read-only run and
needs no lock. `train` and `stage` call `migrate` while they hold the run. It deletes nothing, and
replaces each file whole, so after a kill the next call simply does the rest.

`first_defaults.json` holds the defaults and systems of the releases that did not record them.
It describes stored runs, and so must never change.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import RUN_FORMAT, STUDENTS, Run

Record = dict[str, Any]

OLD_STAMP_LENGTH = 16


@cache
def _first_defaults() -> Record:
    """Read once, since it is asked for each tuned system. Callers must not change it."""
    return json.loads(Path(__file__).with_name("first_defaults.json").read_bytes())


def tuned_systems(run: Run) -> Record:
    """Return the entries of `tuned.json`. In format 1 they held only the tuned weights."""
    entries = read_record(run.tuned, RUN_FORMAT).get("systems", {})
    try:
        for name, entry in entries.items():
            if "system_flags" not in entry:
                _add_system_flags(name, entry)
    except (AttributeError, TypeError) as error:
        raise UserError(f"{run.tuned} is damaged: restore it, or delete it and tune") from error
    return entries


def _add_system_flags(name: str, entry: Record) -> None:
    systems = _first_defaults()["systems"]
    entry.update(systems.get(name, systems["nat-fast"]))
    if name not in systems:  # nat-NAME, for a registered backward model
        model = name.removeprefix("nat-")
        entry["system_flags"] = entry["system_flags"] | {"backward_model": model}
    if name in ("ar-token-mmi", "dag-mmi", "dag-best") and entry.get("flags"):
        entry["flags"].setdefault("backward_model", "lexical")  # it was once the only one


def migrate(run: Run, write: bool) -> dict[Path, Record]:
    """Return the run's converted defaults and stage records by their paths, and `write` them."""
    converted = {}
    for name in sorted({path.stem for path in run.stages.glob("[!.]*")}):
        path = run.stages / f"{name}.json"
        record = read_record(path, RUN_FORMAT)
        if record.get("inherited") or (not record and _shell_began(run, name)):
            converted[path] = _from_shell(run, name, record)
        elif "inherited" in record:  # of format 1
            converted[path] = {key: record[key] for key in record if key != "inherited"}
    if prepare := converted.get(run.stages / "prepare.json"):
        prepare["notes"] = _survey(run, prepare)
    if converted and not run.defaults.exists():
        # First, since the converted records no longer show that the run is an old one.
        converted = {run.defaults: _defaults(run), **converted}
    for path, record in converted.items() if write else ():
        write_record(path, record, RUN_FORMAT)
    return converted


def _survey(run: Run, prepare: Record) -> Record:
    """`survey.json` describes the data that was prepared last, which may since be superseded."""
    others = (read_record(path, RUN_FORMAT) for path in run.superseded.glob("*/prepare.json"))
    stale = any(other.get("finished", 0) > prepare.get("finished", 0) for other in others)
    return {} if stale else read_record(run.stages / "survey.json")


def _shell_began(run: Run, *stages: str) -> bool:
    """The shell recipes, which came before `train`, wrote NAME.started and NAME.done."""
    return any((run.stages / f"{name}.started").exists() for name in stages)


def _defaults(run: Run) -> Record:
    """Return the defaults of the run's time, with the teacher that a shell recipe gave it."""
    first = _first_defaults()
    defaults = dict(first["defaults"])
    if _shell_began(run, "prepare") and not (run.stages / "edition").exists():
        defaults |= first["before_the_graph"]
    if _shell_began(run, *STUDENTS) and not _shell_began(run, "distill"):
        defaults["untaught_sizes"] = list(defaults["sizes"])
    elif _shell_began(run, "ar", "distill"):
        defaults["untaught_sizes"] = []
        if teacher := read_record(run.teacher).get("system"):
            defaults["teachers"] = dict.fromkeys(defaults["teachers"], teacher)
    return defaults


def _from_shell(run: Run, name: str, record: Record) -> Record:
    """Return an incomplete record, since a shell recipe stored checksums and no settings."""
    if not record:
        done = run.stages / f"{name}.done"
        words = done.read_text().split() if done.exists() else []  # checksum, size, time, process
        if len(words) == 4:
            record = {"reads": {}, "version": "-".join(words), "finished": float(words[2])}
        else:
            record = {"reads": {}, "finished": done.with_suffix(".started").stat().st_mtime}
    digests = {key: value for key, value in (record.get("settings") or {}).items() if key[0] != "-"}
    settings = digests | _shown_settings(run, name)
    distilled = settings.pop("data", None) == run.distilled_bin.name
    if distilled and _shell_began(run, "distill"):
        distill = _from_shell(run, "distill", read_record(run.stages / "distill.json", RUN_FORMAT))
        if distill["finished"] <= record["finished"]:
            record["reads"].setdefault("distill", distill.get("version", ""))
    kept = {key: record[key] for key in ("reads", "version", "finished") if key in record}
    return kept | {"settings": settings, "complete": False}


def _shown_settings(run: Run, name: str) -> Record:
    """Return the settings that can be read from a stage's output."""
    if name in ("ar", "lexical", "critic", *STUDENTS):
        return _training_flags(run, name)
    if name == "distill" and (teacher := read_record(run.teacher).get("system")):
        return {"--teacher": teacher}
    if name == "tune":
        return {"--systems": sorted(tuned_systems(run))}
    if name == "decode":
        return {"--systems": sorted({path.name.split(".")[1] for path in run.output.glob("*.*")})}
    return {f"--{name}-flags": []} if name in ("lm", "counts") else {}


def _training_flags(run: Run, name: str) -> Record:
    """Return the flags that the stage's model began with, and a student's folder of data."""
    from fairseq_mmi_nat.models.checkpoints import newest_whole, trained_with
    from fairseq_mmi_nat.plugin.registration import register

    register()
    adopted = name == "ar" and (run.folder / "ar-backward").is_dir()
    checkpoint = newest_whole(run.folder / ("ar-backward" if adopted else name))
    if checkpoint is None or not trained_with(checkpoint, "model")["arch"].startswith("mmi_"):
        return {}
    flags = trained_with(checkpoint, "model", "criterion", "optimizer", "lr_scheduler")
    others = trained_with(checkpoint, "common", "dataset", "optimization", "task")
    for key in ("seed", "max_update", "clip_norm", "required_batch_size_multiple"):
        flags[key] = others[key]
    data = {"data": Path(others["data"]).name} if name in STUDENTS else {}
    return {flag_name(key): value for key, value in flags.items()} | data


def restamp_distillation(
    run: Run, stamp: str, blocks: Path, decode_block: Callable[[int], list[str]]
) -> None:
    """Give the present teacher's `stamp` to old distilled targets and blocks, if they are its own.

    The old stamps hashed the options' internals, and cannot be computed any more. So the teacher
    decodes one block again, which must come out the same. `blocks` is the folder for its blocks.
    """
    teacher = read_record(run.teacher)
    if len(teacher.get("stamp", "")) == OLD_STAMP_LENGTH:
        targets = run.binarised("train", run.langs[1], run.distilled_bin)
        lines = decode_block(0)
        stored = (" ".join(map(str, targets[row][:-1].tolist())) for row in range(len(lines)))
        if lines == list(stored):
            write_record(run.teacher, teacher | {"stamp": stamp})
    block_size = blocks.name.rpartition("-")[2]
    for folder in blocks.parent.glob(f"{'?' * OLD_STAMP_LENGTH}-{block_size}"):
        paths = sorted(folder.glob("[0-9]*.txt"))
        with suppress(FileNotFoundError):  # another shard is moving them too
            if paths and list(read_lines(paths[0])) == decode_block(int(paths[0].stem)):
                blocks.mkdir(exist_ok=True)
                for path in paths:
                    path.replace(blocks / path.name)
