"""`mmi-nat serve`, from its refusals to SIGTERM."""

import json
import re
import signal
import subprocess
import sys

import pytest

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.service.access import KEY_VARIABLE, read_key

from serving import JSON, KEY, PACKS, PATIENCE, Served, received, wait_until

# On SIGUSR1 it prints how many functions numba has compiled or loaded.
WITHOUT_TORCH = """
import signal, sys
sys.modules.update(torch=None, fairseq=None)
from numba.core.registry import CPUDispatcher
from fairseq_mmi_nat.cli.main import main

def count(*_):
    modules = [x for name, x in sys.modules.items() if name.startswith("fairseq_mmi_nat")]
    found = {x for module in modules for x in vars(module).values() if type(x) is CPUDispatcher}
    print(sum(len(x.signatures) for x in found), flush=True)

signal.signal(signal.SIGUSR1, count)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.fixture
def refusal(capsys):
    def sentence(*arguments):
        assert main(["serve", str(PACKS / "graph.mmi"), "--port", "0", *map(str, arguments)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return sentence


def test_another_address_needs_a_key(refusal, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)  # nothing may be opened
    for host in ("0.0.0.0", "::", "", "a.example"):
        assert "needs an API key" in refusal("--host", host)
    monkeypatch.setenv(KEY_VARIABLE, " ")
    assert "holds no API key" in refusal("--host", "0.0.0.0")


def test_a_key_file_wins_over_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv(KEY_VARIABLE, "other")
    (path := tmp_path / "key").write_text(f"{KEY}\r\n")
    assert (read_key(path), read_key(None)) == (KEY, "other")


def test_what_stops_the_start_is_one_sentence(refusal, server, monkeypatch):
    assert f"port {server.port} (address already in use)" in refusal("--port", server.port)
    assert "from 0 to 65535" in refusal("--port", 65536)
    assert "--nbset is no generation flag" in refusal("--nbset", 3)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[serve]'" in refusal()


def is_closed(served):
    try:
        with served.connect() as connection:
            connection.connect()
    except ConnectionError:
        return True
    return False


def test_without_torch_it_starts_warm_logs_no_text_and_finishes_on_sigterm():
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", "--port", "0", "--nbest", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as child:

        def compiled():
            child.send_signal(signal.SIGUSR1)
            return int(child.stdout.readline())

        try:
            line = next(line for line in child.stderr if line.startswith("Serving"))
            served = Served(int(re.search(r"'chat' at http://127.0.0.1:(\d+)$", line)[1]))
            assert served.get("/health?secret").status == 200
            warm = compiled()
            for search in ({}, {"varied": True}, {"sampling": True, "sampling_topp": 0.9}):
                for words in ({}, {"ban_words": ["no"]}, {"prefix": "Zebra"}):
                    assert served.post("/api/replies", turns=["Hi"], **search, **words).json[
                        "replies"
                    ]
            assert served.post("/api/rerank", turns=["Hi"], candidates=["secret"]).status == 200
            assert compiled() == warm > 0

            both = dict.fromkeys(["ban_words", "require_words"], ["secret"])
            assert "'secret'" in served.post("/api/replies", turns=["Hi"], **both).json["reason"]
            assert served.post("/api/secret", secret=1).status == 404

            body = json.dumps({"turns": ["Hi"]}).encode()
            with served.connect() as connection:
                connection.request(
                    "POST", "/api/replies", b"", JSON | {"Content-Length": len(body)}
                )
                served.get("/health")  # which is answered after that was accepted
                child.terminate()
                wait_until(lambda: is_closed(served))
                connection.send(body)
                assert len(received(connection).json["replies"]) == 2
            assert child.wait(PATIENCE) == 0
            assert child.stdout.read() + child.stderr.read() == ""
        finally:
            child.kill()
