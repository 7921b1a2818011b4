"""Non-autoregressive generation with maximum mutual information, as a fairseq plugin."""

import importlib
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_mmi_nat.errors import report_briefly

if TYPE_CHECKING:
    from fairseq_mmi_nat.hub import MmiHub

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


def load(path: str | Path, /, system: str | None = None, **flags: Any) -> "MmiHub":
    """Load a run folder, or a checkpoint that stands in one, ready to generate.

    `flags` are generation flags with underscores: `load("runs/demo", mmi_lambda=0.7)`.
    """
    register()
    return importlib.import_module(f"{__name__}.pipeline.loading").load(Path(path), system, flags)


# fairseq's --user-dir only imports the package. Other importers should not wait for fairseq.
if "fairseq" in sys.modules:
    register()
