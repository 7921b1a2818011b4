"""Makes fairseq-hydra-train build the models, and refuse the input, that fairseq-train does."""

import functools
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq.dataclass import utils as dataclass_utils

from fairseq_mmi_nat.decoding.options import GenerationFlags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.config import ARCHITECTURES, PairConfig


def _as_the_parser_would(merge: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq fills a hydra config from the model's dataclass, whichever size `_name` asks for.

    The architecture function runs after that, too late to tell a default from the user's value.
    A checkpoint stores every field, so it keeps its shape whatever its name.
    """

    @functools.wraps(merge)
    def mended(schema: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        kind = schema if isinstance(schema, type) else object  # only training gives a class
        if issubclass(kind, PairConfig):
            schema = kind.from_namespace(Namespace(**ARCHITECTURES.get(cfg._name, {})))
        elif issubclass(kind, GenerationFlags) and not cfg.get("data"):
            raise UserError("the config names no data: give task.data=RUN/data-bin")
        return merge(schema, cfg, *args, **kwargs)

    return mended


def apply() -> None:
    dataclass_utils.merge_with_parent = _as_the_parser_would(dataclass_utils.merge_with_parent)
    if Path(sys.argv[0]).name == "fairseq-hydra-train":
        # Or hydra prints a traceback itself, and no `UserError` reaches our excepthook.
        os.environ.setdefault("HYDRA_FULL_ERROR", "1")
