"""Running a stage's commands: their output goes to a log, and the terminal gets one bar."""

import ctypes
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.progress import PROGRESS_LINE, WATCHED, StageBar
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

OUR_WARNING = "WARNING | fairseq_mmi_nat"  # in fairseq's log format, which our commands take too
RANK = re.compile(r"\[rank\d+\]: ")  # which torch puts before a worker's last words
OUR_ERRORS = ("mmi-nat: ", "fairseq_mmi_nat: ")
ANY_ERROR = re.compile(r"[\w.]*(?:Error|Exception)\b.*")
WORKER_KILLED = "failed (exitcode: -9)"  # torchrun, of the first worker that failed
KILLED = (
    "it was ended by SIGKILL, which the system sends when memory runs out: free some, or for a "
    "training stage lower --batch-tokens"
)
# glibc would hand each large tensor back to the system, and fault it in again a step later.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
PR_SET_PDEATHSIG = 1
GRACE_SECONDS = 30

Watcher = Callable[[str, StageBar], bool | None]
"""Sees each line of output. It ends the command by returning true."""


@dataclass(frozen=True)
class Command:
    words: Sequence[Any]
    variables: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        return " ".join([*settings, shlex.join(map(str, self.words))])


def _cause(line: str, earlier: str) -> str:
    """Return what best explains a failure: our own sentence, or else the first exception."""
    line = RANK.sub("", line)
    if line.startswith(OUR_ERRORS):
        return line.partition(": ")[2]
    if WORKER_KILLED in line:
        return KILLED
    return earlier or (error[0] if (error := ANY_ERROR.match(line)) else "")


def _end_with_parent() -> None:
    """A killed `train` must not leave its fairseq-train writing the run."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


@contextmanager
def started(command: Command, locks: Sequence[int], **streams: Any) -> Iterator[subprocess.Popen]:
    """Start a command, and end it on leaving. It is looked for beside this Python first."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    process = subprocess.Popen(
        list(map(str, command.words)),
        env={**ALLOCATOR, **os.environ, "PATH": path, **command.variables},
        pass_fds=locks,
        preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        **streams,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


class Launcher:
    """Runs the commands of a run's stages. With `dry`, it prints them instead."""

    def __init__(self, run: Path, dry: bool = False, locks: Sequence[int] = ()) -> None:
        self.run_folder, self.dry, self.locks = run, dry, locks
        self.bar: StageBar | None = None
        self._warned: set[str] = set()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        with StageBar(name) as self.bar:
            yield

    def work(self, command: Command) -> Callable[[object], None]:
        """Return the work of a stage that is one command."""
        return lambda _: self.run(command)

    def run(
        self,
        *commands: Command,
        log: Path | None = None,
        watch: Watcher | None = None,
        stdout: Any = None,
    ) -> None:
        """Run the commands side by side. `stdout` is a file that takes that stream."""
        if self.dry:
            print(*commands, sep=" &\n", end=" &\nwait\n" if len(commands) > 1 else "\n")
            return
        assert self.bar is not None
        log = log or self.run_folder / "logs" / f"{self.bar.name}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        cause = ""
        with log.open("ab", 0) as record, self._output(commands, stdout) as (lines, statuses):
            record.write("".join(f"$ {command}\n" for command in commands).encode(errors="replace"))
            for data in lines:
                line = data.decode(errors="replace").strip()
                if progress := PROGRESS_LINE.search(line):
                    self.bar.follow(progress)
                    continue
                record.write(data if line else b"")
                if OUR_WARNING in line:
                    self.warn(line.partition(OUR_WARNING)[2].partition(" | ")[2])
                cause = _cause(line, cause)
                if watch and watch(line, self.bar):
                    return
            if status := next(filter(None, statuses()), 0):
                ending = f"it was ended by {signal.Signals(-status).name}" if status < 0 else ""
                ending = KILLED if status == -signal.SIGKILL else ending
                cause = ending or cause or f"it ended with status {status}"
                raise UserError(f"the stage {self.bar.name} failed: {cause} (see {log})")

    @contextmanager
    def _output(
        self, commands: Sequence[Command], stdout: Any
    ) -> Iterator[tuple[Iterator[bytes], Callable[[], list[int]]]]:
        """The lines of all the commands, and a function that waits for their exit statuses."""
        reading, writing = os.pipe()
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout or writing, "stderr": writing}
        common = {WATCHED: "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "LOGLEVEL": "INFO"}
        with ExitStack() as stack:
            with os.fdopen(writing, "wb"):
                stack.callback(os.close, reading)
                watched = (Command(c.words, {**common, **c.variables}) for c in commands)
                running = [stack.enter_context(started(c, self.locks, **streams)) for c in watched]
            lines = stack.enter_context(os.fdopen(reading, "rb", closefd=False))
            yield lines, lambda: [process.wait() for process in running]

    def warn(self, message: str) -> None:
        if message not in self._warned and self.bar:
            self._warned.add(message)
            with self.bar.aside():
                logger.warning(message)
