"""fairseq's commands and mmi-nat, run in this process: a new one takes seconds to start."""

import contextlib
import importlib
import io
import sys
from collections import defaultdict
from unittest import mock

import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import main

import cached_hydra

fairseq_mmi_nat.register()
mock.patch("fairseq.dataclass.utils.compose", cached_hydra.compose).start()
PLUGIN = fairseq_mmi_nat.__path__[0]
SMALL = ["--embed-dim", 32, "--ffn-dim", 64, "--attention-heads", 2, "--max-positions", 128]
SMALL += ["--dropout", 0]
AS_IT_IS = ["--no-redact", "--min-conversations", 1]


def _captured(call, stdin):
    data = stdin if isinstance(stdin, bytes) else stdin.encode()
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    given = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    with contextlib.redirect_stdout(out), mock.patch("sys.stdin", given):
        result = call()
    return result, out.buffer.getvalue().decode()


def fairseq(command, *arguments, stdin=""):
    from fairseq import checkpoint_utils

    vars(checkpoint_utils.save_checkpoint).pop("best", None)  # left by an earlier training
    with mock.patch.object(sys, "argv", [command, *map(str, arguments)]):
        return _captured(importlib.import_module(f"fairseq_cli.{command}").cli_main, stdin)[1]


def training_flags(data, folder, updates, *flags):
    return [
        *(data, "--user-dir", PLUGIN, "--save-dir", folder, "--cpu", "--task", "mmi"),
        *("--criterion", "mmi_joint", "--optimizer", "adam", "--adam-betas", "(0.9, 0.98)"),
        *("--lr", 5e-3, "--max-update", updates, "--batch-size", 32, "--num-workers", 0),
        *("--no-epoch-checkpoints", "--save-interval", 1000, "--validate-interval", 1000),
        *("--log-format", "none", *flags),
    ]


def train(data, folder, updates, *flags):
    fairseq("train", *training_flags(data, folder, updates, *flags))
    return folder / "checkpoint_last.pt"


def decay(updates):
    return ["--lr-scheduler", "polynomial_decay", "--total-num-update", updates]


def rows(output, kind):
    """The fields of fairseq's lines of one kind, such as H, per sentence in order."""
    found = defaultdict(list)
    for line in output.split("\n"):
        if line.startswith(f"{kind}-"):
            number, *fields = line[2:].split("\t")
            found[int(number)].append(fields)
    return [found[number] for number in sorted(found)]


def best_texts(output):
    return [group[0][1] for group in rows(output, "D")]


def mmi_nat(*arguments, stdin=""):
    status, output = _captured(lambda: main(list(map(str, arguments))), stdin)
    assert status == 0
    return output


def refusal(*arguments, stdin=""):
    """The one sentence with which mmi-nat fails."""
    errors = io.StringIO()
    with contextlib.redirect_stderr(errors):
        status, _ = _captured(lambda: main(list(map(str, arguments))), stdin)
    (message,) = [line for line in errors.getvalue().splitlines() if line.startswith("mmi-nat: ")]
    assert status == 1 and errors.getvalue().endswith(f"{message}\n")
    return message


def system_flags(run, system):
    return [*mmi_nat("decode", run, "--system", system, "--print-flags").splitlines(), "--cpu"]


def generate(run, system, *flags):
    return fairseq("generate", *system_flags(run, system), *flags)


def interactive(run, system, lines, *flags):
    pieces = [
        "--bpe",
        "sentencepiece",
        "--sentencepiece-model",
        run / "data-bin/sentencepiece.model",
    ]
    text = "".join(f"{line}\n" for line in lines)
    return fairseq("interactive", *system_flags(run, system), *pieces, *flags, stdin=text)


def scored(output):
    return [(text, float(score)) for group in rows(output, "D") for score, text in group]


def assert_same(found, expected):
    assert [text for text, _ in found] == [text for text, _ in expected]
    assert [s for _, s in found] == pytest.approx([s for _, s in expected], abs=1e-4)
