"""The stages that bring the user's data into the run: `split` and `prepare`."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.train import shell_runs
from fairseq_mmi_nat.run.train.corpus import Survey, Text, find_text
from fairseq_mmi_nat.run.train.fairseq_flags import as_settings, as_words
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.recipe import Recipe
from fairseq_mmi_nat.run.train.stages import Ledger, Mark, Stage, digest

logger = logging.getLogger(__name__)

ADOPTED = "the data-bin"


@dataclass(frozen=True)
class Data:
    survey: Survey
    stages: list[Stage]
    inputs: list[Path]


def plan_data(recipe: Recipe, vocabulary: int, ledger: Ledger, launcher: Launcher) -> Data:
    """A run that is prepared needs its text only to see that it has not changed."""
    run, mark = Run(recipe.out), ledger.mark("prepare")
    source = recipe.data_bin
    in_place = bool(source and source.resolve() == run.data_bin.resolve())
    own_data = in_place and mark and ADOPTED not in (mark.settings or {})
    asked = (recipe.data or source) and (recipe.wants("split") or recipe.wants("prepare"))
    if ledger.is_done("prepare") and (own_data or not asked):
        return Data(Survey.stored(Run.open(recipe.out)), [], [])
    if source and recipe.vocab_size:
        logger.warning("--data-bin is adopted as it is, without --vocab-size")
    if source:
        return _adopt(recipe, source, in_place, launcher)
    if recipe.data:
        text = find_text(recipe.data, recipe.source_lang, recipe.target_lang)
        return _from_text(recipe, text, vocabulary, launcher)
    own = f", or --data-bin {run.data_bin} to train on what is there" * run.data_bin.is_dir()
    raise UserError(f"give --data, the folder or prefix of your pairs{own}")


def _prepare(
    recipe: Recipe, survey: Survey, flags: dict[str, Any], launcher: Launcher, _: Mark
) -> None:
    if flags:
        words = as_words({"out": recipe.out, "overwrite": True, **flags})
        launcher.run(Command(["mmi-nat", "prepare", *words]))
    if not launcher.dry:
        survey.store(Run(recipe.out))


def _adopt(recipe: Recipe, source: Path, in_place: bool, launcher: Launcher) -> Data:
    if not any(source.glob("dict.*.txt")):
        raise UserError(f"{source} has no dictionary: give the --destdir of fairseq-preprocess")
    run, theirs = Run(recipe.out), Run(source.parent, source)
    langs = (recipe.source_lang or theirs.langs[0], recipe.target_lang or theirs.langs[1])
    if in_place and langs != tuple(theirs.langs):
        raise UserError(f"{source} is from {' to '.join(theirs.langs)}: drop -s and -t")
    survey = Survey.of_data_bin(theirs, langs)
    files = sorted(path for kind in ("*.bin", "*.idx", "dict.*") for path in source.glob(kind))
    flags = {"data_bin": source, "source_lang": langs[0], "target_lang": langs[1]}
    stage = Stage(
        "prepare",
        partial(_prepare, recipe, survey, {} if in_place else flags, launcher),
        {ADOPTED: digest(files), "--source-lang": langs[0], "--target-lang": langs[1]},
        writes=() if in_place else (run.data_bin.name,),
        product=run.data_bin,
        objection=partial(shell_runs.data_bin_objection, run, source),
    )
    return Data(survey, [stage], [] if in_place else [source])


def _from_text(recipe: Recipe, text: Text, vocabulary: int, launcher: Launcher) -> Data:
    run, survey = Run(recipe.out), Survey.of_text(text, recipe.encoding)
    langs = {"source_lang": text.langs[0], "target_lang": text.langs[1]}
    encoding = None if recipe.encoding == "utf-8" else recipe.encoding
    content = {"the data": digest(text.paths), "--encoding": encoding}
    prefixes, stages = {split: text.prefix(split) for split in text.files}, []
    if text.missing:
        if encoding and "test" in text.files:
            raise UserError(f"{recipe.data} has a test set and no valid set: save it as UTF-8")
        drawn = run.folder / "split" / "pairs"
        sizes = "".join(f"{split}={survey.held_out}," for split in text.missing) + "train=rest"
        flags = {"format": "parallel", **langs, "encoding": encoding, "split": sizes, "out": drawn}
        command = ["mmi-nat", "extract", *text.files["train"], *as_words(flags), "--overwrite"]
        prefixes |= {split: Path(f"{drawn}.{split}") for split in ("train", *text.missing)}
        work = launcher.work(Command(command))
        # The draw does not follow --seed, so that runs with different seeds share a test set.
        settings, folder = content | as_settings(langs), drawn.parent
        stages.append(Stage("split", work, settings, writes=(folder.name,), product=folder))
        encoding = None
    choices: dict[str, Any] = {**langs, "normalise": recipe.normalise}
    if recipe.init:
        old = Run.open(recipe.init)
        content["the vocabulary of --init"] = digest([old.data_bin / f"dict.{old.langs[1]}.txt"])
    else:
        choices["vocab_size"] = recipe.vocab_size or vocabulary
    flags = {**prefixes, **choices, "init": recipe.init, "encoding": encoding}
    prepare = Stage(
        "prepare",
        partial(_prepare, recipe, survey, flags, launcher),
        content | as_settings(choices),
        writes=(run.data_bin.name,),
        product=run.data_bin,
        objection=partial(shell_runs.text_objection, run, text, recipe.encoding),
    )
    return Data(survey, [*stages, prepare], text.paths)
