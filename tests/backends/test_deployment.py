"""In processes of their own: pipes, an installed wheel, and an install that cannot be written."""

import os
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GRAPH, CHAIN = (ROOT / f"tests/frozen/packs/{name}.mmi" for name in ("graph", "chain"))
MMI_NAT = Path(sys.executable).with_name("mmi-nat")
PATIENCE = 300  # seconds; only a hang takes this long

RUNTIME_ALONE = """
import importlib.metadata, sys
needs = {allowed} | {{"llvmlite", "flatbuffers", "protobuf", "packaging", "fairseq_mmi_nat"}}
for module, packages in importlib.metadata.packages_distributions().items():
    if needs.isdisjoint(packages) and module not in sys.stdlib_module_names:
        sys.modules.setdefault(module, None)
from fairseq_mmi_nat.cli.main import main
sys.exit(main())
"""


def with_the_runtime_alone(*arguments, stdin=""):
    """mmi-nat where nothing but requirements-runtime.txt and what it needs can be imported."""
    allowed = re.findall(r"^\w+", (ROOT / "requirements-runtime.txt").read_text(), re.MULTILINE)
    command = [sys.executable, "-c", RUNTIME_ALONE.format(allowed=set(allowed)), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def test_packed_models_need_only_the_runtimes_requirements(frozen, tmp_path):
    for command, path in (("decode", GRAPH), ("chat", CHAIN)):
        assert with_the_runtime_alone(command, path, stdin="cat dog").stdout == "cup drum\n"
    for arguments in (["decode", frozen], ["pack", frozen, "--out", tmp_path / "a.mmi"]):
        failed = with_the_runtime_alone(*arguments)
        assert failed.returncode == 1 and re.fullmatch("mmi-nat: this needs .*\n", failed.stderr)


@pytest.mark.parametrize("model", ["pack", "run"])
def test_decode_answers_a_pipe_without_waiting_for_more(frozen, model):
    command = [MMI_NAT, "decode", *([GRAPH] if model == "pack" else [frozen, "--system", "nat"])]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:

        def answers(text, count):
            child.stdin.write(text)
            seen = b""
            while seen.count(b"\n") < count:
                assert select.select([child.stdout], [], [], PATIENCE)[0]
                seen += (more := child.stdout.read(9999))
                assert more
            return seen.decode().splitlines()

        assert answers(b"cat dog\n", 1) == ["cup drum"]
        assert answers(b"owl ant\r\n\nbee ", 2) == ["oar arch", ""]
        assert answers(b"elk\n", 1) == ["bell egg"]
        whole_buffer = b"cat dog".ljust(8191) + b"\n"
        assert answers(whole_buffer, 1) == ["cup drum".ljust(8192)]
        child.stdin.close()
        assert child.wait(PATIENCE) == 0 and child.stdout.read() == b""


def test_an_installed_wheel_answers_from_elsewhere_with_nowhere_to_write(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "fairseq_mmi_nat", source / "fairseq_mmi_nat", ignore=caches)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", "requirements-runtime.txt"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, wheel], check=True)
    shutil.rmtree(source)
    # Files where the caches' folders would go stop even root, as permissions do not.
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(wheel), "PYTHONPATH": str(site)}

    def run(*command):
        given = {"input": "Do you like music?", "capture_output": True, "text": True}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, **given)

    answer = run(site / "bin/mmi-nat", "decode")
    assert len(answer.stdout.split()) > 3 and answer.stderr.count("NUMBA_CACHE_DIR") == 1
    code = "import fairseq, fairseq_mmi_nat.plugin.generator as runs; print(runs.__file__)"
    assert run(sys.executable, "-c", code).stdout.startswith(str(site))
    assert "Apache License" in (site / "fairseq_mmi_nat/shipped/NOTICE").read_text()
