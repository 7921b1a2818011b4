"""What earlier releases stored and offered must keep working."""

import argparse
import contextlib
import io
import json
import re
from pathlib import Path

import pytest
from fairseq import options
from fairseq.models import ARCH_MODEL_REGISTRY

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import COMMANDS, build_parser, main
from fairseq_mmi_nat.criterion import JointCriterionConfig
from fairseq_mmi_nat.flags import flag_name
from fairseq_mmi_nat.muon import MuonConfig
from fairseq_mmi_nat.task import MmiTaskConfig

from commands import mmi_nat
from public_names import RECORD, faults, options_of, own_fields, parameters, public_names

FROZEN = Path(__file__).parent / "frozen"
OUTPUTS = {
    run: json.loads((FROZEN / name).read_text())
    for run, name in (("frozen", "outputs.json"), ("frozen_graph", "graph-outputs.json"))
}


def test_no_public_name_is_lost():
    assert list(faults(json.loads(RECORD.read_text()), public_names())) == []


@pytest.mark.parametrize(
    ("later", "fault"),
    [
        (lambda a, b, c=1, e=3, *, f=4, d=2, **flags: 0, None),
        (lambda a, b=0, c=1, d=2, **flags: 0, None),
        (lambda b, a, c=1, *, d=2, **flags: 0, "no longer takes a in place 1"),
        (lambda a, b, e=3, c=1, *, d=2, **flags: 0, "no longer takes c in place 3"),
        (lambda a, b, *, c=1, d=2, **flags: 0, "no longer takes c in place 3"),
        (lambda a, /, b, c=1, *, d=2, **flags: 0, "no longer takes a by name"),
        (lambda a, b, c=1, **flags: 0, "no longer takes d by name"),
        (lambda a, b, c=1, *, d=2: 0, "no longer takes **flags by name"),
        (lambda a, b, c, *, d=2, **flags: 0, "now requires c"),
        (lambda a, b, c=1, *, e, d=2, **flags: 0, "now requires e"),
    ],
)
def test_a_signature_may_change_only_so_that_old_calls_work(later, fault):
    recorded = {"f()": parameters(lambda a, b, c=1, *, d=2, **flags: 0)}
    assert next(faults(recorded, {"f()": parameters(later)}), None) == (fault and f"f() {fault}")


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


@pytest.mark.parametrize("name", ["graph", "chain"])
def test_the_frozen_packs_give_their_stored_outputs(name):
    stored = json.loads((FROZEN / "pack-outputs.json").read_text())
    groups = fairseq_mmi_nat.load(FROZEN / f"packs/{name}.mmi").generate(stored["sources"])
    texts, scores = zip(*stored["packs"][name], strict=True)
    assert tuple(group[0].text for group in groups) == texts
    # int8 rounds its inputs, and another CPU may round a few of them the other way.
    assert [group[0].score for group in groups] == pytest.approx(scores, abs=0.03)


@pytest.fixture
def printed_help(monkeypatch):
    """Each flag's text, in the help that a call prints."""
    monkeypatch.setenv("COLUMNS", "10000")

    def read(call, *arguments):
        with contextlib.redirect_stdout(io.StringIO()) as out, pytest.raises(SystemExit) as end:
            call(*arguments)
        assert end.value.code == 0
        entries = re.findall(r"^  (-.*?)(?:\n? {2,}([^-\s].*))?$", out.getvalue(), re.MULTILINE)
        return {name: text for names, text in entries for name in re.findall(r"-[\w-]+", names)}

    return read


def names_default(text, value, size=""):
    """Where the value is None, words may say what happens instead."""
    (stated,) = re.findall(r"\((?:default: (.+)|no default)\)$", text) or [None]
    if stated is None or value in (None, []):
        return stated is not None
    cases = stated.split("; ")
    case = next((case for case in cases if case.endswith(f" at {size} size")), cases[0])
    return re.split(", or | at ", case)[0] == ("off" if value is False else str(value))


def leaves(parser, words=()):
    """The parsers that have no subcommands, with the words that lead to them."""
    below = next((a.choices for a in parser._actions if a.nargs == argparse.PARSER), {})
    if not below:
        yield words, parser
    for name, child in below.items():
        yield from leaves(child, (*words, name))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_of_mmi_nat_gives_the_defaults(printed_help, command):
    for words, parser in leaves(build_parser(command)):
        if words[0] == command:
            texts = printed_help(main, [*words, "--help"])
            for action in options_of(parser):
                assert action.help, (words, action.dest)
                if action.option_strings and not action.required and action.dest != "help":
                    text = texts[action.option_strings[0]]
                    assert names_default(text, action.default), (words, action.default, text)


@pytest.mark.parametrize("arch", [x for x in ARCH_MODEL_REGISTRY if x.startswith("mmi_")])
def test_help_of_fairseq_train_gives_our_flags_with_the_values_that_they_get(printed_help, arch):
    def parse(*words):
        chosen = ["--task", "mmi", "--criterion", "mmi_joint", "--optimizer", "muon"]
        parser = options.get_training_parser()
        return options.parse_args_and_arch(parser, [*chosen, "--arch", arch, *words])

    texts, parsed = printed_help(parse, "--help"), parse("data")
    model = ARCH_MODEL_REGISTRY[arch].config_type
    for config in (MmiTaskConfig, JointCriterionConfig, MuonConfig, model):
        values = config.from_namespace(parsed)
        for field in own_fields(config):
            text, value = texts[flag_name(field.name)], getattr(values, field.name)
            assert names_default(text, value, arch.split("_")[-1]), (field.name, value, text)


@pytest.mark.parametrize("parser", [options.get_training_parser, options.get_generation_parser])
def test_help_of_fairseq_needs_no_architecture(printed_help, parser):
    texts = printed_help(options.parse_args_and_arch, parser(), ["--task", "mmi", "-h"])
    assert {"--mmi-lambda", "--max-tokens"} <= set(texts)
