"""Making the plugin known to fairseq. Importing this module does not import fairseq."""

import importlib
import logging
import sys
from pathlib import Path

from fairseq_mmi_nat.errors import report_briefly

PACKAGE = "fairseq_mmi_nat"
PACKAGE_FOLDER = Path(__file__).parents[1]
"""What fairseq's commands take as --user-dir."""

# Each of these registers its classes with fairseq, or patches it, as it is imported.
_REGISTERING = (
    *("plugin.task", "plugin.criterion", "plugin.muon", "plugin.resuming"),
    *("models.nat_pair", "models.ar_pair", "models.critic"),
)


def register() -> None:
    """Patch fairseq and register our task, models, criterion and optimiser. Safe to call again."""
    # Importing fairseq would set an unconfigured root logger to print everything.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        importlib.import_module(f"{PACKAGE}.plugin.patches")
    finally:
        logging.root.removeHandler(placeholder)
    if Path(sys.argv[0]).name.startswith("fairseq-"):
        sys.excepthook = report_briefly
    for module in _REGISTERING:
        importlib.import_module(f"{PACKAGE}.{module}")
