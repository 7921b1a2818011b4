"""From a recipe, its data and the run's defaults to the systems, the teacher and the models."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import abilities, newest_whole, trained_with
from fairseq_mmi_nat.plugin.registration import PACKAGE_FOLDER
from fairseq_mmi_nat.run.defaults import DIALOGUE, Defaults, Size
from fairseq_mmi_nat.run.folder import STUDENTS, Run
from fairseq_mmi_nat.run.systems import System, find_system, flag_values
from fairseq_mmi_nat.run.train.data import Survey
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.recipe import Recipe
from fairseq_mmi_nat.run.train.training import Training

logger = logging.getLogger(__name__)

MODELS = ("ar", "lexical", *STUDENTS)
UPDATES_COLUMN = {"ar": 0, "ar-backward": 0, "nat": 1, "nat-fast": 2, "lexical": 2, "dag": 3}
NOT_SHAPE = ("dropout", "scheduled_sampling", "glancing_updates", "frozen_forward")
DEPTH_FLAGS = {
    "arch",
    "encoder_layers",
    "decoder_layers",
    "vocab_attention_layers",
    "frozen_forward",
}


def choose_size(recipe: Recipe, defaults: Defaults) -> str:
    if not recipe.init:
        return recipe.size or defaults.size
    if (checkpoint := Run.open(recipe.init).checkpoint(*MODELS[::-1])) is None:
        raise UserError(f"--init {recipe.init} has no trained model: give a run that has")
    name = "".join(_shape(checkpoint)["arch"].split("_")[2:])
    name = name if name in defaults.sizes else "paper"
    if recipe.size not in (None, name):
        raise UserError(f"the models of {recipe.init} are of --size {name}: drop --size")
    return name


def _shape(checkpoint: Path) -> Flags:
    """Return the flags that build a model for this checkpoint's weights."""
    values = trained_with(checkpoint, "model")
    if not values["arch"].startswith("mmi_"):
        raise UserError(f"{checkpoint} is a stock model, which --init cannot train further")
    return {name: value for name, value in values.items() if not name.startswith(NOT_SHAPE)}


