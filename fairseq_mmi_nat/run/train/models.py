"""The fairseq-train command of each model in a run."""

import logging
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.progress import StageBar
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import newest_whole, read_checkpoint
from fairseq_mmi_nat.models.config import PairConfig
from fairseq_mmi_nat.run.train.fairseq_flags import (
    INCIDENTAL,
    Values,
    as_settings,
    as_words,
    names_in,
    parse,
    stored_values,
)
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.recipe import Size
from fairseq_mmi_nat.run.train.stages import describe_change

logger = logging.getLogger(__name__)

LOG = "train.log"
SAVES = 20  # of which the last five are averaged
SAVE_EVERY = (
    25,
    1000,
)  # fewest and most updates: for the time of saving, and for what a kill loses
VALID_SHARE = 0.1  # of the tokens that are trained on between two validations
NEVER = 10**6  # epochs; one of a small corpus is only a few updates
OVERFITTED = 1.02  # the last valid loss against the best
UNTIMED_UPDATES, FEWEST_TIMED = 3, 5  # the first ones compile
TIMED_SHARE, TIMED_SECONDS = 0.05, (3, 60)
STEPS_SHARE = 0.9  # of the time; the rest starts, validates and saves

# In the simple log format and in JSON. The forward loss comes first where there is one.
UPDATE = re.compile(r'\| (train_inner|valid) \|.*num_updates[=": ]+(\d+)')
LOSSES = [re.compile(rf'[ "](?:valid_)?{name}[=": ]+([\d.]+)') for name in ("forward_loss", "loss")]


@dataclass(frozen=True)
class Model:
    folder: Path
    data: Path
    size: Size
    updates: int
    own: Values  # our flags, beyond those that all models share
    given: Sequence[str]  # the user's flags, which win
    chosen: frozenset[str]  # flags of ours that stand for a choice of the user's
    machine: Machine
    plugin: str
    seconds: float | None = None  # with this, `updates` is only the most

    def _schedule(self) -> Values:
        warmup, graph = self.size.warmup, self.own["arch"].startswith("mmi_dag")
        return {
            "max_update": self.updates,
            "total_num_update": self.updates,
            "warmup_updates": warmup if 0 < warmup < self.updates else self.updates // 10,
            "glancing_updates": self.updates if graph else None,
        }

    def _learning(self) -> Values:
        shared = {
            "task": "mmi",
            "criterion": "mmi_joint",
            "label_smoothing": 0.1,
            "adam_betas": "(0.9, 0.98)",
            "adam_eps": 1e-8,
            "weight_decay": 0.05,
            "clip_norm": 1,
            "lr": self.size.rate,
            "lr_scheduler": "polynomial_decay",
            "required_batch_size_multiple": 8,  # half precision is faster with few shapes
        }
        return shared | self._schedule() | self.own

    @cached_property
    def _parsed(self) -> tuple[Values, Values]:
        for name in names_in(self.given) & {"save_dir", "no_save", "no_last_checkpoints"}:
            raise UserError(f"the run needs its checkpoints: drop {flag_name(name)}")
        return parse(self._learning(), self.given)

    @property
    def settings(self) -> Values:
        return as_settings(self._parsed[1])

    def _housekeeping(self) -> Values:
        values = self._parsed[0]
        updates, longest = values["max_update"], values.get("max_positions")
        flags = self.machine.training_flags(
            self.size.update_tokens, longest or PairConfig.max_positions
        )
        flags["fp16"] = flags.get("fp16") and not values["amp"]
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
        known = {x: value for x, value in self._learning().items() if x in self._parsed[0]}
        flags = {"user_dir": self.plugin} | self._housekeeping() | known
        ours = {x: value for x, value in flags.items() if x not in names_in(self.given)}
        words = ["fairseq-train", self.data, *as_words(ours), *self.given, *more]
        return Command([*self.machine.prefix(), *words])

    def train(self, launcher: Launcher, inherited: bool = False) -> None:
        if inherited and (checkpoint := newest_whole(self.folder)):
            model = self._as_begun(checkpoint)
        else:
            model = self._timed(launcher) if self.seconds else self
        total, losses = model._parsed[0]["max_update"], {}

        def watch(line: str, bar: StageBar) -> None:
            if step := UPDATE.search(line):
                if loss := next(filter(None, (pattern.search(line) for pattern in LOSSES)), None):
                    losses["valid" if step[1] == "valid" else "loss"] = float(loss[1])
                note = ", ".join(f"{name} {value:.2f}" for name, value in losses.items())
                bar.show(self.folder.name, "updates", int(step[2]), total, note)

        launcher.run(model.command(), log=self.folder / LOG, watch=watch)
        if not launcher.dry:
            self._warn_of_overfitting(launcher)

    def _timed(self, launcher: Launcher) -> "Model":
        """As many updates as fit the time. The rate's schedule needs their number at the start."""
        assert self.seconds
        path, began, stamps = self.folder / "timed.json", time.monotonic(), []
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
                left = STEPS_SHARE * self.seconds - (time.monotonic() - began)
                fitting = left * (len(timed) - 1) / (timed[-1] - timed[0])
                updates = max(len(stamps), min(updates, int(fitting)))
            write_record(path, {"updates": updates})
        return replace(self, updates=read_record(path)["updates"])

    def _warn_of_overfitting(self, launcher: Launcher) -> None:
        state = read_checkpoint(self.folder / "checkpoint_last.pt")["extra_state"]
        last, best = state.get("val_loss"), state.get("best")
        if last and best and last > OVERFITTED * best and not self._parsed[0]["eval_bleu"]:
            launcher.warn(
                f"the valid loss of {self.folder.name} rose from {best:.2f} to {last:.2f}: "
                "give fewer --updates, more --dropout or more data"
            )

    def _as_begun(self, checkpoint: Path) -> "Model":
        """A shell recipe's model goes on with the flags that it was started with."""
        kept = stored_values(checkpoint, "model", "criterion", "optimizer", "lr_scheduler")
        others = stored_values(checkpoint, "common", "dataset", "optimization")
        names = ("seed", "max_update", "clip_norm", "required_batch_size_multiple")
        kept |= {name: others[name] for name in names}
        return replace(self, own=self.own | kept)

    def objection(self) -> str | None:
        """Where the flags that the user gave contradict the checkpoint of a shell recipe."""
        if (checkpoint := newest_whole(self.folder)) is None:
            return None
        sections = ("common", "dataset", "optimization", "task", "criterion", "optimizer")
        stored = stored_values(checkpoint, *sections, "lr_scheduler", "model")
        if Path(stored["data"]).name != self.data.name:
            return f"it was trained on {Path(stored['data']).name}"
        values = self._parsed[0]
        changes = (
            describe_change(flag_name(name), stored[name], values[name])
            for name in sorted((self.chosen | names_in(self.given)) & stored.keys() & values.keys())
            if not name.startswith(INCIDENTAL) and stored[name] != values[name]
        )
        return ", ".join(changes) or None
