"""Gives an architecture its sizes under fairseq-hydra-train too."""

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from fairseq_mmi_nat.models.config import ARCHITECTURES, PairConfig


def default_to_the_named_size(merge: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq fills a hydra config from the model's dataclass, whichever size `_name` asks for.

    The architecture function runs after that, too late to tell a default from the user's value.
    A checkpoint stores every field, so it keeps its shape whatever its name.
    """

    @functools.wraps(merge)
    def mended(defaults: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(defaults, type) and issubclass(defaults, PairConfig):
            defaults = defaults.from_namespace(Namespace(**ARCHITECTURES.get(cfg._name, {})))
        return merge(defaults, cfg, *args, **kwargs)

    return mended
