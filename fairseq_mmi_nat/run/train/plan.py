"""The stages from a prepared run to its report."""

import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_lines, staged, write_lines, write_text
from fairseq_mmi_nat.common.progress import StageBar
from fairseq_mmi_nat.common.records import read_record
from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import abilities, trained_with
from fairseq_mmi_nat.run.defaults import DIALOGUE, HITS, TRANSLATION
from fairseq_mmi_nat.run.folder import AVERAGE, DECODED_WITH, RUN_FORMAT, STUDENTS, Run, digest
from fairseq_mmi_nat.run.loading import generation_arguments
from fairseq_mmi_nat.run.steps.checkpoints import numbered_checkpoints
from fairseq_mmi_nat.run.systems import System, as_arguments, split_values
from fairseq_mmi_nat.run.train.choices import MODELS, Choices
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.stages import Stage, StageRecord
from fairseq_mmi_nat.run.train.training import ENCODER, ENCODER_CONTENT, Training
from fairseq_mmi_nat.text.codec import COUNTS_FILE

TABLE = "report.txt"
DECODING_TOKENS = 2048  # in a batch
DECODED_LINE = re.compile(r"D-(\d+)\t[^\t]*\t?(.*)")  # of fairseq-generate: number, score, text
# The stages whose output fits only the data that they were made from.
WRITES: dict[str, tuple[str, ...]] = {name: (name,) for name in (*MODELS, "critic")} | {
    "counts": (COUNTS_FILE,),
    "lm": ("lm.arpa", "lm.arpa.gz", "lm.arpa.cache"),
    "ar": ("ar", "ar-backward"),
    "distill": ("data-bin-distilled",),
}


