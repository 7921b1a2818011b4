"""`mmi-nat`, with the commands of `train` run in its own process: a new one takes seconds."""

import logging
import multiprocessing
import shlex
import sys


def run(launcher, *commands, log=None, watch=None, stdout=None):
    """Stands in for `Launcher.run`."""
    from commands import fairseq, mmi_nat

    for command in commands:
        program, *words = map(str, command.words)
        ours = program == "mmi-nat"
        output = mmi_nat(*words) if ours else fairseq(program.removeprefix("fairseq-"), *words)
        for loader in multiprocessing.active_children():  # a fork holds the run's lock too
            loader.kill()
            loader.join()
        if stdout:
            stdout.write(output)
        if log:
            log.write_text(output)


def install(folder):
    """Write it into a folder that scripts will search first."""
    program = folder / "mmi-nat"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, __file__])} "$@"\n')
    program.chmod(0o755)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    from fairseq_mmi_nat.cli.main import main
    from fairseq_mmi_nat.run.train.launch import Launcher

    Launcher.run = run
    sys.exit(main())
