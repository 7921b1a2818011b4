"""Every command's help names its flags with their true defaults."""

import argparse
import contextlib
import io
import re
from dataclasses import fields

import pytest
from fairseq import options
from fairseq.models import ARCH_MODEL_REGISTRY

from fairseq_mmi_nat.cli.main import COMMANDS, build_parser, main
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.plugin.criterion import JointCriterionConfig
from fairseq_mmi_nat.plugin.muon import MuonConfig
from fairseq_mmi_nat.plugin.task import MmiTaskConfig


def options_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from options_of(child)
        else:
            yield action


def own_fields(config):
    return [field for field in fields(config) if "allowed" in field.metadata]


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
