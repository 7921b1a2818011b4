"""fairseq-hydra-train against fairseq-train."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import pytest
import torch
from fairseq import models, options
from fairseq.dataclass.initialize import add_defaults, hydra_init
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental import compose as plain_compose
from omegaconf import OmegaConf

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.config import SIZES
from fairseq_mmi_nat.models.nat_pair import NatPair

from commands import PLUGIN, best_texts, generate, mmi_nat
from toys import task

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # hydra's, about fairseq's calls
EXAMPLES = Path(__file__).parents[2] / "examples/hydra"
ARCHITECTURES = [
    f"mmi_{kind}{size}"
    for kind in ("nat", "dag", "ar")
    for size in ("", *(f"_{name}" for name in SIZES))
]


def by_hydra(*overrides, folder=EXAMPLES, name="ar"):
    """The config with which fairseq-hydra-train would set to work."""
    GlobalHydra.instance().clear()
    hydra_init(name)
    with initialize_config_dir(str(folder), version_base="1.1"):
        cfg = compose(name, list(overrides))
    cfg = OmegaConf.create(OmegaConf.to_container(cfg, resolve=True, enum_to_str=True))
    add_defaults(cfg)
    return cfg


def by_flags(*flags):
    words = ["data", "--task", "mmi", "--criterion", "mmi_joint", "--optimizer", "muon", *flags]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    cfg = convert_namespace_to_omegaconf(args)
    add_defaults(cfg)
    return cfg


def shape(cfg):
    """What the model would be built from."""
    kind = models.ARCH_MODEL_REGISTRY[cfg.model._name]
    with mock.patch.object(kind, "__init__", lambda model, cfg, *_: vars(model).update(cfg=cfg)):
        return asdict(models.build_model(cfg.model, task()).cfg) | {"_name": None}


def hydra_train(name, *overrides, folder):
    command = [Path(sys.executable).with_name("fairseq-hydra-train"), "--config-dir", EXAMPLES]
    command += ["--config-name", name, f"common.user_dir={PLUGIN}", "common.cpu=true", *overrides]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("arch", [*ARCHITECTURES, "mmi_critic"])
def test_an_architecture_is_the_same_by_either_route(arch):
    assert shape(by_hydra("task.data=x", f"model._name={arch}")) == shape(by_flags("--arch", arch))


@pytest.mark.parametrize("arch", ["mmi_dag_tiny", "mmi_critic", "transformer"])
def test_the_tests_cached_hydra_gives_what_hydra_gives(arch):
    for more in (["--lr", "0.1,0.2", "--save-dir", "it's é, [$1]"], ["--mmi-lambda", "0.3"], []):
        cached = by_flags("--arch", arch, *more)
        with mock.patch("fairseq.dataclass.utils.compose", plain_compose):
            assert by_flags("--arch", arch, *more) == cached


def test_given_values_win_even_where_they_are_the_papers(tmp_path):
    (tmp_path / "mine.yaml").write_text("model: {_name: mmi_nat_tiny, ffn_dim: 4096, dropout: 0.3}")
    found = shape(
        by_hydra("+model.embed_dim=1024", "model.dropout=0.2", folder=tmp_path, name="mine")
    )
    flags = ("--embed-dim", "1024", "--ffn-dim", "4096", "--dropout", "0.2")
    assert found == shape(by_flags("--arch", "mmi_nat_tiny", *flags))
    assert (found["embed_dim"], found["ffn_dim"], found["encoder_layers"]) == (1024, 4096, 2)


def test_the_task_the_criterion_and_muon_are_the_same_by_either_route():
    given = {
        "task": {"valid_tokens": 9, "cpu_autocast": True, "mmi_lambda": 0.3},
        "criterion": {"label_smoothing": 0.2, "length_loss_weight": 0.5},
        "optimizer": {"muon_momentum": 0.9, "adam_betas": "(0.8, 0.9)", "weight_decay": 0.1},
    }
    ours = by_hydra(
        "task.data=data",
        *(f"++{part}.{key}={value!r}" for part in given for key, value in given[part].items()),
    )
    theirs = by_flags(
        *("--arch", "mmi_ar", "--lr", "3e-3", "--valid-tokens", "9", "--cpu-autocast"),
        *("--max-tokens", "1024"),
        *("--mmi-lambda", "0.3", "--label-smoothing", "0.2", "--length-loss-weight", "0.5"),
        *("--muon-momentum", "0.9", "--adam-betas", "(0.8, 0.9)", "--weight-decay", "0.1"),
    )
    for part, values in given.items():
        assert dict(ours[part]) == dict(theirs[part])
        assert values.items() <= dict(ours[part]).items()
    assert by_flags("--arch", "mmi_ar", "--cpu").task.training_on_cpu is True


def test_a_checkpoint_keeps_its_shape_whatever_its_name(run):
    """Earlier releases stored the paper's sizes under any name, if hydra trained the model."""
    path, source = run / "nat/checkpoint_best.pt", "pot arch\n"
    before = mmi_nat("decode", run, "--system", "nat-eq7", "--json", stdin=source)
    state = torch.load(path)
    state["cfg"]["model"]["_name"] = "mmi_nat_base"
    torch.save(state, path)
    assert mmi_nat("decode", run, "--system", "nat-eq7", "--json", stdin=source) == before

    state["cfg"]["model"] |= asdict(NatPair.config_type()) | {"_name": "mmi_nat_tiny"}
    torch.save(state, path)
    assert shape(read_checkpoint(path)["cfg"]) == shape(by_flags("--arch", "mmi_nat"))


@pytest.mark.parametrize("name", ["dag", "ar"])
def test_an_example_trains_a_model_that_decodes(run, name):
    (run / name / "checkpoint_best.pt").unlink(missing_ok=True)
    done = hydra_train(
        name,
        *("task.data=run/data-bin", f"checkpoint.save_dir=run/{name}", "dataset.num_workers=0"),
        *("optimization.max_update=2", "+model.ffn_dim=32"),
        *("+optimizer.adam_betas=[0.8,0.9]", "+optimizer.muon_momentum=0.7"),
        "+criterion.backward_loss_weight=0",
        folder=run.parent,
    )
    assert done.returncode == 0, done.stderr
    state = read_checkpoint(run / name / "checkpoint_best.pt")
    widths = {
        value.size(1)
        for key, value in state["model"].items()
        if "embed" in key and value.dim() == 2
    }
    assert widths == {SIZES["tiny"]["embed_dim"]}
    optimiser = state["last_optimizer_state"]
    (group,) = optimiser["param_groups"]
    assert (group["betas"], group["momentum"], group["weight_decay"]) == ((0.8, 0.9), 0.7, 0.05)
    moments = [own["momentum"] for own in optimiser["state"].values() if "momentum" in own]
    assert {bool(moment.any()) for moment in moments} == {True, False}  # the backward model rests
    sources = (run / "data-bin/text/test.src").read_text()
    replies = mmi_nat("decode", run, "--system", name, "--max-len-b", 9, stdin=sources).splitlines()
    assert len(replies) == len(sources.splitlines()) and all(replies)
    assert best_texts(generate(run, name, "--max-len-b", 9)) == replies


def test_a_config_without_data_is_refused_in_one_sentence(tmp_path):
    with pytest.raises(UserError, match="task.data") as refusal:
        by_hydra()
    done = hydra_train("ar", folder=tmp_path)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.endswith(f"fairseq_mmi_nat: {refusal.value}\n")
