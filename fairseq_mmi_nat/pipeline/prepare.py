"""From parallel text to a run's `data-bin`: sub-words, then fairseq-preprocess."""

import io
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import (
    UNKNOWN_WORD,
    read_lines,
    read_parallel,
    staged,
    write_lines,
    write_text,
)
from fairseq_mmi_nat.pipeline.run import TEXT_FOLDER, Run
from fairseq_mmi_nat.progress import progress
from fairseq_mmi_nat.text import SENTENCEPIECE_MODEL, UNKNOWN_SYMBOL, CorpusFacts, TextCodec

logger = logging.getLogger(__name__)

Pair = tuple[str, str]
SPLITS = ("train", "valid", "test")
# Words with their inner apostrophes, or runs of one other mark. No piece spans two of these.
UNIT = re.compile(r"\s*(?:(?:(?<!\S)['’])?[^\W_]+(?:['’][^\W_]+)*|(\S)\1*)")
UNIT_BORDER = "||||"
NOTABLY_UNKNOWN = 0.01


@dataclass(frozen=True)
class Corpus:
    prefixes: dict[str, Path]
    source_lang: str = "src"
    target_lang: str = "tgt"
    encoding: str = "utf-8"
    normaliser: str | None = None

    def file(self, split: str, lang: str) -> Path:
        plain = Path(f"{self.prefixes[split]}.{lang}")
        for path in (plain, Path(f"{plain}.gz")):
            if path.is_file():
                return path
        raise UserError(f"there is no {plain} or {plain}.gz: check --{split}, -s and -t")

    def pairs(self, split: str) -> Iterator[Pair]:
        sides = (self.file(split, lang) for lang in (self.source_lang, self.target_lang))
        return ((x, y) for x, y in read_parallel(*sides, encoding=self.encoding))


@dataclass(frozen=True)
class Vocabulary:
    size: int = 8000
    sample: int = 2_000_000
    words: Path | None = None
    init: Path | None = None
    """A run whose sub-words, dictionary and normaliser are kept, in place of all the above."""


def prepare(corpus: Corpus, vocabulary: Vocabulary, run_folder: Path, workers: int = 1) -> None:
    if corpus.source_lang == corpus.target_lang:
        raise UserError("-s and -t name the same suffix: give the source's and the target's")
    old = Run.open(vocabulary.init) if vocabulary.init else None
    if old:
        corpus = _normalised_as(old, corpus)
    normalise = TextCodec(None, corpus.normaliser).normalise
    held_out = {split: list(corpus.pairs(split)) for split in corpus.prefixes if split != "train"}
    for split, pairs in held_out.items():
        if not pairs:
            raise UserError(
                f"{corpus.file(split, corpus.source_lang)} is empty: give --{split} text"
            )
    reserved = {(normalise(x), normalise(y)) for pairs in held_out.values() for x, y in pairs}
    langs = (corpus.source_lang, corpus.target_lang)

    with staged(Run(run_folder).data_bin) as data_bin:
        scratch = data_bin / "scratch"
        kept = [scratch / f"kept.{lang}" for lang in langs]
        turns = _filter_train(corpus, reserved, kept)
        CorpusFacts(*langs, corpus.normaliser, turns).save(data_bin)
        known = None
        if old:
            if (old.data_bin / SENTENCEPIECE_MODEL).exists():
                shutil.copyfile(old.data_bin / SENTENCEPIECE_MODEL, data_bin / SENTENCEPIECE_MODEL)
        elif vocabulary.words is None:
            lines = (line for pair in read_parallel(*kept) for line in pair)
            _learn_pieces(lines, vocabulary, data_bin / SENTENCEPIECE_MODEL)
        else:
            rows = (line.split() for line in read_lines(vocabulary.words, corpus.encoding))
            known = {row[0] for row in rows if row}
        codec = TextCodec.of(data_bin)
        for side, lang in enumerate(langs):
            texts: dict[str, Iterable[str]] = {"train": read_lines(kept[side])}
            for split, pairs in held_out.items():
                # Normalising is asked for; otherwise references are stored as they came.
                texts[split] = [normalise(p[side]) if corpus.normaliser else p[side] for p in pairs]
                write_lines(data_bin / TEXT_FOLDER / f"{split}.{lang}", texts[split])
            for split, text in texts.items():
                shown = progress(text, f"encoding {split}.{lang}", "lines")
                write_lines(scratch / f"{split}.{lang}", (_encode(codec, x, known) for x in shown))
        _binarise(scratch, list(corpus.prefixes), langs, data_bin, workers, old)
        if old:
            for theirs, ours in zip(old.langs, langs, strict=True):
                shutil.copyfile(old.data_bin / f"dict.{theirs}.txt", data_bin / f"dict.{ours}.txt")
            _warn_of_unknown(Run(run_folder, data_bin), old)
        shutil.rmtree(scratch)
        (data_bin / "preprocess.log").unlink(missing_ok=True)


def _normalised_as(old: Run, corpus: Corpus) -> Corpus:
    old.dictionary, old.codec.encode("")  # noqa: B018 (refuses a damaged run before any work)
    if corpus.normaliser not in (None, old.facts.normaliser):
        raise UserError(
            f"--init keeps the normaliser of {old.folder}, which is "
            f"{old.facts.normaliser or 'none'}: leave out --normalise"
        )
    return replace(corpus, normaliser=old.facts.normaliser)