@dataclass(frozen=True)
class Planner:
    """Turns the choices into stages, whose work is to have the launcher run commands."""

    run: Run
    choices: Choices
    launcher: Launcher

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.choices.systems]

    def stages(self) -> Iterator[Stage]:
        choices = self.choices
        if choices.aligns or any(map(choices.needs_counts, choices.all_systems)):
            yield self._estimate("counts", self.run.counts, [])
        # In dialogue the LM also judges fluency.
        if choices.kind == DIALOGUE or choices.recipe.recipe or any(s.lm for s in choices.systems):
            yield self._estimate("lm", self.run.language_model, choices.recipe.lm_flags)
        yield from (self._pair(name) for name in choices.models if name not in STUDENTS)
        if choices.teacher:
            yield self._distill(choices.teacher)
        yield from (self._pair(name) for name in choices.models if name in STUDENTS)
        yield Stage(name="average", work=self._average, reads=MODELS)
        if any(system.critic for system in choices.systems):
            yield self._critic()
        yield from (self._tune(), self._decode(), self._report())

    def _step(self, name: str, flags: Flags, *words: str) -> Command:
        """Return one of our commands that loads no model."""
        flags = self.choices.defaults.step_flags[name] | flags | {"overwrite": True}
        return Command(["mmi-nat", name, self.run.folder, *as_arguments(flags), *words])

    def _decoding(self, name: str, *words: Any) -> Command:
        """Return one of our commands that decodes."""
        return Command(["mmi-nat", name, self.run.folder, *words, *self._decoding_flags()])

    def _decoding_flags(self) -> list[str]:
        plugin = as_arguments({"user_dir": self.choices.recipe.user_dir})
        return [*self.choices.machine.decoding_flags(), *plugin]

    def _estimate(self, name: str, product: Path, flags: list[str]) -> Stage:
        init = self.choices.recipe.init
        settings = {f"--{name}-flags": split_values(flags)}
        if init and (theirs := init / product.name).exists():
            settings[f"the {product.name} of --init"] = [digest([theirs])]
        return Stage(
            name=name,
            work=self.launcher.work(self._step(name, {"init": init}, *flags)),
            settings=settings,
            reads=("prepare",),
            writes=WRITES[name],
            product=product,
        )

    def _training(self, name: str, training: Training, reads: tuple[str, ...]) -> Stage:
        minutes = {"--minutes": self.choices.recipe.minutes} if training.seconds else {}
        return Stage(
            name=name,
            work=lambda record: training.train(self.launcher, record),
            settings=self._with_recorded_encoder(name, training.settings) | minutes,
            asked=training.asked | minutes,
            reads=("prepare", *reads),
            writes=WRITES[name],
            product=training.folder,
        )

    def _with_recorded_encoder(self, name: str, settings: Flags) -> Flags:
        """An encoder's folder may be gone by now. Checkpoints hold it, so that is no change."""
        if ENCODER not in settings or not (checkpoint := self.run.checkpoint(name)):
            return settings
        recorded = read_record(self.run.stages / f"{name}.json", RUN_FORMAT).get("settings", {})
        trained = trained_with(checkpoint, "model").get("pretrained_encoder")
        if ENCODER_CONTENT not in recorded or trained != settings[ENCODER]:
            return settings
        others = {flag: value for flag, value in settings.items() if flag != ENCODER}
        return others | {ENCODER_CONTENT: recorded[ENCODER_CONTENT]}

    def _pair(self, name: str) -> Stage:
        recipe = self.choices.recipe
        if name == "nat" and recipe.nat_checkpoint:
            self._check_nat(recipe.nat_checkpoint)
            return self._adopt(name, recipe.nat_checkpoint, None)
        if name == "ar" and recipe.ar_checkpoint:
            whole = abilities(recipe.ar_checkpoint).has_ar_backward
            backward = self.choices.pair("ar-backward")
            return self._adopt(name, recipe.ar_checkpoint, None if whole else backward)
        taught = self.choices.teacher and name in STUDENTS
        return self._training(name, self.choices.pair(name), ("distill",) if taught else ())

    def _adopt(self, name: str, checkpoint: Path, missing: Training | None) -> Stage:
        """Copy a checkpoint into the run, and train only the model that it lacks."""
        copy = self.run.folder / name / "checkpoint_best.pt"
        content = {f"the {name.upper()} checkpoint": digest([checkpoint])}

        def work(record: StageRecord) -> None:
            if self.launcher.dry:
                print(
                    Command(["mkdir", "-p", copy.parent]), "&&", Command(["cp", checkpoint, copy])
                )
            else:
                with staged(copy) as scratch:
                    shutil.copyfile(checkpoint, scratch)
                # With no input this only loads the model, and so refuses one of other data.
                self.launcher.run(self._decoding("decode", "--system", name))
            if missing:
                missing.train(self.launcher, record)

        return Stage(
            name=name,
            work=work,
            settings=missing.settings | content if missing else content,
            asked=missing.asked | content if missing else content,
            reads=("prepare",),
            writes=WRITES[name],
            product=copy,
        )

    def _check_nat(self, checkpoint: Path) -> None:
        able = abilities(checkpoint)
        if not able.is_nat:
            raise UserError(
                f"{checkpoint} is no fixed-length NAT model: give --nat-checkpoint an mmi_nat, "
                "a nonautoregressive_transformer or a cmlm_transformer"
            )
        for system in self.choices.systems:
            model = system.flags.get("backward_model") if "nat" in system.nat else None
            if model not in (None, *able.backward_models) and not self.choices.needs_counts(system):
                raise UserError(
                    f"{system.name} needs the backward model {model!r}, which {checkpoint} lacks: "
                    "choose nat-counts, or another system"
                )

    def _tuning_settings(self) -> dict[str, str]:
        recipe, defaults = self.choices.recipe, self.choices.defaults
        settings = {"--lines": str(recipe.tune_lines or defaults.tune_lines)}
        if not recipe.recipe:  # the recipes leave the metric to `tune`
            settings["--metric"] = defaults.metrics[self.choices.kind]
            if self.choices.contrastive and self.choices.kind == DIALOGUE:
                settings["--metric"] = HITS
        return settings

    def _tuning(self, names: list[str], *more: str) -> Command:
        words = (word for setting in self._tuning_settings().items() for word in setting)
        return self._decoding("tune", "--systems", ",".join(names), *words, *more)

    @property
    def _reply_set(self) -> list[str]:
        """The flag that has tuning and the held-out set's decoding choose from a list."""
        return as_arguments({"replies": self.choices.recipe.replies})

    def _distill(self, teacher: System) -> Stage:
        flags, devices = self.choices.recipe.teacher_flags, self.choices.machine.devices()
        command = self._decoding("distill", "--system", teacher.name, *flags)
        shard = [*command.words, "--num-shards", len(devices), "--shard-id"]
        shards = [Command([*shard, n], {"CUDA_VISIBLE_DEVICES": x}) for n, x in enumerate(devices)]

        def work(_: StageRecord) -> None:
            if not flags:
                self.launcher.run(self._tuning([teacher.name]))
            if len(shards) > 1:
                self.launcher.run(*shards)
            self.launcher.run(command)

        counts = ("counts",) if self.choices.needs_counts(teacher) else ()
        return Stage(
            name="distill",
            work=work,
            settings={"--teacher": teacher.name, "--teacher-flags": split_values(flags)},
            reads=("prepare", "ar", "lexical", *counts),
            writes=WRITES["distill"],
        )

    def _average(self, _: StageRecord) -> None:
        """Average every pair that has numbered checkpoints. The end of an epoch gets none."""
        folders = (self.run.folder / name for name in (*MODELS, "ar-backward"))
        words = [f"--model={x.name}" for x in folders if x.is_dir() and numbered_checkpoints(x)]
        if self.launcher.dry:  # which pairs will have some is not known yet
            self.launcher.run(self._step("average", {}))
        elif words:
            self.launcher.run(self._step("average", {}, *words))

    def _critic(self) -> Stage:
        training = self.choices.critic()

        def work(record: StageRecord) -> None:
            paths = {
                "frozen_pair": self.run.checkpoint("ar") or self.run.folder / "ar" / AVERAGE,
                "backward_path": self.run.checkpoint("ar-backward"),
            }
            replace(training, given=as_arguments(paths)).train(self.launcher, record)

        return replace(self._training("critic", training, ("ar", "average")), work=work)

    def _tune(self) -> Stage:
        settings = {"--systems": sorted(self.names), **self._tuning_settings()}
        if replies := self.choices.recipe.replies:
            settings["the list of --replies"] = digest([replies])
        # The paper's tables measure what the systems write.
        as_written = ["--invented-facts=keep"] if self.choices.recipe.recipe == DIALOGUE else []
        return Stage(
            name="tune",
            work=self.launcher.work(self._tuning(self.names, *self._reply_set, *as_written)),
            settings=settings,
            reads=("average", "lm", "counts", "critic"),
            product=self.run.tuned,
        )

    def _decode(self) -> Stage:
        def work(_: StageRecord) -> None:
            for name in self.names:
                self._generate(name)

        return Stage(
            name="decode",
            work=work,
            settings={"--systems": sorted(self.names)},
            reads=("tune",),
            writes=(self.run.output.name,),
            product=self.run.output,
            protects_files=False,
        )

    def _generate(self, system: str) -> None:
        """Decode the held-out set with fairseq-generate, keeping its flags and log beside it."""
        split = "test" if self.choices.survey.has_test else "valid"
        text = self.run.decoded(split, system)
        log = text.with_suffix(".log")
        command = ["fairseq-generate", f"--gen-subset={split}", f"--max-tokens={DECODING_TOKENS}"]
        if self.launcher.dry:  # the tuned weights are not known yet
            listing = self._decoding(
                "decode", "--system", system, "--print-flags", *self._reply_set
            )
            into, out = shlex.quote(str(log)), shlex.quote(str(text))
            print(Command(["mkdir", "-p", text.parent]))
            print(f"{listing} | tr '\\n' '\\0' |\n  xargs -0 {Command(command)} > {into}")
            print(f"grep -a '^D-' {into} | cut -c3- | sort -n | cut -f3 > {out}")
        elif not text.exists():
            arguments = generation_arguments(
                self.run, system, [*self._decoding_flags(), *self._reply_set]
            )
            write_lines(text.with_suffix(DECODED_WITH), arguments)
            total, done = len(self.run.binarised(split, self.run.langs[0])), 0

            def watch(line: str, bar: StageBar) -> None:
                nonlocal done
                if line.startswith("S-"):
                    done += 1
                    bar.show(system, "lines", done, total)

            log.unlink(missing_ok=True)
            self.launcher.run(Command([*command, *arguments]), log=log, watch=watch)
            rows = filter(None, map(DECODED_LINE.fullmatch, read_lines(log, limit=None)))
            best = {int(row[1]): row[2] for row in reversed(list(rows))}
            write_lines(text, (best[number] for number in sorted(best)))

    def _report(self) -> Stage:
        recipe, survey = self.choices.recipe, self.choices.survey
        words = ["--systems", ",".join(self.names), "--reuse"]
        if recipe.recipe == DIALOGUE:
            words += ["--adversarial", str(self.choices.defaults.adversarial_contexts)]
        if recipe.recipe == TRANSLATION and not survey.unspaced:  # as other NAT papers score
            lang = "en" if survey.target_lang == "tgt" else survey.target_lang
            words += ["--tokenized-bleu", "none" if survey.tokenised else lang]
            words += ["--compound-split"] if lang == "de" else []
        words += split_values(recipe.report_flags)

        def work(_: StageRecord) -> None:
            kind = as_arguments({"kind": recipe.kind})
            command = self._decoding("report", *kind, *words, *self._reply_set)
            if self.launcher.dry:
                return self.launcher.run(command)
            with write_text(self.run.folder / TABLE) as table:
                return self.launcher.run(command, stdout=table)

        return Stage(
            name="report",
            work=work,
            settings={"the report's flags": words},
            reads=("decode",),
            writes=(self.run.results.name, self.run.report_page.name, TABLE),
            product=self.run.results,
            protects_files=False,
        )
