"""The fairseq-train command of one model in a run.

Its flags are compared as parsed values, so that their spelling and order make no difference.
"""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from fairseq import options
from fairseq.models import ARCH_MODEL_NAME_REGISTRY, MODEL_DATACLASS_REGISTRY

from fairseq_mmi_nat.common.flags import field_name, flag_name
from fairseq_mmi_nat.common.progress import StageBar
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import plain_value, read_checkpoint
from fairseq_mmi_nat.models.config import ARCHITECTURES, PairConfig
from fairseq_mmi_nat.run.defaults import Size
from fairseq_mmi_nat.run.folder import digest
from fairseq_mmi_nat.run.systems import as_arguments, flag_values
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.stages import StageRecord

# These say where a model trains and what is logged, so a change of them does not start it afresh.
INCIDENTAL = (
    *("data", "cpu", "fp16", "amp", "memory_efficient", "min_loss_scale", "num_workers"),
    *("distributed_", "ddp_", "nprocs_", "find_unused", "bucket_cap", "all_gather", "device_id"),
    *("log_", "no_progress", "tensorboard_", "wandb_", "aim_", "azureml_", "empty_cache"),
    *("save_", "keep_", "no_epoch_checkpoints", "valid_tokens", "validate_", "no_seed"),
    *("max_tokens_valid", "batch_size_valid", "max_valid_steps", "update_epoch_batch"),
    *("encoder_cache", "max_batch_cost"),
)
ENCODER = "--pretrained-encoder"
ENCODER_CONTENT = f"the model of {ENCODER}"


def present_architectures() -> dict[str, Flags]:
    """Return this release's defaults for each of our models, and the flags that each size sets."""
    models = {
        name: {field.name: field.default for field in fields(config) if field.name != "_name"}
        for name, config in MODEL_DATACLASS_REGISTRY.items()
        if name.startswith("mmi_")
    }
    return models | ARCHITECTURES


class ParsedFlags:
    """Our flags followed by the user's, with --arch meaning what it does in `architectures`.

    Flags of ours that the model, or the user's optimiser or schedule, does not know are dropped.
    """

    def __init__(self, ours: Flags, given: Sequence[str], architectures: dict[str, Flags]) -> None:
        self.ours, values, changed = _parse(ours, given)
        explicit = {*flag_values(given), *self.ours}
        arch, model = values["arch"], ARCH_MODEL_NAME_REGISTRY[values["arch"]]
        present = present_architectures()
        recorded = present | architectures
        now, then = (table.get(model, {}) | table.get(arch, {}) for table in (present, recorded))
        self.values = values | {name: then[name] for name in then if name not in explicit}
        # Where this release's --arch has changed, flags bring back the recorded one.
        for name in present.get(model, ()):
            if name not in explicit and then.get(name, now[name]) != now[name]:
                self.ours[name] = then[name]
        if arch in ARCHITECTURES:
            changed = (changed - (ARCHITECTURES[arch].keys() - explicit)) | recorded[arch].keys()
        self.settings = as_settings({name: self.values.get(name) for name in sorted(changed)})


