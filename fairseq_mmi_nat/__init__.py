"""Non-autoregressive generation with maximum mutual information, as a fairseq plugin."""

import importlib
import sys
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.errors import needing_full_install
from fairseq_mmi_nat.plugin.registration import register

__all__ = ["load", "register"]


def load(path: str | Path | None = None, /, system: str | None = None, **flags: Any) -> Any:
    """Load a run folder, a checkpoint in one, a packed model, or else the shipped chat model.

    Each gives a `replies.Replier`; that of a run is a `hub.MmiHub`. `flags` are `threads`, and
    generation flags with underscores: `load("runs/demo", mmi_lambda=0.7)`.
    """
    opening = importlib.import_module(f"{__name__}.run.opening")
    with needing_full_install():
        return opening.load(None if path is None else Path(path), system, flags)


# fairseq's --user-dir only imports the package. Other importers should not wait for fairseq.
if sys.modules.get("fairseq"):
    register()