@dataclass(frozen=True)
class Choices:
    """What one call of `train` will make, where the user's flags and the defaults meet."""

    recipe: Recipe
    defaults: Defaults
    size_name: str
    survey: Survey
    machine: Machine

    @property
    def size(self) -> Size:
        return self.defaults.sizes[self.size_name]

    @property
    def kind(self) -> str:
        return self.recipe.kind_of(self.survey.dialogue)

    @cached_property
    def systems(self) -> list[System]:
        recipe, defaults = self.recipe, self.defaults
        usual = defaults.adopted_nat_systems if recipe.nat_checkpoint else defaults.systems
        if recipe.recipe:
            usual = defaults.recipe_systems[recipe.recipe]
        return [find_system(name) for name in dict.fromkeys(recipe.systems or usual)]

    @cached_property
    def teacher(self) -> System | None:
        recipe, name = self.recipe, self.recipe.teacher
        pays = self.size_name not in self.defaults.untaught_sizes and not recipe.init
        # A contrastive model is to rank replies that people wrote, so it must learn from those.
        pays = pays and not (self.kind == DIALOGUE and self.contrastive)
        if not name and not recipe.data_bin and (pays or recipe.recipe):
            name = self.defaults.teachers[self.kind]
        if not name or name == "none":
            return None
        if (system := find_system(name)).nat or system.critic:
            raise UserError(f"--teacher {name}: give an AR system without a critic, or none")
        taught = any(student.nat for student in self.systems) or recipe.recipe
        return system if taught else None

    @property
    def all_systems(self) -> list[System]:
        return [*self.systems, *filter(None, [self.teacher])]

    @property
    def aligns(self) -> bool:
        """Whether IBM model 1 is wanted in any case, to place the tags of a translation."""
        return self.defaults.real_text and self.kind != DIALOGUE and not self.survey.tokenised

    def needs_counts(self, system: System) -> bool:
        if system.lexical:
            return self.defaults.token_mmi_model == COUNTS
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
        if self.defaults.token_mmi_model != COUNTS:
            # nat-fast has a lexical model, but a teacher cannot wait for its own student.
            if (self.teacher and self.teacher.lexical) or (self.recipe.out / "lexical").is_dir():
                needed.add("lexical")
            elif any(system.lexical for system in self.systems):
                needed.add("nat-fast")
        return [name for name in MODELS if name in needed]

    def _architecture(self, name: str) -> Flags:
        flags: Flags = {"arch": f"mmi_{name.partition('-')[0]}{self.size.arch}"}
        if name in ("ar", "ar-backward", "nat"):
            flags["scheduled_sampling"] = self.size.sampling or None
        elif name != "dag":
            served = {s.flags["backward_model"] for s in self.systems if "nat-fast" in s.nat}
            backward = ",".join(["lexical", *sorted(served - {"lexical", COUNTS})])
            flags = {"arch": f"mmi_nat{self.size.arch}", "backward_models": backward}
        return flags

    def _graph_layers(self) -> Flags:
        """A recipe compares models of one shape, and a flag on depth starts from the --arch's."""
        recipe = self.recipe
        is_given = flag_values([*recipe.flags, *recipe.dag_flags]).keys() & DEPTH_FLAGS
        if self.kind == DIALOGUE or recipe.recipe or recipe.encoder or is_given:
            return {}
        return self.defaults.translation_graphs.get(self.size_name, {})

    def _graph_flags(self) -> Flags:
        recipe, flags = self.recipe, self._graph_layers()
        if recipe.encoder:
            flags = self.defaults.encoder_flags | {"pretrained_encoder": recipe.encoder}
            flags["fine_tune_encoder"] = recipe.fine_tune_encoder
        return flags | ({"backward_models": CONTRASTIVE} if self.contrastive else {})

    @cached_property
    def contrastive(self) -> bool:
        """Whether the graph has a contrastive backward model."""
        recipe = self.recipe
        if recipe.init and (checkpoint := Run(recipe.init).checkpoint("dag")):
            return CONTRASTIVE in abilities(checkpoint).backward_models
        if recipe.backward_model:
            return recipe.backward_model == CONTRASTIVE
        if self.kind != DIALOGUE or not (recipe.encoder or recipe.replies):
            return False
        # A reply set needs no retraining, so it leaves a graph that has begun as it is.
        begun = None if recipe.encoder else newest_whole(recipe.out / "dag")
        return begun is None or CONTRASTIVE in abilities(begun).backward_models

    def _usual_updates(self, name: str) -> int:
        updates = self.size.updates[UPDATES_COLUMN[name]]
        if self.recipe.recipe:
            return updates
        if name == "dag" and self._graph_layers():
            factor = self.defaults.translation_graph_updates.get(self.size_name, 1)
            updates = round(factor * updates)
        factors = self.defaults.augmented_updates if self.survey.augmented else {}
        return round(factors.get(self.size_name, 1) * min(updates, self._most_updates))

    @property
    def _most_updates(self) -> int:
        passes = self.defaults.fine_tuning_passes if self.recipe.init else self.size.passes
        updates = passes * self.survey.tokens // self.size.update_tokens
        return max(self.defaults.fewest_updates, updates)

    def _dropout(self, updates: int) -> float:
        passes = updates * self.size.update_tokens / max(1, self.survey.tokens)
        if passes > self.defaults.passes_without_dropout and not self.recipe.recipe:
            return max(self.size.dropout, self.defaults.dropout_after_them)
        return self.size.dropout

    def _training(self, name: str, updates: int, flags: Flags, given: list[str]) -> Training:
        recipe, run = self.recipe, Run(self.recipe.out)
        table, row = self.defaults.model_flags, "nat-fast" if name == "lexical" else name
        ours = self.defaults.training_flags | {"lr": self.size.rate}
        ours |= table.get(row, {}) | table.get(f"{row}/{self.kind}", {}) | flags
        if recipe.seed is not None:
            ours["seed"] = recipe.seed
        if recipe.tensorboard_logdir:
            ours["tensorboard_logdir"] = recipe.tensorboard_logdir / name
        stands_for = {"seed": recipe.seed, "arch": recipe.size, "max_update": recipe.updates}
        return Training(
            folder=recipe.out / name,
            data=run.distilled_bin if self.teacher and name in STUDENTS else run.data_bin,
            size=self.size,
            architectures=self.defaults.architectures,
            updates=updates,
            ours=ours,
            given=given,
            chosen=frozenset(flag for flag, value in stands_for.items() if value is not None),
            machine=self.machine,
            # With --user-dir NAME, fairseq would first look for a folder of that name.
            plugin=recipe.user_dir or str(PACKAGE_FOLDER),
        )

    def pair(self, name: str) -> Training:
        """Plan the training of the forward and backward models in the folder `name`."""
        recipe = self.recipe
        updates = recipe.updates or self._usual_updates(name)
        flags = self._architecture(name) | {"dropout": self._dropout(updates)}
        flags |= self._graph_flags() if name == "dag" else {}
        if recipe.init and (checkpoint := Run(recipe.init).checkpoint(name)):
            rate = self.defaults.fine_tuning_rate * self.size.rate
            flags |= _shape(checkpoint) | {"finetune_from_model": checkpoint, "lr": rate}
            if name == "dag" and self.defaults.init_resizes_graph:  # training starts from its size
                flags |= {"vertices_per_token": None, "extra_vertices": None}
        elif recipe.init:
            logger.warning(f"{recipe.init} has no {name}/, so that model starts from nothing")
        if flags.get("pretrained_encoder"):  # outside the model's folder, so a retraining finds it
            flags["encoder_cache"] = Run(recipe.out).encoder_cache
        given = [*recipe.flags]
        if name != "dag":
            given += recipe.ar_flags if name.startswith("ar") else recipe.nat_flags
        elif "--scheduled-sampling" in " ".join(given):  # given for all pairs, but a graph has none
            given += ["--scheduled-sampling=0", *recipe.dag_flags]
        else:
            given += recipe.dag_flags
        training = self._training(name, updates, flags, given)
        if not recipe.minutes:
            return training
        share = self._usual_updates(name) / sum(map(self._usual_updates, self.models))
        return replace(training, updates=self._most_updates, seconds=60 * recipe.minutes * share)

    def critic(self) -> Training:
        updates = (self.recipe.updates or self._usual_updates("ar")) // 8 + 1
        training = self._training("critic", updates, {"arch": "mmi_critic"}, [])
        return replace(training, chosen=training.chosen - {"arch"})
