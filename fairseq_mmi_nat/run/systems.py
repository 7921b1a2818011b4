"""Systems: named sets of generation flags, with the weights that `tune` may move."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.flags import field_name, flag_name
from fairseq_mmi_nat.common.records import from_record, write_record
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, Flags
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.run.folder import RUN_FORMAT, Run
from fairseq_mmi_nat.run.migrate import tuned_systems

# The values that `tune` tries. Eq. 7 divides its backward term by the length, so useful λ is high.
GRIDS: dict[str, tuple[float, ...]] = {
    "mmi_lambda": (0.0, 0.3, 0.5, 0.65, 0.75, 0.82, 0.87, 0.9, 0.93, 0.95, 0.96, 0.97, 0.98),
    "ngram_weight": (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.4, 2.0, 3.0, 4.0),
    "rerank_lambda": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
    "lenpen": (0.0, 0.3, 0.6, 0.8, 1.0, 1.2, 1.5, 2.0),
    "length_reward": (-1, -0.5, -0.1, -0.03, 0, 0.03, 0.1, 0.3, 0.6, 1, 1.5, 2, 3, 4, 6, 9, 13),
    "length_shift": (0, 1, 2, 3, 4),
    "diversity_rate": (0.1, 0.3, 0.6, 1.0, 2.0),
    "critic_weight": (0.3, 1.0, 2.0, 4.0, 8.0),
    "token_mmi_weight": (0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.4),
    "length_weight": (0.0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.4, 0.8, 1.5, 3.0),
    "proposal_weight": (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.5, 4.0),
    "echo_discount": (0.0, 0.25, 0.5, 0.75, 1.0),
    "order_weight": (0.0, 0.03, 0.1, 0.2, 0.4, 0.8, 1.5, 3.0, 10.0),
}
# A graph's gains are summed like its other terms, and all are compared per token.
_GRAPH_LAMBDAS = (
    0.0,
    0.05,
    0.1,
    0.15,
    0.22,
    0.3,
    0.4,
    0.47,
    0.54,
    0.6,
    0.66,
    0.7,
    0.74,
    0.78,
    0.82,
)
GRAPH_GRIDS = GRIDS | {
    "mmi_lambda": _GRAPH_LAMBDAS,
    "length_reward": (-0.1, -0.03, -0.015, 0, 0.008, 0.015, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3, 0.5),
}
LENGTH = ("length_reward", "lenpen")


@dataclass(frozen=True)
class System:
    """A way to decode: its flags, and the parts of a run that it needs."""

    name: str
    flags: Flags
    tunable: tuple[str, ...]
    nat: tuple[str, ...] = ()  # folders of the run; the first with a checkpoint serves
    ar: bool = False
    critic: bool = False
    lexical: tuple[str, ...] = ()
    lm: bool = False
    refining: Flags = field(default_factory=dict)  # added where the checkpoint can refine
    dialogue: Flags = field(default_factory=dict)  # where tuning for dialogue starts
    graph: bool = False  # whether `nat` names graph models
    counted: bool = False  # takes a contrastive model, else IBM model 1, else a lexical model

    @property
    def grids(self) -> dict[str, tuple[float, ...]]:
        return GRAPH_GRIDS if self.graph else GRIDS


def _beam(name: str, weights: Flags, **needs: Any) -> System:
    flags = {"beam": 10, "rerank_lambda": 0.5, **weights}
    return System(name, flags, ("rerank_lambda", *LENGTH, *weights), ar=True, **needs)


_NPD = {"length_beam": 3, "candidates_per_length": 4}
_EQ7 = {"backward_model": "transformer", "top_tokens": 8, "mmi_lambda": 0.75}
_LM_SEARCH = {
    "backward_model": "lexical",
    "mmi_lambda": 0.75,
    "ngram_weight": 0.45,
    "repeats": "both",
}
_NARROW = {"length_beam": 3, "top_tokens": 8, "search_beam": 8}
_LM_WEIGHTS = ("mmi_lambda", "ngram_weight")
# λ and the LM's weight gain only together, so steps in one at a time would not get this far.
_DIALOGUE = {
    "mmi_lambda": 0.96,
    "ngram_weight": 2.0,
    "top_tokens": 32,
    "search_beam": 16,
    "length_shift": 3,
}

_GRAPH = {"ngram_weight": 0.3, "repeats": "both", "top_tokens": 8, "search_beam": 8}
_GRAPH_DIALOGUE = {"ngram_weight": 0.8, "length_weight": 0.8, "length_reward": 0.08}
_GRAPH_MMI_DIALOGUE = _GRAPH_DIALOGUE | {"mmi_lambda": 0.66}
# With a contrastive model every term is a sum over the reply, so the weights are of other sizes.
_CONTRASTIVE = {"mmi_lambda": 0.7, "ngram_weight": 0.8, "length_reward": 1.0}


def _graph(name: str, flags: Flags, tunable: tuple[str, ...], **needs: Any) -> System:
    tunable = (*tunable, "ngram_weight", "length_reward", "length_weight")
    return System(name, _GRAPH | flags, tunable, ("dag",), lm=True, graph=True, **needs)


SYSTEMS = {
    system.name: system
    for system in (
        System("ar", {"beam": 10, "rerank_lambda": 0.0}, ("lenpen",), ar=True),
        _beam("ar-mmi", {}),
        _beam("ar-mmi-diverse", {"diversity_rate": 0.3}),
        _beam("ar-mmi-rl", {"critic_weight": 2.0}, critic=True),
        _beam(
            "ar-token-mmi",
            {"token_mmi_weight": 0.35},
            lexical=("lexical", "nat-fast", "dag", "nat"),
            counted=True,
        ),
        System("nat", {"mmi_lambda": 0.0, "length_beam": 3}, LENGTH, nat=("nat",)),
        System("nat-eq7", {**_EQ7, "length_beam": 3}, (*LENGTH, "mmi_lambda"), nat=("nat",)),
        System(
            "nat-npd", {**_NPD, "mmi_lambda": 0.0, "rerank_lambda": 0.0}, LENGTH, ("nat",), ar=True
        ),
        System(
            "nat-mmi",
            {**_NPD, **_EQ7, "rerank_lambda": 0.5},
            ("rerank_lambda", *LENGTH, "mmi_lambda"),
            nat=("nat",),
            ar=True,
        ),
        System(
            "nat-fast",
            {**_LM_SEARCH, **_NARROW, "lenpen": 0.0, "length_reward": 1.0},
            (*LENGTH, *_LM_WEIGHTS),
            nat=("nat-fast", "nat"),
            lm=True,
            dialogue=_DIALOGUE,
        ),
        System(
            "nat-best",
            {**_LM_SEARCH, "length_beam": 5, "candidates_per_length": 3, "rerank_lambda": 0.3},
            ("rerank_lambda", *LENGTH, *_LM_WEIGHTS),
            nat=("nat-best", "nat-fast", "nat"),
            ar=True,
            lm=True,
            refining={"refine_passes": 3},
            dialogue=_DIALOGUE,
        ),
        _graph("dag", {"mmi_lambda": 0.0}, (), dialogue=_GRAPH_DIALOGUE),
        _graph(
            "dag-mmi",
            {"mmi_lambda": 0.1},
            ("mmi_lambda",),
            counted=True,
            dialogue=_GRAPH_MMI_DIALOGUE,
        ),
        _graph(
            "dag-best",
            {"mmi_lambda": 0.1, "search_beam": 16, "rerank_lambda": 0.3, "proposal_weight": 0.5},
            ("rerank_lambda", "proposal_weight", "mmi_lambda"),
            counted=True,
            ar=True,
            dialogue=_GRAPH_MMI_DIALOGUE,
        ),
    )
}
BY_PREFERENCE = ("dag-mmi", "nat-best", "nat-fast", "dag", "nat-mmi", "nat", "ar-mmi", "ar")


class MissingPart(UserError):
    """The run lacks something that a system needs."""


def find_system(name: str) -> System:
    """A registered backward model NAME adds `nat-NAME`, which is `nat-fast` with that model."""
    from fairseq_mmi_nat.models.backward import BACKWARD_MODELS

    fast, known = SYSTEMS["nat-fast"], dict(SYSTEMS)
    for model in (name for name in (*BACKWARD_MODELS, COUNTS) if name != CONTRASTIVE):
        folder = f"nat-{model}"
        flags = fast.flags | {"backward_model": model}
        known.setdefault(folder, replace(fast, name=folder, flags=flags, nat=(folder, *fast.nat)))
    if name not in known:
        raise UserError(
            f"there is no system {name!r}: choose from {', '.join(known)}, "
            "or give the package that registers it as --user-dir"
        )
    return known[name]


@dataclass(frozen=True)
class TunedSystem:
    """An entry of `tuned.json`. It keeps the system's flags too, since the weights fit those."""

    system_flags: Flags
    refining_flags: Flags
    flags: Flags = field(default_factory=dict)  # the weights, and the flags given to `tune`


