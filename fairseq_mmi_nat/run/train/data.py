"""The user's data: finding its files, surveying it, and the stages `split` and `prepare`."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.common.files import read_blocks, read_parallel
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.records import from_record
from fairseq_mmi_nat.common.writing import lacks_spaces
from fairseq_mmi_nat.corpora import CONVERSATIONS
from fairseq_mmi_nat.corpora.datasets.parallel import conversations_beside
from fairseq_mmi_nat.corpora.formats import format_of
from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.defaults import DIALOGUE
from fairseq_mmi_nat.run.folder import Run, digest
from fairseq_mmi_nat.run.kinds import (
    JUDGED_PAIRS,
    file_holds_dialogue,
    first_lines,
    is_dialogue,
)
from fairseq_mmi_nat.run.steps import augmentation
from fairseq_mmi_nat.run.steps.privacy import (
    PUBLIC,
    Privacy,
    privacy_of,
    refuse_other_than_prepared,
)
from fairseq_mmi_nat.run.systems import as_arguments
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.recipe import Recipe
from fairseq_mmi_nat.run.train.stages import Stage, StageRecord

logger = logging.getLogger(__name__)

Langs = tuple[str, str]

SPLIT_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
USUAL_LANGS = (("src", "tgt"), ("src", "trg"), ("source", "target"))
BYTES_A_TOKEN = 4
MOST_HELD_OUT = 1000
FEWEST_PAIRS = 20
ADOPTED = "the data-bin"  # the key of its digest among the settings of `prepare`


@dataclass(frozen=True)
class ParallelFiles:
    """Line-parallel files. A corpus without splits is all `train`."""

    files: dict[str, tuple[Path, Path]]
    langs: Langs

    def prefix(self, split: str) -> Path:
        path = self.files[split][0]
        return path.with_name(_stem_and_lang(path)[0])

    @property
    def paths(self) -> list[Path]:
        return [path for split in sorted(self.files) for path in self.files[split]]

    @property
    def missing(self) -> list[str]:
        """The sets to draw from train. With a valid set alone, the report is on that."""
        return (
            [] if "valid" in self.files else [x for x in ("valid", "test") if x not in self.files]
        )


def _stem_and_lang(path: Path) -> tuple[str, str]:
    stem, _, lang = path.name.removesuffix(".gz").rpartition(".")
    return stem, lang


def find_text(data: Path, source_lang: str | None, target_lang: str | None) -> ParallelFiles:
    """`data` is a folder, a prefix such as `extract` takes as --out, or one side of a corpus."""
    groups = _groups(data)
    langs = _languages(data, groups, source_lang, target_lang)
    whole = {stem: files for stem, files in groups.items() if set(langs) <= set(files)}
    splits = {stem: SPLIT_NAMES.get(stem.rpartition(".")[2].lower()) for stem in groups}
    for stem in groups.keys() - whole.keys():
        if splits[stem] and (there := set(langs) & set(groups[stem])):
            (absent,) = set(langs) - there
            raise UserError(f"{groups[stem][there.pop()]} has no {stem}.{absent} beside it")
    named = {stem: split for stem in whole if (split := splits[stem])}
    named = named or dict.fromkeys(whole, "train")
    if len(set(named.values())) < len(named):
        example = (data if data.is_dir() else data.parent) / min(named).partition(".")[0]
        raise UserError(
            f"{data} holds several corpora ({', '.join(sorted(named))}): "
            f"name one, as in --data {example}"
        )
    if "train" not in named.values():
        raise UserError(f"{data} has no train.{langs[0]} and train.{langs[1]}: check -s and -t")
    files = {split: (whole[s][langs[0]], whole[s][langs[1]]) for s, split in named.items()}
    return ParallelFiles(files, langs)


def _groups(data: Path) -> dict[str, dict[str, Path]]:
    """The files that `data` may mean, by their stems and then their languages."""
    if data.is_dir():
        paths = list(data.iterdir())
    else:
        name = _stem_and_lang(data)[0] if data.is_file() else data.name
        beside = data.parent.iterdir() if data.parent.is_dir() else ()
        stems = {name, *(f"{name}.{split}" for split in SPLIT_NAMES)}
        paths = [
            path for path in beside if _stem_and_lang(path)[0].lower() in map(str.lower, stems)
        ]
        if not paths and not data.exists():
            raise UserError(f"there is no {data}: give --data a folder, or the prefix of files")
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in sorted(paths):  # plain before gzipped, as `prepare` chooses
        stem, lang = _stem_and_lang(path)
        if stem and not stem.startswith(".") and lang != CONVERSATIONS and path.is_file():
            groups[stem].setdefault(lang, path)
    return groups


def _languages(
    data: Path, groups: dict[str, dict[str, Path]], source: str | None, target: str | None
) -> Langs:
    trains = [files for stem, files in groups.items() if stem.lower().endswith("train")]
    suffixes = {lang.lower(): lang for files in trains or groups.values() for lang in files}
    if source and target:
        return suffixes.get(source.lower(), source), suffixes.get(target.lower(), target)
    for usual in USUAL_LANGS:
        pair = [
            (given or name).lower() for given, name in zip((source, target), usual, strict=True)
        ]
        if len(set(pair) & set(suffixes)) == 2:
            return suffixes[pair[0]], suffixes[pair[1]]
    if raw := next(filter(None, (format_of(Path(f"corpus.{lang}")) for lang in suffixes)), None):
        raise UserError(
            f"{data} is not in pairs yet: run `mmi-nat extract --format {raw} {data} "
            "--out pairs`, and give --data pairs"
        )
    if len(suffixes) < 2:
        raise UserError(
            f"{data} has no pair of files such as train.src and train.tgt: "
            "`mmi-nat extract` makes them from a raw corpus"
        )
    first, second, *_ = sorted(suffixes.values())
    raise UserError(
        f"{data} has the suffixes {', '.join(sorted(suffixes.values()))}: "
        f"say which is the source and which the target, as in -s {first} -t {second}"
    )


@dataclass(frozen=True)
class Survey:
    """What the plan needs to know of the data. The record of `prepare` keeps it, as its notes."""

    dialogue: bool
    pairs: int
    tokens: int  # of the training set's longer side, roughly
    target_lang: str
    has_test: bool
    tokenised: bool  # an adopted data-bin, without a sub-word model of ours
    unspaced: bool = False  # spaces do not give the targets' words
    augmented: bool = False

    @classmethod
    def of_text(cls, text: ParallelFiles, encoding: str) -> "Survey":
        rows = read_parallel(*text.files["train"], encoding=encoding)
        first = list(islice(rows, JUDGED_PAIRS))
        pairs = len(first) + sum(1 for _ in rows)
        if pairs < FEWEST_PAIRS and text.missing or not first:
            raise UserError(f"{text.files['train'][0]} has {pairs} lines: give more pairs")
        size = max(sum(map(len, read_blocks(path))) for path in text.files["train"])
        dialogue = file_holds_dialogue(text.files["train"][0], first)
        unspaced = lacks_spaces([target for _, target in first])
        has_test = "test" in (*text.files, *text.missing)
        return cls(dialogue, pairs, size // BYTES_A_TOKEN, text.langs[1], has_test, False, unspaced)

    @classmethod
    def of_data_bin(cls, run: Run, langs: Langs) -> "Survey":
        sides = [run.binarised("train", lang) for lang in langs]
        sources, targets = (first_lines(run, side) for side in sides)
        tokens = max(int(side.sizes.sum()) for side in sides)
        has_test = run.has_split("test")
        tokenised = not run.codec.sentencepiece
        dialogue, unspaced = is_dialogue(sources, targets), lacks_spaces(targets)
        return cls(dialogue, len(sides[0]), tokens, langs[1], has_test, tokenised, unspaced)


@dataclass(frozen=True)
class DataPlan:
    survey: Survey
    stages: list[Stage]
    inputs: list[Path]  # the user's files, which no stage may overwrite


@dataclass(frozen=True)
class DataPlanner:
    """Plans the stages that bring the user's data into the run."""

    run: Run
    recipe: Recipe
    prepared: StageRecord | None  # if `prepare` is done
    launcher: Launcher
    augments: bool  # unless the user says otherwise

    def plan(self, vocabulary: int, usual_flags: Flags) -> DataPlan:
        """A run that is prepared needs its text only to see that it has not changed."""
        recipe, run, source = self.recipe, self.run, self.recipe.data_bin
        in_place = bool(source and source.resolve() == run.data_bin.resolve())
        asked = (recipe.data or source) and (recipe.wants("split") or recipe.wants("prepare"))
        if self.prepared and (not asked or in_place and ADOPTED not in self.prepared.settings):
            refuse_other_than_prepared(run, recipe.redact, recipe.min_conversations)
            if recipe.augment not in (None, run.has_slots):
                raise UserError(
                    f"{run.folder} is prepared already: to change --augment, give --data"
                )
            survey = self._survey({}, lambda: Survey.of_data_bin(Run.open(run.folder), run.langs))
            return DataPlan(survey, [], [])
        if source:
            return self._adopt(source, in_place)
        if recipe.data:
            text = find_text(recipe.data, recipe.source_lang, recipe.target_lang)
            return self._from_text(text, recipe.vocab_size or vocabulary, usual_flags)
        remedy = f", or --data-bin {run.data_bin} to train on what is there"
        remedy = remedy if run.data_bin.is_dir() else ""
        raise UserError(f"give --data, the folder or prefix of your pairs{remedy}")

    def _privacy(self, kind: str) -> Privacy:
        """The paper's recipes keep their public corpora as they are."""
        recipe = self.recipe
        if recipe.recipe == DIALOGUE:
            return Privacy.asked(recipe.redact, recipe.min_conversations, PUBLIC)
        return privacy_of(kind == DIALOGUE, recipe.redact, recipe.min_conversations)

    def _goes_on_as_it_began(self, settings: Flags) -> bool:
        """A run from before there was privacy is not trained again for that alone."""
        recipe, record = self.recipe, self.prepared
        if not record or recipe.force or recipe.redact or (recipe.min_conversations or 1) > 1:
            return False
        is_same = all(record.settings.get(name, value) == value for name, value in settings.items())
        return is_same and self.run.data_bin.is_dir() and self.run.facts.dialogue is None

    def _survey(self, content: Flags, survey: Callable[[], Survey]) -> Survey:
        """Keep the stored survey of the same data, since a later release might judge otherwise."""
        record = self.prepared
        if record and record.notes and all(record.settings.get(x) == content[x] for x in content):
            return from_record(Survey, record.notes, self.run.stages / "prepare.json")
        return survey()

    def _prepare(self, flags: Flags, settings: Flags, survey: Survey, *more: str) -> Stage:
        words = [*as_arguments({"out": self.run.folder, "overwrite": True, **flags}), *more]
        return Stage(
            name="prepare",
            work=self.launcher.work(Command(["mmi-nat", "prepare", *words])),
            settings=settings,
            writes=(self.run.data_bin.name,),
            product=self.run.data_bin,
            notes=asdict(survey),
        )

    def _adopt(self, source: Path, in_place: bool) -> DataPlan:
        if self.recipe.vocab_size:
            logger.warning("--data-bin is adopted as it is, without --vocab-size")
        if not any(source.glob("dict.*.txt")):
            raise UserError(f"{source} has no dictionary: give the --destdir of fairseq-preprocess")
        recipe, theirs = self.recipe, Run(source.parent, source)
        langs = (recipe.source_lang or theirs.langs[0], recipe.target_lang or theirs.langs[1])
        if in_place and langs != tuple(theirs.langs):
            raise UserError(f"{source} is from {' to '.join(theirs.langs)}: drop -s and -t")
        files = sorted(path for kind in ("*.bin", "*.idx", "dict.*") for path in source.glob(kind))
        settings = {ADOPTED: digest(files), "--source-lang": langs[0], "--target-lang": langs[1]}
        survey = self._survey(settings, lambda: Survey.of_data_bin(theirs, langs))
        flags = {"data_bin": source, "source_lang": langs[0], "target_lang": langs[1]}
        stage = self._prepare(flags, settings, survey)
        if in_place:
            return DataPlan(survey, [replace(stage, work=lambda _: None, writes=())], [])
        return DataPlan(survey, [stage], [source])

    def _from_text(self, text: ParallelFiles, vocabulary: int, usual_flags: Flags) -> DataPlan:
        recipe, stages = self.recipe, []
        langs = {"source_lang": text.langs[0], "target_lang": text.langs[1]}
        encoding = None if recipe.encoding == "utf-8" else recipe.encoding
        content = {"the data": digest(text.paths), "--encoding": encoding}
        content |= {flag_name(name): lang for name, lang in langs.items()}
        survey = self._survey(content, lambda: Survey.of_text(text, recipe.encoding))
        settings, flags = self._vocabulary(vocabulary, usual_flags)
        kind = recipe.kind_of(survey.dialogue)
        privacy = self._privacy(kind)
        if not self._goes_on_as_it_began(content | settings):
            if recorded := conversations_beside(text.files["train"][0]):
                content["the record of conversations"] = digest([recorded])
            if kind == DIALOGUE:
                settings |= {flag_name(name): value for name, value in asdict(privacy).items()}
        prefixes = {split: text.prefix(split) for split in text.files}
        if text.missing:
            drawn = self.run.folder / "split" / "pairs"
            stages.append(self._split(text, langs | {"encoding": encoding}, content, survey, drawn))
            prefixes |= {split: Path(f"{drawn}.{split}") for split in ("train", *text.missing)}
            encoding = None
        flags = {**prefixes, **langs, "encoding": encoding, **flags, "kind": kind}
        words = privacy.flags if kind == DIALOGUE else []
        usual = self.augments and kind != DIALOGUE and not recipe.recipe
        if (augment := usual if recipe.augment is None else recipe.augment) != usual:
            settings["--augment"] = augment
        if augment or kind != DIALOGUE:
            words = [*words, "--augment" if augment else "--no-augment"]
        survey = replace(survey, augmented=augment and survey.pairs >= augmentation.FEWEST_PAIRS)
        stages.append(self._prepare(flags, content | settings, survey, *words))
        return DataPlan(survey, stages, text.paths)

    def _vocabulary(self, size: int, usual_flags: Flags) -> tuple[Flags, Flags]:
        """The settings and the flags of `prepare` that decide the sub-words."""
        init, normaliser = self.recipe.init, self.recipe.normalise
        settings: Flags = {"--normalise": normaliser}
        flags: Flags = {"normalise": normaliser}
        if not init:
            return settings | {"--vocab-size": size}, flags | usual_flags | {"vocab_size": size}
        old = Run.open(init)
        dictionary = digest([old.data_bin / f"dict.{old.langs[1]}.txt"])
        return settings | {"the vocabulary of --init": dictionary}, flags | {"init": init}

    def _split(
        self, text: ParallelFiles, reading: Flags, settings: Flags, survey: Survey, drawn: Path
    ) -> Stage:
        """`extract` keeps each conversation in one part."""
        if reading["encoding"] and "test" in text.files:
            raise UserError(f"{self.recipe.data} has a test set and no valid set: save it as UTF-8")
        size = max(1, min(MOST_HELD_OUT, survey.pairs // 20))
        sizes = [*(f"{split}={size}" for split in text.missing), "train=rest"]
        # The draw does not follow --seed, so that runs with different seeds share a test set.
        flags = {"format": "parallel", **reading, "split": sizes, "out": drawn, "overwrite": True}
        command = Command(["mmi-nat", "extract", *text.files["train"], *as_arguments(flags)])
        work = self.launcher.work(command)
        return Stage(
            name="split", work=work, settings=settings, writes=("split",), product=drawn.parent
        )
