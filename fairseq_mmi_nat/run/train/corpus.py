"""What `--data` names: its files, its languages, and what the plan needs to know of it."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.common.files import read_blocks, read_parallel
from fairseq_mmi_nat.common.records import read_record, write_record
from fairseq_mmi_nat.common.writing import lacks_spaces
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.objectives import is_dialogue
from fairseq_mmi_nat.run.train.stages import MARKS

Langs = tuple[str, str]

SPLIT_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
USUAL_LANGS = (("src", "tgt"), ("src", "trg"), ("source", "target"))
RAW_FORMATS = {".jsonl": "jsonl", ".json": "jsonl", ".tsv": "tsv", ".csv": "csv"} | dict.fromkeys(
    (".srt", ".vtt", ".ass"), "subtitles"
)
JUDGED_PAIRS = 5000  # to tell dialogue from translation
BYTES_A_TOKEN = 4
MOST_HELD_OUT, FEWEST_PAIRS = 1000, 20


@dataclass(frozen=True)
class Text:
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
        """The sets to draw from train. Who gave a valid set alone gets the report on that."""
        return (
            [] if "valid" in self.files else [x for x in ("valid", "test") if x not in self.files]
        )


def _stem_and_lang(path: Path) -> tuple[str, str]:
    stem, _, lang = path.name.removesuffix(".gz").rpartition(".")
    return stem, lang


def find_text(data: Path, source_lang: str | None, target_lang: str | None) -> Text:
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
    return Text(files, langs)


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
        if stem and not stem.startswith(".") and path.is_file():
            groups[stem].setdefault(lang, path)
    return groups


def _languages(
    data: Path, groups: dict[str, dict[str, Path]], source: str | None, target: str | None
) -> Langs:
    trains = [files for stem, files in groups.items() if stem.lower().endswith("train")]
    found = {lang.lower(): lang for files in trains or groups.values() for lang in files}
    if source and target:
        return found.get(source.lower(), source), found.get(target.lower(), target)
    for usual in USUAL_LANGS:
        pair = [
            (given or name).lower() for given, name in zip((source, target), usual, strict=True)
        ]
        if len(set(pair) & set(found)) == 2:
            return found[pair[0]], found[pair[1]]
    if raw := next((f".{lang}" for lang in found if f".{lang}" in RAW_FORMATS), None):
        raise UserError(
            f"{data} is not in pairs yet: run `mmi-nat extract --format {RAW_FORMATS[raw]} {data} "
            "--out pairs`, and give --data pairs"
        )
    if len(found) < 2:
        raise UserError(
            f"{data} has no pair of files such as train.src and train.tgt: "
            "`mmi-nat extract` makes them from a raw corpus"
        )
    first, second, *_ = sorted(found.values())
    raise UserError(
        f"{data} has the suffixes {', '.join(sorted(found.values()))}: "
        f"say which is the source and which the target, as in -s {first} -t {second}"
    )


@dataclass(frozen=True)
class Survey:
    """It is stored, so that later commands plan alike without the text."""

    dialogue: bool
    pairs: int
    tokens: int  # of the training set's longer side, roughly
    target_lang: str
    has_test: bool
    tokenised: bool  # an adopted data-bin, without a sub-word model of ours
    unspaced: bool = False  # spaces do not give the targets' words

    @classmethod
    def of_text(cls, text: Text, encoding: str) -> "Survey":
        first = list(islice(read_parallel(*text.files["train"], encoding=encoding), JUDGED_PAIRS))
        pairs, size = max(map(_lines_and_bytes, text.files["train"]), key=lambda found: found[1])
        if pairs < FEWEST_PAIRS and text.missing or not first:
            raise UserError(f"{text.files['train'][0]} has {len(first)} lines: give more pairs")
        sources, targets = zip(*first, strict=True)
        dialogue, unspaced = is_dialogue(sources, targets), lacks_spaces(targets)
        has_test = "test" in (*text.files, *text.missing)
        return cls(dialogue, pairs, size // BYTES_A_TOKEN, text.langs[1], has_test, False, unspaced)

    @classmethod
    def of_data_bin(cls, run: Run, langs: Langs) -> "Survey":
        sides = [run.binarised("train", lang) for lang in langs]
        rows = range(min(len(sides[0]), JUDGED_PAIRS))
        sources, targets = (
            [run.codec.decode([run.dictionary[token] for token in side[row][:-1]]) for row in rows]
            for side in sides
        )
        tokens = max(int(side.sizes.sum()) for side in sides)
        has_test = any(run.data_bin.glob("test.*.idx"))
        tokenised = not run.codec.sentencepiece
        dialogue, unspaced = is_dialogue(sources, targets), lacks_spaces(targets)
        return cls(dialogue, len(sides[0]), tokens, langs[1], has_test, tokenised, unspaced)

    @classmethod
    def stored(cls, run: Run) -> "Survey":
        record = read_record(run.folder / MARKS / "survey.json")
        return cls(**record) if record else cls.of_data_bin(run, run.langs)

    def store(self, run: Run) -> None:
        write_record(run.folder / MARKS / "survey.json", asdict(self))

    @property
    def held_out(self) -> int:
        """Pairs for each set that is drawn from the training text."""
        return max(1, min(MOST_HELD_OUT, self.pairs // 20))


def _lines_and_bytes(path: Path) -> tuple[int, int]:
    """Whatever the file ends with, its last line counts once."""
    counts, size, last = Counter[bytes](), 0, b""
    for last in read_blocks(path):
        counts.update({end: last.count(end) for end in (b"\n", b"\r")})
        size += len(last)
    end = b"\n" if counts[b"\n"] > 1 else max(counts, key=counts.__getitem__, default=b"\n")
    return counts[end] - last[len(last.rstrip(b"\r\n\t \0")) :].count(end) + bool(size), size
