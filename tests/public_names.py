"""The public names as they are now, and what they lack of those in frozen/public.json.

`python tests/public_names.py` adds the new ones to that file, and removes none. A group is a sorted
list of names. One that ends in () is a signature, in order, with = after a parameter's name if it
has a default. An import that the docs begin to show needs a place in `IMPORTS`.
"""

import argparse
import importlib
import inspect
import json
import sys
from dataclasses import fields, is_dataclass
from itertools import takewhile
from pathlib import Path

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.optim import OPTIMIZER_REGISTRY
from fairseq.tasks import TASK_REGISTRY

from fairseq_mmi_nat.cli.main import COMMANDS, build_parser
from fairseq_mmi_nat.criterion import JointCriterionConfig
from fairseq_mmi_nat.flags import flag_name
from fairseq_mmi_nat.hub import MmiHub
from fairseq_mmi_nat.models.backward import BACKWARD_MODELS
from fairseq_mmi_nat.models.config import ArConfig, DagConfig, NatConfig
from fairseq_mmi_nat.models.critic import CriticConfig
from fairseq_mmi_nat.muon import MuonConfig
from fairseq_mmi_nat.pipeline.systems import SYSTEMS
from fairseq_mmi_nat.runtime.model import PackedModel
from fairseq_mmi_nat.task import MmiTaskConfig

PACKAGE = "fairseq_mmi_nat"
RECORD = Path(__file__).parent / "frozen/public.json"
CONFIGS = (MmiTaskConfig, JointCriterionConfig, NatConfig, ArConfig, CriticConfig)
CONFIGS += (DagConfig, MuonConfig)
IMPORTS = {  # None is all of __all__
    "": None,
    "search": None,
    "evaluation": None,
    "errors": ["UserError"],
    "files": ["read_parallel"],
    "hub": ["Reply", "Token"],
    "replies": ["NoReplies"],
    "corpora.normalise": ["NORMALISERS"],
    "syntax.orders": ["Order", "Plan", "compose", "read_orders", "write_orders"],
    "models.backward": ["BackwardModel", "register_backward_model"],
    "models.config": ["NatConfig"],
    "models.loss": ["LossTerm", "log_normaliser"],
    "tensors": ["Sentences", "Slots", "chunks"],
}


def options_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from options_of(child)
        else:
            yield action


def own_fields(config):
    return [field for field in fields(config) if "allowed" in field.metadata]


def parameters(call):
    """As in a def, without self, the types and the defaults' values."""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None)
        for p in inspect.signature(call).parameters.values()
        if p.name != "self"
    ]
    written = str(inspect.Signature(bare))[1:-1].replace("=None", "=")
    return written.split(", ") if written else []


def _is_ours(value):
    return getattr(value, "__module__", "").startswith(PACKAGE)


def _groups_of(name, value):
    if isinstance(value, tuple | dict):
        yield name, list(value)
    elif inspect.isroutine(value):
        yield f"{name}()", parameters(value)
    elif isinstance(value, type) and value not in CONFIGS and not issubclass(value, Exception):
        yield f"{name}()", parameters(value)
        own = {x for base in filter(_is_ours, value.__mro__) for x in vars(base) if x[0] != "_"}
        yield (
            name,
            [*own, *(field.name for field in (fields(value) if is_dataclass(value) else ()))],
        )
        for member in own:
            if inspect.isroutine(method := getattr(value, member)) and callable(method):
                yield f"{name}.{member}()", parameters(method)


def public_names():
    names = {
        f"mmi-nat {name}": [s for a in options_of(build_parser(name)) for s in a.option_strings]
        for name in COMMANDS
    }
    names |= {c.__name__: [flag_name(field.name) for field in own_fields(c)] for c in CONFIGS}
    for path, listed in IMPORTS.items():
        module = importlib.import_module(f"{PACKAGE}.{path}".rstrip("."))
        names[module.__name__] = [x for x in listed or module.__all__ if hasattr(module, x)]
        for name in names[module.__name__]:
            names.update(_groups_of(f"{path}.{name}".lstrip("."), getattr(module, name)))
    for model in (MmiHub, PackedModel):
        for name in ("generate", "translate", "rerank"):
            names[f"{model.__name__}.{name}()"] = parameters(getattr(model, name))
    registries = (ARCH_MODEL_REGISTRY, TASK_REGISTRY, CRITERION_REGISTRY, OPTIMIZER_REGISTRY)
    names["registered"] = [name for known in registries for name in known if _is_ours(known[name])]
    return names | {"systems": list(SYSTEMS), "backward models": list(BACKWARD_MODELS)}


def _calls(signature):
    """What a caller may rely on, and the parameters that a caller must give."""
    names = [word.rstrip("=") for word in signature]
    ordered = [name for name in takewhile(lambda x: x[0] != "*", names) if name != "/"]
    ordered += [name for name in names if name[0] == "*" and name[1:2].isalpha()]
    by_name = names[names.index("/") + 1 :] if "/" in names else names
    allowed = {f"{name} in place {place}" for place, name in enumerate(ordered, 1)}
    allowed |= {f"{name} by name" for name in by_name if name[0] != "*" or name[:2] == "**"}
    return allowed, {word for word in signature if word.isidentifier()}


def faults(recorded, now):
    """How `now` would break a caller of what was recorded. Additions are no fault."""
    for group, names in recorded.items():
        if group not in now:
            yield f"{group} is gone"
        elif group.endswith("()"):
            (allowed, needed), (allows, needs) = _calls(names), _calls(now[group])
            yield from (f"{group} no longer takes {lost}" for lost in sorted(allowed - allows))
            yield from (f"{group} now requires {name}" for name in sorted(needs - needed))
        else:
            yield from (f"{group} has lost {name}" for name in names if name not in now[group])


def record():
    now = public_names()
    if found := list(faults(json.loads(RECORD.read_text()), now)):
        sys.exit("\n".join(found))
    lines = (
        f' "{group}": {json.dumps(names if group.endswith("()") else sorted(set(names)))}'
        for group, names in sorted(now.items())
    )
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