def _warn_of_unknown(run: Run, old: Run) -> None:
    from fairseq_mmi_nat.datasets import flat_tokens

    unknown = total = 0
    for lang in run.langs:
        side = run.binarised("train", lang)
        unknown += int((flat_tokens(side) == run.dictionary.unk()).sum())
        total += int(side.sizes.sum()) - len(side)
    if unknown >= NOTABLY_UNKNOWN * total:
        logger.warning(
            f"{unknown / total:.1%} of the training tokens are unknown to {old.folder}: "
            "spell and tokenise the text like that run's, or prepare without --init"
        )


def _filter_train(corpus: Corpus, reserved: set[Pair], kept: list[Path]) -> int:
    """Write the usable training pairs, and return the most earlier turns that a source holds."""
    normalise = TextCodec(None, corpus.normaliser).normalise
    counts: Counter[str] = Counter()
    turns = 0
    with write_text(kept[0]) as sources, write_text(kept[1]) as targets:
        for raw in progress(corpus.pairs("train"), "reading train", "pairs"):
            source, target = pair = (normalise(raw[0]), normalise(raw[1]))
            fate = "blank" if not all(pair) else "held out" if pair in reserved else "kept"
            counts[fate] += 1
            if fate == "kept":
                turns = max(turns, source.count(f" {TURN_SEPARATOR} "))
                sources.write(source + "\n")
                targets.write(target + "\n")
    logger.info(
        f"train: kept {counts['kept']} pairs; dropped {counts['held out']} that also stand in "
        f"valid or test, and {counts['blank']} with a blank side"
    )
    if not counts["kept"]:
        raise UserError("no training pair is left: give --train text that is not in valid or test")
    return turns


def _learn_pieces(lines: Iterable[str], vocabulary: Vocabulary, path: Path) -> None:
    """Contractions stay whole: a fixed-length search pads with apostrophes that stand alone."""
    from sentencepiece import SentencePieceTrainer

    def in_units(line: str) -> str:
        units = [match[0] for match in UNIT.finditer(line.replace(UNKNOWN_WORD, " "))]
        return "".join(
            u if u[0].isspace() or not i else UNIT_BORDER + u for i, u in enumerate(units)
        )

    logger.info(f"learning up to {vocabulary.size} sub-words")
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=map(in_units, lines),
            model_writer=model,
            model_type="bpe",  # the unigram model splits frequent words such as "It's"
            vocab_size=vocabulary.size,
            hard_vocab_limit=False,
            input_sentence_size=vocabulary.sample,
            character_coverage=0.9999,
            split_by_unicode_script=False,
            pretokenization_delimiter=UNIT_BORDER,
            minloglevel=2,
        )
    except RuntimeError as error:
        reason = str(error).rsplit("] ", 1)[-1].strip()
        raise UserError(
            f"SentencePiece refused the text ({reason}): raise --vocab-size or --sample"
        ) from error
    path.write_bytes(model.getvalue())


def _encode(codec: TextCodec, line: str, known: set[str] | None) -> str:
    pieces = codec.encode(line)
    return " ".join(p if known is None or p in known else UNKNOWN_SYMBOL for p in pieces)


def _binarise(
    text: Path,
    splits: list[str],
    langs: tuple[str, str],
    data_bin: Path,
    workers: int,
    old: Run | None,
) -> None:
    from fairseq import options
    from fairseq_cli import preprocess

    flags = ["-s", langs[0], "-t", langs[1], "--joined-dictionary", "--workers", str(workers)]
    flags += [f"--{split}pref={text / split}" for split in splits]
    if old:
        flags.append(f"--srcdict={old.data_bin}/dict.{old.langs[1]}.txt")
    logger.info("binarising with fairseq-preprocess")
    preprocess.main(
        options.get_preprocessing_parser().parse_args([*flags, f"--destdir={data_bin}"])
    )


def adopt(source: Path, run_folder: Path, langs: tuple[str | None, str | None]) -> None:
    """Take over the output of stock fairseq-preprocess as it is."""
    from fairseq.data.data_utils import infer_language_pair

    if not source.is_dir():
        raise UserError(f"{source} is not a folder: give the --destdir of fairseq-preprocess")
    found = infer_language_pair(str(source))
    langs = (langs[0] or found[0], langs[1] or found[1])
    dictionaries = [source / f"dict.{lang}.txt" for lang in langs]
    if not all(path.is_file() for path in dictionaries):
        raise UserError(f"{source} lacks dict.LANG.txt for a side: check the folder, -s and -t")
    first, second = ([line.split(" ")[0] for line in read_lines(path)] for path in dictionaries)
    if first != second:
        raise UserError(
            f"{source} has two dictionaries and MMI shares one: "
            "binarise it again with fairseq-preprocess --joined-dictionary"
        )
    with staged(Run(run_folder).data_bin) as data_bin:
        shutil.copytree(source, data_bin, copy_function=shutil.copyfile)
        data_bin.chmod(0o755)
        facts = CorpusFacts.of(source)
        CorpusFacts(*langs, facts.normaliser, facts.context_turns).save(data_bin)
