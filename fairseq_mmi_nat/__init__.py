"""Non-autoregressive generation with maximum mutual information, as a fairseq plugin."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_mmi_nat.common.telemetry import turn_off_telemetry
from fairseq_mmi_nat.errors import needing_full_install
from fairseq_mmi_nat.plugin.registration import register

if TYPE_CHECKING:
    from fairseq_mmi_nat.replies import Model

__all__ = ["load", "register"]
__version__ = "0.5.0"


def load(
    path: str | os.PathLike[str] | None = None, /, system: str | None = None, **flags: Any
) -> "Model":
    """Load a model, to `translate`, `generate`, `respond` or `rerank` with.

    Args:
        path: a run folder, a checkpoint in one, or a packed `.mmi` file. Without it, the small
            chat model that comes with the package is loaded.
        system: the named set of flags to decode with, such as "dag-mmi". The default is the best
            that the run has. A packed file holds only one.
        **flags: generation flags that hold for every call, spelt with underscores:
            `load("runs/demo", mmi_lambda=0.7)`. Two more exist here: `threads` is the number of
            cores to use, and `data` names the data-bin of a checkpoint that is outside its run.

    Returns:
        A `fairseq_mmi_nat.replies.Model`. That of a run is a fairseq hub interface too.

    Raises:
        UserError: if the path holds no model, or the model cannot serve a flag.
    """
    with needing_full_install():
        # Imported here, so that importing the package is quick.
        from fairseq_mmi_nat.run.opening import open_model

        path = flags.pop("path", None) if path is None else path
        return open_model(None if path is None else Path(path), system, flags)


# Here, since every module of the package, and so every import of theirs, comes after this one.
turn_off_telemetry()

# fairseq's --user-dir only imports the package. Other importers should not wait for fairseq.
if sys.modules.get("fairseq"):
    register()
