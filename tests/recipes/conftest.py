import functools
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def programs(tmp_path):
    """Write a stand-in for a program, which the recipes then find first."""
    (tmp_path / "bin").mkdir()

    def write(name, body):
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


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
