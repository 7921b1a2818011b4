"""Systems: named sets of generation flags, with the weights that `tune` may move."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.records import read_record
from fairseq_mmi_nat.decoding.options import COUNTS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run

Flags = dict[str, Any]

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
GRAPH_GRIDS = GRIDS | {
    "mmi_lambda": (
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
    ),
    "length_reward": (-0.1, -0.03, -0.015, 0, 0.008, 0.015, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3, 0.5),
}
LENGTH = ("length_reward", "lenpen")


@dataclass(frozen=True)
class System:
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
    counted: bool = False  # takes the counted table where the run has one, else a lexical model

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
    for model in (*BACKWARD_MODELS, COUNTS):
        own = f"nat-{model}"
        flags = fast.flags | {"backward_model": model}
        known.setdefault(own, replace(fast, name=own, flags=flags, nat=(own, *fast.nat)))
    if name not in known:
        raise UserError(
            f"there is no system {name!r}: choose from {', '.join(known)}, "
            "or give the package that registers it as --user-dir"
        )
    return known[name]


def system_flags(run: Run, system: System, tuned: bool = True) -> Flags:
    """All that fairseq-generate needs beside the data: paths, fixed flags and tuned weights."""
    from fairseq_mmi_nat.models.checkpoints import abilities

    def missing(what: str, remedy: str) -> MissingPart:
        return MissingPart(f"{system.name} needs {what}: {remedy}, or choose another system")

    def checkpoint(folders: tuple[str, ...]) -> Path:
        if (path := run.checkpoint(*folders)) is None:
            raise missing(
                f"a checkpoint in {run.folder / folders[-1]}", "train it with fairseq-train"
            )
        return path

    def check_backward(path: Path | None, model: str | None) -> None:
        if model is None or (path is not None and model in abilities(path).backward_models):
            return
        if model == COUNTS and not run.counts.exists():
            raise missing(str(run.counts), f"run `mmi-nat counts {run.folder}`")
        if model != COUNTS:
            counting = f"run `mmi-nat counts {run.folder}`, or " * system.counted
            remedy = f"{counting}train it with --backward-models"
            raise missing(f"the backward model {model!r} in {path}", remedy)

    record = read_record(run.tuned) if tuned else {}
    stored = record.get("systems", {}).get(system.name, {}).get("flags", {})
    flags, paths = dict(system.flags), []
    if system.counted:
        # Weights fit the model that they were tuned with. Those that name none had the lexical one.
        untuned = COUNTS if run.counts.exists() and not stored else "lexical"
        flags["backward_model"] = stored.get("backward_model", untuned)
    if system.nat:
        paths.append(checkpoint(system.nat))
        able, arch = abilities(paths[0]), "mmi_dag" if system.graph else "mmi_nat"
        if not (able.is_graph if system.graph else able.is_nat):
            kind = "graph" if system.graph else "NAT"
            raise UserError(f"{paths[0]} is not a {kind} checkpoint: train --arch {arch} there")
        if able.is_stock_nat and flags.get("backward_model") == "lexical":
            flags["backward_model"] = COUNTS  # the one that needs no training
        check_backward(paths[0], flags.get("backward_model"))
        flags |= system.refining if able.refines else {}
    if system.lexical and flags["backward_model"] == COUNTS:
        check_backward(None, COUNTS)
    elif system.lexical:
        held = (path for folder in system.lexical if (path := run.checkpoint(folder)))
        able_path = next((p for p in held if "lexical" in abilities(p).backward_models), None)
        flags["lexical_path"] = able_path or checkpoint(system.lexical)
        check_backward(flags["lexical_path"], "lexical")
    if system.ar:
        paths.append(checkpoint(("ar",)))
        if abilities(paths[-1]).is_nat or abilities(paths[-1]).is_graph:
            raise UserError(f"{paths[-1]} is not an AR checkpoint: train --arch mmi_ar there")
        if flags["rerank_lambda"] and not abilities(paths[-1]).has_ar_backward:
            flags["backward_path"] = checkpoint(("ar-backward",))
    if system.critic:
        paths.append(checkpoint(("critic",)))
    if system.lm:
        flags["ngram_lm"] = run.language_model
    flags |= stored
    if system.lexical:  # a --lexical-path decides it, so that the user's own is never passed over
        del flags["backward_model"]
    return {"path": os.pathsep.join(map(str, paths)), **flags}


def check_language_model(run: Run, path: str | Path | None) -> None:
    if path and Path(path) == run.language_model and not run.language_model.exists():
        raise MissingPart(f"there is no {path}: run `mmi-nat lm {run.folder}` first")


def available_systems(run: Run, names: tuple[str, ...] = tuple(SYSTEMS)) -> list[str]:
    """Those of the names for which the run has every part."""
    found = []
    for name in names:
        try:
            check_language_model(run, system_flags(run, SYSTEMS[name]).get("ngram_lm"))
            found.append(name)
        except MissingPart:
            continue
    if not found:
        raise UserError(
            f"{run.folder} has no checkpoint in nat/ or ar/, nor dag/ with an LM: "
            "train with fairseq-train, then run `mmi-nat lm`"
        )
    return found


def default_system(run: Run, flags: Sequence[str]) -> str | None:
    """The best that the run has, or none where the flags name the checkpoints."""
    if any(flag.split("=")[0] == "--path" for flag in flags):
        return None
    return available_systems(run, BY_PREFERENCE)[0]


def as_arguments(flags: Flags) -> list[str]:
    return [
        flag_name(name) if value is True else f"{flag_name(name)}={value}"
        for name, value in flags.items()
        if value is not None and value is not False
    ]