def _parse(ours: Flags, given: Sequence[str]) -> tuple[Flags, Flags, set[str]]:
    """Return our flags that apply, every flag's value, and the names of the non-default ones."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"fairseq-train says: {message}")

    parser = options.get_training_parser()
    parser.error = refuse
    words = ["data", *as_arguments(ours), *given]
    args, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
    if strange := [word for word in unknown if word not in as_arguments(ours) or word in given]:
        raise UserError(
            f"neither mmi-nat train nor fairseq-train --arch {args.arch} takes "
            f"{' '.join(strange)}: see --help, and give one kind of model its flags in "
            "--dag-flags, --ar-flags or --nat-flags"
        )
    dropped = flag_values(unknown)
    ours = {
        name: value for name, value in ours.items() if value is not None and name not in dropped
    }
    values = {name: plain_value(value) for name, value in vars(args).items()}
    return ours, values, {x for x in values if values[x] != plain_value(parser.get_default(x))}


def as_settings(values: Flags) -> Flags:
    """Keep what a trained model depends on. Models that flags name count by their content."""
    settings = {flag_name(x): value for x, value in values.items() if not x.startswith(INCIDENTAL)}
    for flag in ("--finetune-from-model", "--frozen-forward", "--restore-file"):
        if Path(settings.get(flag) or "").is_file():
            settings[f"the checkpoint of {flag}"] = digest([Path(settings.pop(flag))])
    if "the checkpoint of --finetune-from-model" in settings:  # which holds the encoder
        settings.pop(ENCODER, None)
    if (encoder := settings.get(ENCODER)) and Path(encoder).is_dir():
        folder = Path(settings.pop(ENCODER))
        files = (path for kind in ("*.safetensors", "*.json") for path in folder.glob(kind))
        settings[ENCODER_CONTENT] = digest(sorted(files))
    return settings


LOG = "train.log"
SAVES = 20  # of which the last five are averaged
SAVE_EVERY = (25, 1000)  # fewest and most updates: saving takes time, and a kill loses work
VALID_SHARE = 0.1  # of the tokens that are trained on between two validations
NEVER = 10**6  # epochs; one of a small corpus is only a few updates
OVERFITTED = 1.02  # the last valid loss against the best
UNTIMED_UPDATES, FEWEST_TIMED = 3, 5  # the first ones compile
TIMED_SHARE, TIMED_SECONDS = 0.05, (3, 60)
STEPS_SHARE = 0.9  # of the time; the rest starts, validates and saves

# In the simple log format and in JSON. The forward loss comes first where there is one.
UPDATE = re.compile(r'\| (train_inner|valid) \|.*num_updates[=": ]+(\d+)')
UPDATES_A_PASS = re.compile(r"grouped total_num_itrs = (\d+)")
LOSSES = [re.compile(rf'[ "](?:valid_)?{name}[=": ]+([\d.]+)') for name in ("forward_loss", "loss")]


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train the model that is saved in `folder`."""

    folder: Path
    data: Path
    size: Size
    architectures: dict[str, Flags]  # as the run recorded them
    updates: int
    ours: Flags
    given: Sequence[str]  # the user's flags, which win
    chosen: frozenset[str]  # flags of ours that stand for a choice of the user's, such as --size
    machine: Machine
    plugin: str
    seconds: float | None = None  # with this, `updates` is only the most

    @cached_property
    def _flags(self) -> ParsedFlags:
        for name in flag_values(self.given).keys() & {"save_dir", "no_save", "no_last_checkpoints"}:
            raise UserError(f"the run needs its checkpoints: drop {flag_name(name)}")
        warmup = self.size.warmup
        schedule = {
            "max_update": self.updates,
            "total_num_update": self.updates,
            "warmup_updates": warmup if 0 < warmup < self.updates else self.updates // 10,
            "glancing_updates": self.updates if self.ours["arch"].startswith("mmi_dag") else None,
        }
        return ParsedFlags(schedule | self.ours, self.given, self.architectures)

    @property
    def settings(self) -> Flags:
        return self._flags.settings

    @property
    def asked(self) -> Flags:
        """The settings that the user chose."""
        names = self.chosen | flag_values(self.given).keys()
        return as_settings({x: value for x, value in self._flags.values.items() if x in names})

    def _housekeeping(self) -> Flags:
        """Return the flags for batching, saving, validating and logging."""
        values = self._flags.values
        updates = values["max_update"]
        longest = values.get("max_positions") or PairConfig.max_positions
        flags = self.machine.training_flags(self.size.update_tokens, longest)
        flags["fp16"] = flags.get("fp16") and not values["amp"]
        flags["cpu_autocast"] = flags.get("cpu_autocast") and not values["fp16"]
        if "max_tokens" in flag_values(self.given):  # which then limits the cost too
            del flags["max_batch_cost"]
        between = max(min(updates // SAVES, SAVE_EVERY[1]), min(SAVE_EVERY[0], -(-updates // 2)))
        return flags | {
            "save_dir": self.folder,
            "save_interval_updates": between,
            "keep_interval_updates": 5,
            "no_epoch_checkpoints": True,
            "save_interval": NEVER,
            "validate_interval": NEVER,
            "valid_tokens": max(1, int(VALID_SHARE * between * self.size.update_tokens)),
            "log_format": "simple",
            "log_interval": max(1, min(updates // 200, 100)),
        }

    def command(self, *more: str) -> Command:
        flags = {"user_dir": self.plugin} | self._housekeeping() | self._flags.ours
        given = flag_values(self.given)
        ours = {name: value for name, value in flags.items() if name not in given}
        words = ["fairseq-train", self.data, *as_arguments(ours), *self.given, *more]
        return Command([*self.machine.prefix(), *words])

    def train(self, launcher: Launcher, record: StageRecord) -> None:
        """Start or resume. An incomplete record has the flags that the model began with."""
        if not record.complete and "--arch" in record.settings:
            flags = (flag for flag in record.settings if flag.startswith("--"))
            begun = {field_name(flag): record.settings[flag] for flag in flags}
            training = replace(self, ours=self.ours | begun)
        else:
            training = self._timed(launcher) if self.seconds else self
        total = training._flags.values["max_update"]
        losses, a_pass = {}, 0

        def watch(line: str, bar: StageBar) -> None:
            nonlocal a_pass
            if found := UPDATES_A_PASS.search(line):
                a_pass = int(found[1])
            if step := UPDATE.search(line):
                if loss := next(filter(None, (pattern.search(line) for pattern in LOSSES)), None):
                    losses["valid" if step[1] == "valid" else "loss"] = float(loss[1])
                note = ", ".join(f"{name} {value:.2f}" for name, value in losses.items())
                bar.show(self.folder.name, "updates", int(step[2]), total, note)

        launcher.run(training.command(), log=self.folder / LOG, watch=watch)
        if not launcher.dry:
            state = read_checkpoint(self.folder / "checkpoint_last.pt")
            self._warn_of_overfitting(launcher, state["extra_state"])
            self._warn_of_unseen_data(launcher, state["optimizer_history"][-1], a_pass)

    def _timed(self, launcher: Launcher) -> "Training":
        """Time a short trial, to learn how many updates fit: the schedule needs their number."""
        assert self.seconds
        path = self.folder / "timed.json"
        began, stamps = time.monotonic(), []
        span = min(max(TIMED_SHARE * self.seconds, TIMED_SECONDS[0]), TIMED_SECONDS[1])

        def watch(line: str, bar: StageBar) -> bool:
            if UPDATE.search(line):
                stamps.append(time.monotonic())
            timed = stamps[UNTIMED_UPDATES:]
            return len(timed) > FEWEST_TIMED and timed[-1] - timed[0] > span

        if not path.exists():
            if launcher.dry:
                print(
                    "# A short trial of this command lowers its updates to what --minutes allows."
                )
                return self
            with tempfile.TemporaryDirectory() as scratch:
                trial = ["--no-save", "--disable-validation", "--log-interval=1", "--log-format"]
                trial += ["simple", f"--save-dir={scratch}", "--tensorboard-logdir="]
                launcher.run(self.command(*trial), log=self.folder / LOG, watch=watch)
            timed, updates = stamps[UNTIMED_UPDATES:], self.updates
            if len(timed) > FEWEST_TIMED:
                if self._flags.values.get(field_name(ENCODER)):
                    began = stamps[0]  # only the first start encodes the corpus, into a cache
                left = STEPS_SHARE * self.seconds - (time.monotonic() - began)
                fitting = left * (len(timed) - 1) / (timed[-1] - timed[0])
                updates = max(len(stamps), min(updates, int(fitting)))
            write_record(path, {"updates": updates})
        return replace(self, updates=read_record(path)["updates"])

    def _warn_of_unseen_data(self, launcher: Launcher, state: Flags, a_pass: int) -> None:
        """A critic is meant to have few updates, and no flag gives it more of its own."""
        updates = state["num_updates"]
        if updates < a_pass and self.ours["arch"] != "mmi_critic":
            remedy = "more --minutes" if self.seconds else f"--updates {a_pass} or more"
            launcher.warn(
                f"{self.folder.name} saw only {max(1, 100 * updates // a_pass)}% of the training "
                f"pairs, in {updates:,} of the {a_pass:,} updates that one pass takes: "
                f"for a better model, give {remedy}"
            )

    def _warn_of_overfitting(self, launcher: Launcher, state: Flags) -> None:
        last, best = state.get("val_loss"), state.get("best")
        if last and best and last > OVERFITTED * best and not self._flags.values["eval_bleu"]:
            launcher.warn(
                f"the valid loss of {self.folder.name} rose from {best:.2f} to {last:.2f}: "
                "give fewer --updates, more --dropout or more data"
            )
