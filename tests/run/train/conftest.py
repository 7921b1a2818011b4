import functools
import http.server
import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import one_process
import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.train import launch, plan

from commands import mmi_nat

FROZEN = Path(__file__).parents[2] / "frozen"
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def train(caplog, monkeypatch, tmp_path):
    """Call `mmi-nat train` in the test's folder, and return each stage's heading by its name."""
    monkeypatch.chdir(tmp_path)

    def call(*flags):
        caplog.clear()
        with caplog.at_level(logging.INFO, "fairseq_mmi_nat"):
            call.output = mmi_nat("train", "--cpu", "--fp32", "--tune-lines", 8, *flags)
        headings = (line[3:] for line in caplog.messages if line.startswith("== "))
        return dict(line.partition(": ")[::2] for line in headings)

    return call


@pytest.fixture
def in_process(monkeypatch):
    """The stages' commands really run, but in this process, since a new one takes seconds."""
    monkeypatch.setattr(launch.Launcher, "run", one_process.run)


@pytest.fixture
def calls(monkeypatch):
    """The stages' commands, which only leave something where their output belongs."""
    made = []

    def run(launcher, *commands, **_):
        if launcher.dry:
            return
        made.extend(str(command).replace("=", " ") for command in commands)
        folder, name = launcher.run_folder, launcher.bar.name
        if (folder / "fail").exists() and name == (folder / "fail").read_text():
            raise UserError("failed")
        files = {"counts": "counts.npz", "lm": "lm.arpa", "report": "results.json"}
        if name == "prepare":
            shutil.copytree(FROZEN / "run/data-bin", folder / "data-bin", dirs_exist_ok=True)
        elif name in files:
            (folder / files[name]).write_text("{}")
        elif name == "tune":
            (folder / "tuned.json").write_text('{"format": 1}')
        else:
            place = {"distill": "data-bin-distilled", "decode": "output"}.get(name, name)
            (folder / place).mkdir(exist_ok=True)
            shutil.copy(FROZEN / "run/ar/checkpoint_best.pt", folder / place / "checkpoint_last.pt")

    monkeypatch.setattr(launch.Launcher, "run", run)
    monkeypatch.setattr(plan.Planner, "_generate", lambda planner, _: run(planner.launcher))
    return made


@pytest.fixture
def programs(tmp_path):
    """Write a stand-in for a program, which the recipes then find first."""
    (tmp_path / "bin").mkdir()

    def write(name, body):
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


@pytest.fixture
def quick_stages(programs, tmp_path):
    """As `in_process`, for the `mmi-nat train` that a recipe starts."""
    one_process.install(tmp_path / "bin")


@pytest.fixture
def recipe(tmp_path):
    def call(script, *arguments, status=0, **variables):
        path = os.pathsep.join(
            [str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        )
        own = {"PATH": path, "GPUS": "0", "TUNE_LINES": "8", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            ["bash", EXAMPLES / script, *map(str, arguments)],
            env=os.environ | own | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr[-3000:]
        return done

    return call


@pytest.fixture
def mirror(tmp_path):
    """A folder, and the local address that serves it."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
