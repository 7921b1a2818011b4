"""A run: one folder that holds everything decoding needs, and can be moved."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_blocks
from fairseq_mmi_nat.common.tokenizers import AUTO, choose_tokenizer
from fairseq_mmi_nat.common.writing import composed
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text.codec import COUNTS_FILE, WORD_START, CorpusFacts, TextCodec
from fairseq_mmi_nat.text.dictionaries import joint_dictionary, renumbering
from fairseq_mmi_nat.text.spans import ALL_SLOTS

RUN_FORMAT = 2  # of tuned.json, defaults.json and the stage records
STUDENTS = ("dag", "nat", "nat-fast")  # the models that learn from distilled targets
PACK_SUFFIX = ".mmi"
TEXT_FOLDER = "text"
DECODED_WITH = ".flags"  # the suffix of the file that lists a decoded text's arguments
AVERAGE = "checkpoint_average.pt"
CHECKPOINT_NAMES = (AVERAGE, "checkpoint_best.pt", "checkpoint_last.pt")


def digest(paths: Iterable[Path]) -> str:
    """Hash the files' content, whatever their names and whether or not they are gzipped."""
    hashed = hashlib.sha256()
    for path in paths:
        for data in read_blocks(path):
            hashed.update(data)
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]


def is_named_as_pack(path: Path) -> bool:
    return path.suffix.lower() == PACK_SUFFIX and not path.is_dir()


def _inside(name: str) -> "cached_property[Path]":
    return cached_property(lambda run: run.folder / name)


@dataclass(frozen=True)
class Run:
    """The paths in a run's folder, and readers of its data."""

    folder: Path
    data_elsewhere: Path | None = None

    @classmethod
    def open(cls, folder: Path) -> "Run":
        run = cls(folder)
        if is_named_as_pack(folder):
            raise UserError(
                f"{folder} names a packed model, which holds only what decoding needs: "
                "give the folder of the run that it was packed from"
            )
        if not any(run.data_bin.glob("dict.*.txt")):
            raise UserError(
                f"{folder} is not a run, having no data-bin: make one with `mmi-nat prepare`"
            )
        run.facts  # noqa: B018 (refuses a damaged or newer run early)
        return run

    distilled_bin = _inside("data-bin-distilled")
    teacher = _inside("data-bin-distilled/teacher.json")
    encoder_cache = _inside("encoder-cache")
    tuned = _inside("tuned.json")
    defaults = _inside("defaults.json")
    stages = _inside("stages")
    superseded = _inside("superseded")
    output = _inside("output")
    results = _inside("results.json")
    report_page = _inside("report.html")

    @property
    def data_bin(self) -> Path:
        return self.data_elsewhere or self.folder / "data-bin"

    def has_split(self, split: str) -> bool:
        return any(self.data_bin.glob(f"{split}.*.idx"))

    def decoded(self, split: str, system: str) -> Path:
        return self.output / f"{split}.{system}.txt"

    @property
    def counts(self) -> Path:
        return self.data_bin.parent / COUNTS_FILE

    @property
    def language_model(self) -> Path:
        zipped = self.folder / "lm.arpa.gz"
        plain = self.folder / "lm.arpa"
        return zipped if zipped.exists() and not plain.exists() else plain

    @cached_property
    def facts(self) -> CorpusFacts:
        return CorpusFacts.of(self.data_bin)

    @cached_property
    def codec(self) -> TextCodec:
        return TextCodec.of(self.data_bin)

    @cached_property
    def langs(self) -> tuple[str, str]:
        if self.facts.source_lang and self.facts.target_lang:
            return self.facts.source_lang, self.facts.target_lang
        from fairseq.data.data_utils import infer_language_pair

        return infer_language_pair(str(self.data_bin))

    @cached_property
    def dictionaries(self) -> list[Any]:
        """The source's and the target's."""
        from fairseq.data import Dictionary

        try:
            return [Dictionary.load(str(self.data_bin / f"dict.{x}.txt")) for x in self.langs]
        except (ValueError, RuntimeError) as error:
            raise UserError(f"a dictionary in {self.data_bin} is damaged: copy it again") from error

    @cached_property
    def dictionary(self) -> Any:
        """The union of the two dictionaries, to which every token id of a run refers."""
        return joint_dictionary(*self.dictionaries)

    @property
    def has_slots(self) -> bool:
        """Whether its pairs were augmented, so that its models learn to copy."""
        return WORD_START + ALL_SLOTS[0] in self.dictionary

    def check_vocabulary(self) -> None:
        """Refuse a damaged dictionary or sub-word model now, and not after some work."""
        self.dictionary, self.codec.encode("")  # noqa: B018

    def checkpoint(self, *models: str) -> Path | None:
        """Return the checkpoint to decode with, from the first of these folders that has one."""
        paths = (self.folder / model / name for model in models for name in CHECKPOINT_NAMES)
        return next((path for path in paths if path.exists()), None)

    def binarised_prefix(self, split: str, lang: str) -> str:
        """The name of one side's files without .bin or .idx. Either order of languages serves."""
        for first, second in (self.langs, self.langs[::-1]):
            name = f"{split}.{first}-{second}.{lang}"
            if (self.data_bin / f"{name}.idx").exists():
                return name
        raise UserError(f"{self.data_bin} has no {split} set: prepare the run with --{split}")

    def binarised(self, split: str, lang: str, data_bin: Path | None = None) -> Any:
        from fairseq.data.data_utils import load_indexed_dataset

        from fairseq_mmi_nat.models.datasets import RenumberedDataset

        prefix = (data_bin or self.data_bin) / self.binarised_prefix(split, lang)
        source, target = self.dictionaries
        if lang == self.langs[1] or source.symbols == target.symbols:
            return load_indexed_dataset(str(prefix), target)
        ids = renumbering(source.symbols, self.dictionary.symbols)
        return RenumberedDataset(load_indexed_dataset(str(prefix), source), ids)

    def _token_ids(self, split: str, lang: str) -> list[list[int]]:
        dataset = self.binarised(split, lang)
        return [dataset[index][:-1].tolist() for index in range(len(dataset))]

    def sources(self, split: str) -> list[list[int]]:
        """The token ids of the valid or test set's sources, without </s>."""
        return self._token_ids(split, self.langs[0])

    def targets(self, split: str) -> list[list[int]]:
        return self._token_ids(split, self.langs[1])

    def lines(self, split: str, lang: str) -> list[str]:
        """One side of the valid or test set: as it came, or else rebuilt from its tokens."""
        path = self.data_bin / TEXT_FOLDER / f"{split}.{lang}"
        if path.exists():
            lines = path.read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
            return [composed(line).rstrip("\r") for line in lines]  # early runs may hold a NUL
        return list(map(self.text, self._token_ids(split, lang)))

    def text(self, tokens: Iterable[int]) -> str:
        return self.codec.decode([self.dictionary[token] for token in tokens])

    def tokenizer(self, asked: str) -> str:
        """Resolve `auto` by the whole valid set, so that a run's figures count alike."""
        has_valid = asked == AUTO and self.has_split("valid")
        return choose_tokenizer(asked, self.lines("valid", self.langs[1])) if has_valid else asked
