"""Keeping the libraries that we use from reporting to their makers."""

import os
import sys


def turn_off_telemetry() -> None:
    """For this process and those that it starts, unless the user has chosen otherwise.

    Each library reads its variable as it is imported, so one that is imported already is told.
    """
    if _switch_on("ORT_DISABLE_TELEMETRY"):
        runtime = sys.modules.get("onnxruntime")
        if disable := getattr(runtime, "disable_telemetry_events", None):
            disable()  # too late for the event of its start
    # transformers and hf_xet follow the hub's setting.
    hub_switch = "HF_HUB_DISABLE_TELEMETRY"
    if _switch_on(hub_switch) and (constants := sys.modules.get("huggingface_hub.constants")):
        setattr(constants, hub_switch, True)


def _switch_on(variable: str) -> bool:
    """Set a variable to 1 if it has no value, and say whether it is 1 now."""
    if not os.environ.get(variable):
        os.environ[variable] = "1"
    return os.environ[variable] == "1"
