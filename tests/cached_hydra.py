"""A faster `hydra.compose`, for fairseq's commands and models in the tests' own process.

fairseq turns its flags into some 300 hydra overrides whenever it starts a command or opens a
model. Composing them takes half a second, which would be half the time of most tests. Here each
choice of config groups is composed once, and hydra then applies the values to a copy. Commands
that run as subprocesses use hydra itself, and test_hydra.py checks that the two agree.
"""

import copy
from functools import cache

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

_parse = cache(OverridesParser.create().parse_override)


@cache
def _compose_groups(name, groups):
    return hydra.compose(name, list(groups))


def compose(name, overrides, strict):
    parsed = list(map(_parse, overrides))
    ConfigLoaderImpl.validate_sweep_overrides_legal(parsed, RunMode.RUN, from_shell=False)
    # task=mmi chooses a group, and task.data=x gives a value.
    groups = tuple(item.input_line for item in parsed if "." not in item.key_or_group)
    values = [item for item in parsed if "." in item.key_or_group]
    cfg = copy.deepcopy(_compose_groups(name, groups))
    ConfigLoaderImpl._apply_overrides_to_config(values, cfg)
    OmegaConf.set_struct(cfg, strict)
    return cfg