def store_tuned(run: Run, name: str, result: dict[str, Any]) -> None:
    """Add the result of tuning, which holds the weights as `flags`, to `tuned.json`."""
    system = find_system(name)
    entry = result | {"system_flags": system.flags, "refining_flags": system.refining}
    write_record(run.tuned, {"systems": tuned_systems(run) | {name: entry}}, RUN_FORMAT)


def _weighted(run: Run, system: System, tuned: bool, model: str | None) -> tuple[System, Flags]:
    """The system as it was tuned, and its weights for the backward `model` that the user gave."""
    if tuned and (entry := tuned_systems(run).get(system.name)):
        stored = from_record(TunedSystem, entry, run.tuned)
        if not model or (model == CONTRASTIVE) == is_contrastive(run, system, stored.flags):
            system = replace(system, flags=stored.system_flags, refining=stored.refining_flags)
            return system, stored.flags
        warn_once("the tuned weights are for another kind of --backward-model, and are left out")
    start = _CONTRASTIVE if is_contrastive(run, system, {"backward_model": model}) else {}
    return system, {name: start[name] for name in start if name in system.tunable}


def system_flags(run: Run, system: System, tuned: bool = True, model: str | None = None) -> Flags:
    """Return all that fairseq-generate needs beside the data: paths, flags and tuned weights."""
    system, weights = _weighted(run, system, tuned, model)
    flags = dict(system.flags)
    if system.counted:
        usual = COUNTS if run.counts.exists() else "lexical"
        usual = CONTRASTIVE if is_contrastive(run, system, {}) else usual
        flags["backward_model"] = weights.get("backward_model", usual)

    parts, paths = _Parts(run, system), []
    if system.nat:
        paths.append(parts.checkpoint(*system.nat))
        flags |= parts.lattice_flags(paths[-1], flags.get("backward_model"))
    if system.lexical:
        flags |= parts.token_mmi_flags(flags["backward_model"])
    if system.ar:
        paths.append(parts.checkpoint("ar"))
        flags |= parts.ar_flags(paths[-1], reranks=bool(flags["rerank_lambda"]))
    if system.critic:
        paths.append(parts.checkpoint("critic"))
    if system.lm:
        flags["ngram_lm"] = run.language_model
    flags |= weights
    if system.lexical:  # a --lexical-path decides it, so that the user's own is never passed over
        del flags["backward_model"]
    return {"path": os.pathsep.join(map(str, paths)), **flags}


