"""Non-autoregressive generation with maximum mutual information, as a fairseq plugin."""

import importlib
import logging
import sys
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.errors import needing_full_install, report_briefly

__all__ = ["load", "register"]


def register() -> None:
    """Mend fairseq and register the plugin's parts with it. Safe to call again."""
    # Importing fairseq would set an unconfigured root logger to print everything.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        importlib.import_module(f"{__name__}.compat").apply()
    finally:
        logging.root.removeHandler(placeholder)
    if Path(sys.argv[0]).name.startswith("fairseq-"):
        sys.excepthook = report_briefly
    models = (f"models.{name}" for name in ("nat_pair", "dag_pair", "ar_pair", "critic"))
    for module in ("task", "criterion", "muon", *models):
        importlib.import_module(f"{__name__}.{module}")


def load(path: str | Path | None = None, /, system: str | None = None, **flags: Any) -> Any:
    """Load a run folder, a checkpoint in one, a packed model, or else the shipped chat model.

    Each gives a `replies.Replier`; that of a run is a `hub.MmiHub`. `flags` are `threads`, and
    generation flags with underscores: `load("runs/demo", mmi_lambda=0.7)`.
    """
    opening = importlib.import_module(f"{__name__}.opening")
    with needing_full_install():
        return opening.load(None if path is None else Path(path), system, flags)


# fairseq's --user-dir only imports the package. Other importers should not wait for fairseq.
if sys.modules.get("fairseq"):
    register()
