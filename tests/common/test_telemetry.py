"""Importing the package turns telemetry off. The real ONNX Runtime never runs here."""

import os
import subprocess
import sys

import pytest

SWITCHES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")
STAND_IN = """
import os
is_off = os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
def disable_telemetry_events():
    global is_off
    is_off = True
"""
LIBRARIES, PACKAGE = "onnxruntime, huggingface_hub.constants", "fairseq_mmi_nat"
REPORT = "print(onnxruntime.is_off, huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)"


@pytest.mark.parametrize("imports", [f"{PACKAGE}, {LIBRARIES}", f"{LIBRARIES}, {PACKAGE}"])
@pytest.mark.parametrize(("given", "is_off"), [(None, True), ("", True), ("0", False)])
def test_it_is_off_unless_the_user_says_otherwise(tmp_path, imports, given, is_off):
    (tmp_path / "onnxruntime.py").write_text(STAND_IN)
    program = f"import {imports}; {REPORT}"
    unset = (*SWITCHES, "DISABLE_TELEMETRY", "DO_NOT_TRACK")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {} if given is None else dict.fromkeys(SWITCHES, given)
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert printed.decode().split() == [str(is_off)] * 2
