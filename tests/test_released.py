"""What earlier releases stored and offered must keep working."""

import argparse
import inspect
import json
from dataclasses import fields
from pathlib import Path

import pytest
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import COMMANDS, build_parser
from fairseq_mmi_nat.criterion import JointCriterionConfig
from fairseq_mmi_nat.flags import flag_name
from fairseq_mmi_nat.hub import MmiHub, Reply, Token
from fairseq_mmi_nat.models.backward import BACKWARD_MODELS, BackwardModel
from fairseq_mmi_nat.models.config import ArConfig, DagConfig, NatConfig
from fairseq_mmi_nat.models.critic import CriticConfig
from fairseq_mmi_nat.muon import MuonConfig
from fairseq_mmi_nat.pipeline.systems import SYSTEMS
from fairseq_mmi_nat.runtime.model import PackedModel
from fairseq_mmi_nat.task import MmiTaskConfig

from commands import mmi_nat

FROZEN = Path(__file__).parent / "frozen"
OUTPUTS = {
    run: json.loads((FROZEN / name).read_text())
    for run, name in (("frozen", "outputs.json"), ("frozen_graph", "graph-outputs.json"))
}
CONFIGS = (MmiTaskConfig, JointCriterionConfig, NatConfig, ArConfig, CriticConfig)
CONFIGS += (DagConfig, MuonConfig)


def options_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from options_of(child)
        else:
            yield action


def own_fields(config):
    return [field for field in fields(config) if "allowed" in field.metadata]


def public_names():
    names = {
        f"mmi-nat {name}": [s for a in options_of(build_parser(name)) for s in a.option_strings]
        for name in COMMANDS
    }
    names |= {c.__name__: [flag_name(field.name) for field in own_fields(c)] for c in CONFIGS}
    names |= {c.__name__: [field.name for field in fields(c)] for c in (Reply, Token)}
    methods = dict.fromkeys((MmiHub, PackedModel), ("generate", "translate", "rerank"))
    methods[BackwardModel] = ("__init__", "loss", "score")
    calls = {f"{c.__name__}.{name}": getattr(c, name) for c in methods for name in methods[c]}
    calls["load"] = fairseq_mmi_nat.load
    names |= {name: list(inspect.signature(call).parameters) for name, call in calls.items()}
    registered = [*ARCH_MODEL_REGISTRY, *TASK_REGISTRY, *CRITERION_REGISTRY]
    names["registered"] = [name for name in registered if name.startswith("mmi")]
    return names | {"systems": list(SYSTEMS), "backward models": list(BACKWARD_MODELS)}


def test_no_public_name_is_lost():
    now = public_names()
    for group, names in json.loads((FROZEN / "public.json").read_text()).items():
        assert set(names) <= set(now[group]), group


@pytest.mark.parametrize(
    ("sample", "system"), [(run, name) for run in OUTPUTS for name in OUTPUTS[run]["systems"]]
)
def test_the_frozen_runs_give_their_stored_outputs(request, sample, system):
    frozen, stored = request.getfixturevalue(sample), OUTPUTS[sample]
    lines = "".join(f"{line}\n" for line in stored["sources"])
    output = mmi_nat("decode", frozen, "--system", system, "--json", "--cpu", stdin=lines)
    best = [json.loads(line)[0] for line in output.splitlines()]
    texts, scores = zip(*stored["systems"][system], strict=True)
    assert tuple(reply["text"] for reply in best) == texts
    assert [reply["score"] for reply in best] == pytest.approx(scores, abs=1e-3)


def test_every_flag_has_help_that_names_its_default():
    assert all("default" in f.metadata["help"] for config in CONFIGS for f in own_fields(config))
    for name in COMMANDS:
        parser = build_parser(name)
        formatter = parser._actions[-1].choices[name]._get_formatter()
        for action in options_of(parser):
            assert action.help, (name, action.dest)
            if action.option_strings and not action.required and action.dest != "help":
                assert "default" in formatter._get_help_string(action), (name, action.dest)


@pytest.mark.parametrize("name", ["graph", "chain"])
def test_the_frozen_packs_give_their_stored_outputs(name):
    stored = json.loads((FROZEN / "pack-outputs.json").read_text())
    groups = fairseq_mmi_nat.load(FROZEN / f"packs/{name}.mmi").generate(stored["sources"])
    texts, scores = zip(*stored["packs"][name], strict=True)
    assert tuple(group[0].text for group in groups) == texts
    # int8 rounds its inputs, and another CPU may round a few of them the other way.
    assert [group[0].score for group in groups] == pytest.approx(scores, abs=0.03)
