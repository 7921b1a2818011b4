"""From a recipe and its data to the systems, the teacher and the flags of each model."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_mmi_nat.decoding.options import COUNTS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import abilities
from fairseq_mmi_nat.plugin.registration import PACKAGE_FOLDER
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.systems import System, find_system
from fairseq_mmi_nat.run.train import shell_runs
from fairseq_mmi_nat.run.train.corpus import Survey
from fairseq_mmi_nat.run.train.fairseq_flags import Values, stored_values
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.models import Model
from fairseq_mmi_nat.run.train.recipe import (
    BESIDE_THE_TABLE,
    DIALOGUE,
    FIRST_TINY,
    NO_TEACHER,
    SIZES,
    TABLES,
    Recipe,
    Size,
    usual_teacher,
)

logger = logging.getLogger(__name__)

MODELS = ("ar", "lexical", "dag", "nat", "nat-fast")
STUDENTS = ("dag", "nat", "nat-fast")
COLUMN = {"ar": 0, "ar-backward": 0, "nat": 1, "nat-fast": 2, "lexical": 2, "dag": 3}
MOST_TUNING_PASSES, FEWEST_UPDATES = 5, 100
PASSES_WITHOUT_DROPOUT, DROPOUT = 3, 0.1
TUNING_RATE = 0.25  # of the size's own, for --init
NOT_SHAPE = ("dropout", "scheduled_sampling", "glancing_updates", "frozen_forward")


def choose_size(recipe: Recipe) -> Size:
    name = recipe.size or "tiny"
    if recipe.init:
        if (checkpoint := Run.open(recipe.init).checkpoint(*MODELS[::-1])) is None:
            raise UserError(f"--init {recipe.init} has no trained model: give a run that has")
        suffix = "".join(_shape(checkpoint)["arch"].split("_")[2:])
        name = suffix if suffix in SIZES else "paper"
        if recipe.size not in (None, name):
            raise UserError(f"the models of {recipe.init} are of --size {name}: drop --size")
    first = name == "tiny" and shell_runs.edition(Run(recipe.out)) == 1
    return FIRST_TINY if first else SIZES[name]


def _shape(checkpoint: Path) -> Values:
    values = stored_values(checkpoint, "model")
    if not values["arch"].startswith("mmi_"):
        raise UserError(f"{checkpoint} is a stock model, which --init cannot train further")
    return {name: value for name, value in values.items() if not name.startswith(NOT_SHAPE)}


@dataclass(frozen=True)
class Choices:
    recipe: Recipe
    size: Size
    survey: Survey
    machine: Machine

    @property
    def run(self) -> Run:
        return Run(self.recipe.out)

    @cached_property
    def edition(self) -> int:
        return shell_runs.edition(self.run)

    @property
    def dialogue(self) -> bool:
        kind = self.recipe.kind or self.recipe.recipe
        return kind == DIALOGUE if kind else self.survey.dialogue

    @cached_property
    def systems(self) -> list[System]:
        names = self.recipe.systems or (
            ["nat", "nat-fast"] if self.recipe.nat_checkpoint else ["dag-mmi"]
        )
        if self.recipe.recipe and not self.recipe.systems:
            names = f"{TABLES[self.recipe.recipe]},{BESIDE_THE_TABLE[self.edition]}".split(",")
        return [find_system(name) for name in dict.fromkeys(names)]

    @cached_property
    def teacher(self) -> System | None:
        """At tiny size a teacher takes three times as long, and adds little."""
        recipe, name = self.recipe, self.recipe.teacher
        if not name and not recipe.data_bin:
            pays = recipe.recipe or (self.size.arch != SIZES["tiny"].arch and not recipe.init)
            name = None if recipe.recipe else shell_runs.teacher(self.run, self.dialogue)
            name = name or (usual_teacher(self.dialogue, self.edition) if pays else None)
        if name in (None, NO_TEACHER):
            return None
        if (system := find_system(name)).nat or system.critic:
            raise UserError(f"--teacher {name}: give an AR system without a critic, or none")
        taught = any(student.nat for student in self.systems) or recipe.recipe
        return system if taught else None

    @property
    def all_systems(self) -> list[System]:
        return [*self.systems, *filter(None, [self.teacher])]

    def needs_counts(self, system: System) -> bool:
        if system.lexical:
            return self.edition > 1
        model, adopted = system.flags.get("backward_model"), self.recipe.nat_checkpoint
        stock = model == "lexical" and adopted is not None and abilities(adopted).is_stock_nat
        return system.counted or model == COUNTS or stock

    @cached_property
    def models(self) -> list[str]:
        """The folders of the pairs to train, in order."""
        needed = {"nat-fast" if "nat-fast" in s.nat else s.nat[0] for s in self.systems if s.nat}
        needed |= {"ar" for system in self.all_systems if system.ar or self.recipe.ar_checkpoint}
        if self.recipe.nat_checkpoint:
            needed = needed - {"nat-fast"} | {"nat"}
        # Without the counted table ar-token-mmi needs a lexical model, and as a teacher its own.
        own_lexical = self.edition == 1 and self.teacher and self.teacher.lexical
        if own_lexical or (self.run.folder / "lexical").is_dir() and self.edition == 1:
            needed.add("lexical")
        elif self.edition == 1 and any(system.lexical for system in self.systems):
            needed.add("nat-fast")
        return [name for name in MODELS if name in needed]

    def _architecture(self, name: str) -> Values:
        arch, sampling = self.size.arch, {"scheduled_sampling": self.size.sampling or None}
        if name == "dag":
            graph = {"arch": f"mmi_dag{arch}", "backward_models": "none"}
            # A reply's length does not follow its turn's.
            return graph | (
                {"vertices_per_token": 0, "extra_vertices": 48} if self.dialogue else {}
            )
        if name == "nat":
            return {"arch": f"mmi_nat{arch}", **sampling}
        if name.startswith("ar"):
            return {"arch": f"mmi_ar{arch}", **sampling}
        served = {s.flags["backward_model"] for s in self.systems if "nat-fast" in s.nat}
        backward = ",".join(["lexical", *sorted(served - {"lexical", COUNTS})])
        fast = {"arch": f"mmi_nat{arch}", "backward_models": backward}
        fast["vocab_attention_layers"] = "none"
        if self.dialogue:
            return fast | {"mask_predict": 1, "absolute_length": True}
        return fast | {"glancing": 0.5, "mask_predict": 0.3}

    def _usual_updates(self, name: str) -> int:
        updates = self.size.updates[COLUMN[name]]
        return updates if self.recipe.recipe else min(updates, self._most_updates)

    @property
    def _most_updates(self) -> int:
        passes = MOST_TUNING_PASSES if self.recipe.init else self.size.passes
        return max(FEWEST_UPDATES, passes * self.survey.tokens // self.size.update_tokens)

    def _dropout(self, updates: int) -> float:
        passes = updates * self.size.update_tokens / max(1, self.survey.tokens)
        many = passes > PASSES_WITHOUT_DROPOUT and not self.recipe.recipe
        return max(self.size.dropout, DROPOUT * many)

    def _model(self, name: str, updates: int, own: Values, given: list[str]) -> Model:
        recipe, board = self.recipe, self.recipe.tensorboard_logdir
        common = {
            "optimizer": "adam" if self.edition == 1 else "muon",
            "seed": 1 if recipe.seed is None else recipe.seed,
            "tensorboard_logdir": board and board / name,
        }
        stands_for = {"seed": recipe.seed, "arch": recipe.size, "max_update": recipe.updates}
        chosen = frozenset(flag for flag, value in stands_for.items() if value is not None)
        data = self.run.distilled_bin if self.teacher and name in STUDENTS else self.run.data_bin
        # With --user-dir NAME, fairseq would first look for a folder of that name.
        plugin = recipe.user_dir or str(PACKAGE_FOLDER)
        folder, flags = recipe.out / name, common | own
        return Model(folder, data, self.size, updates, flags, given, chosen, self.machine, plugin)

    def pair(self, name: str) -> Model:
        recipe = self.recipe
        updates = recipe.updates or self._usual_updates(name)
        own = self._architecture(name) | {"dropout": self._dropout(updates)}
        if name == "ar-backward":
            own["direction"] = "backward"
        if recipe.init and (checkpoint := Run(recipe.init).checkpoint(name)):
            own |= _shape(checkpoint)
            own |= {"finetune_from_model": checkpoint, "lr": TUNING_RATE * self.size.rate}
        elif recipe.init:
            logger.warning(f"{recipe.init} has no {name}/, so that model starts from nothing")
        # The paper's scheduled sampling, given for all pairs, is not for a graph.
        graph = [*recipe.dag_flags] if name == "dag" else None
        if graph is not None and "--scheduled-sampling" in " ".join(recipe.flags):
            graph.insert(0, "--scheduled-sampling=0")
        its = recipe.ar_flags if name.startswith("ar") else recipe.nat_flags
        model = self._model(name, updates, own, [*recipe.flags, *(its if graph is None else graph)])
        if not recipe.minutes:
            return model
        share = self._usual_updates(name) / sum(map(self._usual_updates, self.models))
        return replace(model, updates=self._most_updates, seconds=60 * recipe.minutes * share)

    def critic(self) -> Model:
        own = {"arch": "mmi_critic", "optimizer": "adam", "lr": 1e-3, "keep_interval_updates": 1}
        updates = (self.recipe.updates or self._usual_updates("ar")) // 8 + 1
        model = self._model("critic", updates, own, [])
        return replace(model, chosen=model.chosen - {"arch"})
