"""The stages from a prepared run to its report."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import staged, write_text
from fairseq_mmi_nat.common.records import read_record
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import abilities
from fairseq_mmi_nat.run.folder import AVERAGE, Run
from fairseq_mmi_nat.run.steps.average import numbered_checkpoints
from fairseq_mmi_nat.run.steps.objectives import READER
from fairseq_mmi_nat.run.systems import System
from fairseq_mmi_nat.run.train import shell_runs
from fairseq_mmi_nat.run.train.choices import MODELS, STUDENTS, Choices
from fairseq_mmi_nat.run.train.fairseq_flags import as_words, split_values
from fairseq_mmi_nat.run.train.generate import generate
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.models import Model
from fairseq_mmi_nat.run.train.recipe import DIALOGUE, TRANSLATION
from fairseq_mmi_nat.run.train.stages import Mark, Stage, digest
from fairseq_mmi_nat.text.codec import COUNTS_FILE

TABLE = "report.txt"
ADVERSARIAL_CONTEXTS = 2000
# The stages whose output fits only the data that they were made from.
WRITES: dict[str, tuple[str, ...]] = {name: (name,) for name in (*MODELS, "critic")} | {
    "counts": (COUNTS_FILE,),
    "lm": ("lm.arpa", "lm.arpa.gz", "lm.arpa.cache"),
    "ar": ("ar", "ar-backward"),
    "distill": ("data-bin-distilled",),
}


@dataclass(frozen=True)
class Plan:
    choices: Choices
    launcher: Launcher

    @property
    def run(self) -> Run:
        return self.choices.run

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.choices.systems]

    def stages(self) -> Iterator[Stage]:
        choices = self.choices
        if any(map(choices.needs_counts, choices.all_systems)):
            yield self._estimate("counts", self.run.counts, [])
        # In dialogue the LM also judges fluency.
        if choices.dialogue or choices.recipe.recipe or any(s.lm for s in choices.systems):
            yield self._estimate("lm", self.run.language_model, choices.recipe.lm_flags)
        for name in choices.models:
            if name not in STUDENTS:
                adopted = choices.recipe.ar_checkpoint if name == "ar" else None
                yield self._adopt_ar(adopted) if adopted else self._pair(name)
        if choices.teacher:
            yield self._distill(choices.teacher)
        for name in choices.models:
            if name in STUDENTS:
                adopted = choices.recipe.nat_checkpoint if name == "nat" else None
                yield self._adopt_nat(adopted) if adopted else self._pair(name)
        yield Stage("average", self._average, reads=MODELS)
        if any(system.critic for system in choices.systems):
            yield self._critic()
        yield from (self._tune(), self._decode(), self._report())

    def _command(self, name: str, *words: Any, decodes: bool = True) -> Command:
        flags = self._decoding_flags() if decodes else []
        return Command(["mmi-nat", name, self.run.folder, *words, *flags])

    def _decoding_flags(self) -> list[str]:
        plugin = as_words({"user_dir": self.choices.recipe.user_dir})
        return [*self.choices.machine.decoding_flags(), *plugin]

    def _estimate(self, name: str, product: Path, flags: list[str]) -> Stage:
        init, settings = self.choices.recipe.init, {f"--{name}-flags": split_values(flags)}
        if init and (theirs := init / product.name).exists():
            settings[f"the {product.name} of --init"] = [digest([theirs])]
        words = [*as_words({"overwrite": True, "init": init}), *flags]
        work = self.launcher.work(self._command(name, *words, decodes=False))
        objection = (lambda: f"--{name}-flags is given") if flags else None
        return Stage(name, work, settings, ("prepare",), WRITES[name], product, objection=objection)

    def _training(self, model: Model, reads: tuple[str, ...]) -> Stage:
        name, minutes = model.folder.name, self.choices.recipe.minutes
        return Stage(
            name,
            lambda mark: model.train(self.launcher, mark.inherited),
            model.settings | ({"--minutes": minutes} if model.seconds else {}),
            reads,
            WRITES[name],
            model.folder,
            objection=model.objection,
        )

    def _pair(self, name: str) -> Stage:
        taught = self.choices.teacher and name in STUDENTS
        reads = ("prepare", "distill") if taught else ("prepare",)
        return self._training(self.choices.pair(name), reads)

    def _copy_in(self, checkpoint: Path, own: Path) -> None:
        if self.launcher.dry:
            print(Command(["mkdir", "-p", own.parent]), "&&", Command(["cp", checkpoint, own]))
        else:
            with staged(own) as scratch:
                shutil.copyfile(checkpoint, scratch)
            # With no input this only loads the model, and so refuses one of other data.
            self.launcher.run(self._command("decode", "--system", own.parent.name))

    def _adopt_nat(self, checkpoint: Path) -> Stage:
        own, content = self.run.folder / "nat/checkpoint_best.pt", digest([checkpoint])
        able = abilities(checkpoint)
        if not able.is_nat:
            raise UserError(
                f"{checkpoint} is no fixed-length NAT model: give --nat-checkpoint an mmi_nat, "
                "a nonautoregressive_transformer or a cmlm_transformer"
            )
        for system in self.choices.systems:
            model = system.flags.get("backward_model") if "nat" in system.nat else None
            if (
                model
                and model not in able.backward_models
                and not self.choices.needs_counts(system)
            ):
                raise UserError(
                    f"{system.name} needs the backward model {model!r}, which {checkpoint} lacks: "
                    "choose nat-counts, or another system"
                )

        def work(_: Mark) -> None:
            self._copy_in(checkpoint, own)

        def objection() -> str | None:
            return "--nat-checkpoint changed" if own.exists() and digest([own]) != content else None

        settings = {"the NAT checkpoint": content}
        return Stage("nat", work, settings, ("prepare",), WRITES["nat"], own, objection=objection)

    def _adopt_ar(self, checkpoint: Path) -> Stage:
        """Only what is missing is trained: for a stock checkpoint, a backward model."""
        own, backward = self.run.folder / "ar/checkpoint_best.pt", self.choices.pair("ar-backward")
        whole, content = abilities(checkpoint).has_ar_backward, digest([checkpoint])

        def work(mark: Mark) -> None:
            self._copy_in(checkpoint, own)
            if not whole:
                backward.train(self.launcher, mark.inherited)

        def objection() -> str | None:
            changed = own.exists() and digest([own]) != content
            return "--ar-checkpoint changed" if changed else backward.objection()

        settings = ({} if whole else backward.settings) | {"the AR checkpoint": content}
        return Stage("ar", work, settings, ("prepare",), WRITES["ar"], own, objection=objection)

    def _tuning_words(self, metric: str | None) -> list[str]:
        choices = self.choices
        if not choices.recipe.recipe:  # the recipes leave it to `tune`
            metric = READER if choices.dialogue else "bleu"
        return as_words({"lines": choices.recipe.tune_lines, "metric": metric})

    def _distill(self, teacher: System) -> Stage:
        choices, flags = self.choices, self.choices.recipe.teacher_flags
        reads = ("prepare", "ar", "lexical", *["counts"] * choices.needs_counts(teacher))
        command = self._command("distill", "--system", teacher.name, *flags)

        def work(_: Mark) -> None:
            if not flags:
                words = self._tuning_words(
                    DIALOGUE if choices.dialogue and choices.edition == 1 else None
                )
                self.launcher.run(self._command("tune", "--system", teacher.name, *words))
            if len(devices := choices.machine.devices()) > 1:
                shard = [*command.words, "--num-shards", len(devices), "--shard-id"]
                self.launcher.run(
                    *(
                        Command([*shard, n], {"CUDA_VISIBLE_DEVICES": x})
                        for n, x in enumerate(devices)
                    )
                )
            self.launcher.run(command)

        settings = {"--teacher": teacher.name, "--teacher-flags": split_values(flags)}
        objection = partial(shell_runs.teacher_objection, self.run, teacher.name, flags, reads)
        return Stage("distill", work, settings, reads, WRITES["distill"], objection=objection)

    def _average(self, _: Mark) -> None:
        """Of every pair that has numbered checkpoints. The end of an epoch gets none."""
        folders = (self.run.folder / name for name in (*MODELS, "ar-backward"))
        names = [path.name for path in folders if path.is_dir() and numbered_checkpoints(path)]
        words = [word for name in names for word in ("--model", name)]
        if names or self.launcher.dry:
            words = [] if self.launcher.dry else words
            self.launcher.run(self._command("average", "--overwrite", *words, decodes=False))

    def _critic(self) -> Stage:
        model = self.choices.critic()

        def work(mark: Mark) -> None:
            paths = {
                "frozen_pair": self.run.checkpoint("ar") or self.run.folder / "ar" / AVERAGE,
                "backward_path": self.run.checkpoint("ar-backward"),
            }
            replace(model, given=as_words(paths)).train(self.launcher, mark.inherited)

        return replace(self._training(model, ("prepare", "ar", "average")), work=work)

    def _tune(self) -> Stage:
        words = ["--systems", ",".join(self.names), *self._tuning_words(None)]

        def objection() -> str | None:
            return shell_runs.lacking(self.names, read_record(self.run.tuned).get("systems", {}))

        settings = dict(zip(words[::2], words[1::2], strict=True)) | {
            "--systems": sorted(self.names)
        }
        work, reads = self.launcher.work(self._command("tune", *words)), ("lm", "counts", "critic")
        return Stage(
            "tune", work, settings, ("average", *reads), (), self.run.tuned, True, objection
        )

    def _decode(self) -> Stage:
        split, output = (
            "test" if self.choices.survey.has_test else "valid",
            self.run.folder / "output",
        )

        def work(_: Mark) -> None:
            for name in self.names:
                if not (output / f"{split}.{name}.txt").exists() or self.launcher.dry:
                    generate(self.launcher, self.run, split, name, self._decoding_flags())

        def objection() -> str | None:
            there = [name for name in self.names if (output / f"{split}.{name}.txt").exists()]
            return shell_runs.lacking(self.names, there)

        settings = {"--systems": sorted(self.names)}
        return Stage("decode", work, settings, ("tune",), (output.name,), output, False, objection)

    def _report_words(self) -> list[str]:
        recipe, survey = self.choices.recipe, self.choices.survey
        words = ["--systems", ",".join(self.names), "--reuse"]
        if recipe.recipe == DIALOGUE:
            words += ["--adversarial", str(ADVERSARIAL_CONTEXTS)]
        if recipe.recipe == TRANSLATION and not survey.unspaced:  # as other NAT papers score
            lang = "en" if survey.target_lang == "tgt" else survey.target_lang
            words += ["--tokenized-bleu", "none" if survey.tokenised else lang]
            words += ["--compound-split"] * (lang == "de")
        return [*words, *split_values(recipe.report_flags)]

    def _report(self) -> Stage:
        words, results = self._report_words(), self.run.folder / "results.json"

        def work(_: Mark) -> None:
            if self.launcher.dry:
                return self.launcher.run(self._command("report", *words))
            with write_text(self.run.folder / TABLE) as table:
                return self.launcher.run(self._command("report", *words), stdout=table)

        def objection() -> str | None:
            return shell_runs.lacking(
                self.names, json.loads(results.read_bytes()) if results.exists() else ()
            )

        writes = (results.name, "report.html", TABLE)
        return Stage(
            "report",
            work,
            {"the report's flags": words},
            ("decode",),
            writes,
            results,
            False,
            objection,
        )
