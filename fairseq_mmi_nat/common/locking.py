"""Keeping two commands from writing one run at once."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import portalocker

from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

LOCK_FILE = ".lock"
HELD = "MMI_NAT_HELD_RUNS"  # tells the commands that the holder starts that they may write


@contextmanager
def lock_run(folder: Path, shared: bool = False) -> Iterator[tuple[int, ...]]:
    """Yield the descriptors that hold the lock. It ends with the last process that has them.

    Single steps take it `shared`, so that they can run side by side, though not beside `train`.
    """
    path, held = folder / LOCK_FILE, os.environ.get(HELD, "")
    name = f"{folder.resolve()}\n"
    if name in held.splitlines(keepends=True) or (shared and not path.exists()):
        yield ()
        return
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("r" if shared else "a") as stream:
        kind = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        try:
            portalocker.lock(stream, kind | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked as error:
            raise UserError(
                f"another command is writing {folder}: wait for it to end, or stop it"
            ) from error
        except portalocker.LockException:
            logger.warning(f"the file system of {folder} has no locks: run one command at a time")
        os.environ[HELD] = held + name
        try:
            yield (stream.fileno(),)
        finally:
            os.environ[HELD] = held