def is_contrastive(run: Run, system: System, flags: Flags) -> bool:
    """Whether a system decodes with the contrastive backward model, given these flags."""
    from fairseq_mmi_nat.models.checkpoints import abilities  # which imports torch

    if name := flags.get("backward_model"):
        return name == CONTRASTIVE
    path = run.checkpoint(*system.nat) if system.graph else None
    return path is not None and CONTRASTIVE in abilities(path).backward_models


class _Parts:
    """Finds a system's models in a run, and the flags that depend on what they can do."""

    def __init__(self, run: Run, system: System) -> None:
        from fairseq_mmi_nat.models.checkpoints import abilities  # which imports torch

        self.run = run
        self.system = system
        self.abilities = abilities

    def _missing(self, what: object, remedy: str) -> MissingPart:
        return MissingPart(f"{self.system.name} needs {what}: {remedy}, or choose another system")

    def checkpoint(self, *folders: str) -> Path:
        if (path := self.run.checkpoint(*folders)) is None:
            folder = self.run.folder / folders[-1]
            raise self._missing(f"a checkpoint in {folder}", "train it with fairseq-train")
        return path

    def _check_backward(self, model: str | None, path: Path | None = None) -> None:
        counting = f"run `mmi-nat counts {self.run.folder}`"
        if model == COUNTS and not self.run.counts.exists():
            raise self._missing(self.run.counts, counting)
        if path and model not in (None, COUNTS, *self.abilities(path).backward_models):
            remedy = "train it with --backward-models"
            remedy = f"{counting}, or {remedy}" if self.system.counted else remedy
            raise self._missing(f"the backward model {model!r} in {path}", remedy)

    def lattice_flags(self, path: Path, backward_model: str | None) -> Flags:
        able = self.abilities(path)
        if not (able.is_graph if self.system.graph else able.is_nat):
            kind, arch = ("graph", "mmi_dag") if self.system.graph else ("NAT", "mmi_nat")
            raise UserError(f"{path} is not a {kind} checkpoint: train --arch {arch} there")
        flags = dict(self.system.refining) if able.refines else {}
        if able.is_stock_nat and backward_model == "lexical":
            backward_model = flags["backward_model"] = COUNTS  # the one that needs no training
        self._check_backward(backward_model, path)
        return flags

    def token_mmi_flags(self, backward_model: str) -> Flags:
        if backward_model == COUNTS:
            self._check_backward(COUNTS)
            return {}
        paths = filter(None, map(self.run.checkpoint, self.system.lexical))
        able = (path for path in paths if "lexical" in self.abilities(path).backward_models)
        path = next(able, None) or self.checkpoint(*self.system.lexical)
        self._check_backward("lexical", path)
        return {"lexical_path": path}

    def ar_flags(self, path: Path, reranks: bool) -> Flags:
        able = self.abilities(path)
        if able.is_nat or able.is_graph:
            raise UserError(f"{path} is not an AR checkpoint: train --arch mmi_ar there")
        if reranks and not able.has_ar_backward:
            return {"backward_path": self.checkpoint("ar-backward")}
        return {}


