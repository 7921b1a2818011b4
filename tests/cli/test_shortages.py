"""A full disk or too little memory gets one true sentence, and a full log loses no answer."""

import errno
import io
import os
import subprocess
import sys
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from tqdm import tqdm

from commands import mmi_nat, refusal

GRAPH = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
MAIN = [sys.executable, "-c", "from fairseq_mmi_nat.cli.main import main; exit(main())"]


def test_a_full_temporary_folder_is_named(tmp_path):
    resource = pytest.importorskip("resource")
    (scratch := tmp_path / "scratch").mkdir()
    rows = (f"{n},{role},{'Hello. ' * 100}\n" for n in range(2500) for role in ("user", "agent"))
    (tmp_path / "a.csv").write_text("conversation_id,role,text\n" + "".join(rows))
    result = subprocess.run(
        [*MAIN, "extract", "--format", "csv", "a.csv", "--out", "out"],
        cwd=tmp_path,
        env=os.environ | {"SQLITE_TMPDIR": str(scratch)},
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10**5, 10**5)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "mmi-nat: the temporary folder is full" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "scratch"]


@pytest.mark.parametrize("command", ["decode", "chat"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EPIPE])
def test_a_log_that_cannot_be_written_loses_no_answer(command, code):
    class Failing(io.StringIO):
        def write(self, text):
            raise OSError(code, os.strerror(code))

    at_once = mock.patch("fairseq_mmi_nat.cli.streams.progress", lambda *_: tqdm(mininterval=0))
    with redirect_stderr(Failing()), at_once:
        assert mmi_nat(command, GRAPH, stdin="cat dog\nowl ant") == "cup drum\noar arch\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_warning_that_finds_the_disk_full_does_not_fail_the_command():
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full:
        command = [*MAIN, "decode", GRAPH, "--verbatim"]
        assert subprocess.check_output(command, input=b"cat " * 400, stderr=full, env=buffered)


def test_a_lack_of_memory_is_one_sentence():
    with mock.patch("fairseq_mmi_nat.cli.decode.open_model", side_effect=MemoryError):
        assert "out of memory" in refusal("decode", GRAPH)