def check_language_model(run: Run, path: str | Path | None) -> None:
    if path and Path(path) == run.language_model and not run.language_model.exists():
        raise MissingPart(f"there is no {path}: run `mmi-nat lm {run.folder}` first")


def available_systems(run: Run, names: tuple[str, ...] = tuple(SYSTEMS)) -> list[str]:
    """Return the systems among `names` for which the run has every part."""
    available = []
    for name in names:
        try:
            check_language_model(run, system_flags(run, SYSTEMS[name]).get("ngram_lm"))
            available.append(name)
        except MissingPart:
            continue
    if not available:
        raise UserError(
            f"{run.folder} has no checkpoint in nat/ or ar/, nor dag/ with an LM: "
            "train with fairseq-train, then run `mmi-nat lm`"
        )
    return available


def default_system(run: Run) -> str:
    """The best system that the run has."""
    return available_systems(run, BY_PREFERENCE)[0]


def as_arguments(flags: Flags) -> list[str]:
    """Spell flags for a command line. None and False leave a flag out."""
    arguments = []
    for name, value in flags.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        if value is not None and value is not False:
            arguments.append(flag_name(name) if value is True else f"{flag_name(name)}={text}")
    return arguments


def split_values(words: Sequence[str]) -> list[str]:
    """Spell each `--a=b` as `--a b`."""
    return [part for word in words for part in word.split("=", word.startswith("--"))]


def flag_values(words: Sequence[str]) -> dict[str, list[str]]:
    """Return the words that follow each flag of a command line, by the flag's name in Python."""
    values: dict[str, list[str]] = {}
    latest: list[str] = []
    for word in split_values(words):
        if word.startswith("--"):
            latest = values[field_name(word)] = []
        else:
            latest.append(word)
    return values
