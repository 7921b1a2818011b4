"""From parallel text to a run's `data-bin`, in the files of fairseq-preprocess."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from fairseq_mmi_nat.common.files import read_lines, read_parallel, staged, write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.writing import composed
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.placeholders.details import KINDS, placeholder
from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.folder import TEXT_FOLDER, Run
from fairseq_mmi_nat.run.kinds import JUDGED_PAIRS, file_holds_dialogue, lexicon_of
from fairseq_mmi_nat.run.steps.augmentation import augmented
from fairseq_mmi_nat.run.steps.blocks import (
    Block,
    Contents,
    Encoder,
    Filter,
    HeldOutPairs,
    binarise,
    build_dictionary,
    in_blocks,
    sample_pairs,
    store_lines,
    store_units,
    take,
    take_tokens,
)
from fairseq_mmi_nat.run.steps.conversations import Conversations, Pair, may_have_context
from fairseq_mmi_nat.run.steps.privacy import (
    PUBLIC,
    Privacy,
    Redactor,
    check_hidden,
    learn_redactor,
)
from fairseq_mmi_nat.run.steps.subwords import draw_lines, keep_only, learn_pieces
from fairseq_mmi_nat.run.steps.workers import parallel_map
from fairseq_mmi_nat.text.codec import (
    COMMON_WORDS,
    SENTENCEPIECE_MODEL,
    TEXT_EDITION,
    CorpusFacts,
    TextCodec,
)
from fairseq_mmi_nat.text.history import turn_marks
from fairseq_mmi_nat.text.lexicon import LEXICON
from fairseq_mmi_nat.text.lexicon_learning import SAMPLE, learn_lexicon
from fairseq_mmi_nat.text.spans import ALL_SLOTS

logger = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")
NOTABLY_UNKNOWN = 0.01


@dataclass(frozen=True)
class Corpus:
    prefixes: dict[str, Path]
    source_lang: str = "src"
    target_lang: str = "tgt"
    encoding: str = "utf-8"
    normaliser: str | None = None
    dialogue: bool = False
    privacy: Privacy = PUBLIC
    augment: bool = False

    @property
    def langs(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    def file(self, split: str, lang: str) -> Path:
        plain = Path(f"{self.prefixes[split]}.{lang}")
        for path in (plain, Path(f"{plain}.gz")):
            if path.is_file():
                return path
        raise UserError(f"there is no {plain} or {plain}.gz: check --{split}, -s and -t")

    def pairs(self, split: str) -> Iterator[Pair]:
        sides = (self.file(split, lang) for lang in self.langs)
        return cast(Iterator[Pair], read_parallel(*sides, encoding=self.encoding))

    def looks_like_dialogue(self) -> bool:
        first = list(islice(self.pairs("train"), JUDGED_PAIRS))
        return file_holds_dialogue(self.file("train", self.source_lang), first)

    @cached_property
    def conversations(self) -> Conversations:
        """Those of the training pairs."""
        return Conversations.beside(self.file("train", self.source_lang), self.encoding)


@dataclass(frozen=True)
class VocabularyChoice:
    size: int = 8000
    sample: int = DEFAULTS.step_flags["prepare"]["sample"]
    words: Path | None = None
    init: Path | None = None
    """A run whose sub-words, dictionary and normaliser are kept, in place of all the above."""


def prepare(
    corpus: Corpus, vocabulary: VocabularyChoice, run_folder: Path, workers: int = 1
) -> None:
    """The result does not depend on `workers`, and the training text is never all in memory."""
    if corpus.source_lang == corpus.target_lang:
        raise UserError("-s and -t name the same suffix: give the source's and the target's")
    _protect_checkpoints(Run(run_folder), vocabulary)
    old = Run.open(vocabulary.init) if vocabulary.init else None
    if old:
        corpus = _normalised_as(old, corpus)
        _check_context(old, corpus)
    known = None
    if vocabulary.words and not old:
        rows = (composed(line).split() for line in read_lines(vocabulary.words, corpus.encoding))
        known = {row[0] for row in rows if row}
    learns = old is None and known is None

    with staged(Run(run_folder).data_bin) as data_bin:
        scratch, model = data_bin / "scratch", data_bin / SENTENCEPIECE_MODEL
        scratch.mkdir(parents=True)
        held_out, sizes, contents = _store_text(corpus, old, data_bin, scratch, workers)
        train = list(sizes)
        if not corpus.dialogue and (learns or old and old.codec.sentencepiece):
            train += _store_additions(corpus, old, sizes, contents, data_bin, scratch)
        if learns:
            model.write_bytes(_learn(sizes, contents, vocabulary, workers))
        elif old and old.codec.sentencepiece:
            shutil.copyfile(old.data_bin / SENTENCEPIECE_MODEL, model)

        by_words = learns or not model.exists()
        encoder = Encoder(
            TextCodec.of(data_bin), set(old.dictionary.symbols) if old else known, by_words
        )
        counts = _encode(encoder, train, workers)
        if learns:
            closed, characters = keep_only(model.read_bytes(), counts)
            model.write_bytes(closed)
            counts.update(dict.fromkeys(characters, 0))
            encoder = replace(encoder, codec=TextCodec.of(data_bin))
        _encode(encoder, list(chain(*held_out.values())), workers=1)
        dictionaries = _store_dictionaries(corpus, counts, old, data_bin)
        for split, blocks in {"train": train, **held_out}.items():
            prefixes = [data_bin / f"{split}.{'-'.join(corpus.langs)}.{x}" for x in corpus.langs]
            tokens = map(take_tokens, progress(blocks, f"writing {split}", "blocks"))
            unknown, total = binarise(tokens, dictionaries, prefixes)
            share = (unknown - contents.unknown_words) / max(total, 1)
            if old and split == "train" and share >= NOTABLY_UNKNOWN:
                logger.warning(
                    f"{share:.1%} of the training tokens are unknown to {old.folder}: "
                    "spell and tokenise the text like that run's, or prepare without --init"
                )
        scratch.rmdir()


def _store_text(
    corpus: Corpus, old: Run | None, data_bin: Path, scratch: Path, workers: int
) -> tuple[dict[str, list[Block]], dict[Block, int], Contents]:
    """Store the blocks of every split, and the facts of the corpus."""
    privacy = corpus.privacy
    edition = old.facts.text_edition if old else TEXT_EDITION
    speller = TextCodec(None, corpus.normaliser, edition, privacy.redact)
    redactor = Redactor()
    if privacy != PUBLIC:
        known = set(old.dictionary.symbols) if old else None
        kinds = [kind for kind in KINDS if known is None or placeholder(kind) in known]
        read = partial(corpus.pairs, "train")
        redactor = learn_redactor(read, corpus.conversations, privacy, kinds)
    held_out, reserved = _store_held_out(corpus, speller, redactor, data_bin, scratch)
    filter_ = Filter(speller, reserved, redactor, counts_spellings=not corpus.dialogue)
    sizes, contents = _store_train(corpus, filter_, scratch, workers)
    if corpus.dialogue:
        check_hidden(contents.hidden / max(contents.written, 1), corpus.conversations, privacy)
        corpus.conversations.store(data_bin, np.frombuffer(contents.is_kept, bool))
    facts = CorpusFacts(
        *corpus.langs,
        corpus.normaliser,
        context_turns=max(old.facts.context_turns if old else 0, contents.most_turns),
        text_edition=edition,
        dialogue=corpus.dialogue,
        redacted=privacy.redact,
        min_conversations=privacy.min_conversations,
        inherits_text=old is not None and _keeps_more(old.facts, privacy),
        fills=(old.facts.fills if old else {}) | redactor.fills,
    )
    facts.save(data_bin)
    # A model that began from one of all words has seen rare ones spelt out.
    inherited = old.codec.rare_words.common if old else frozenset()
    if redactor.rare.common is not None and inherited is not None:
        write_lines(data_bin / COMMON_WORDS, sorted({*redactor.rare.common, *inherited}))
    return held_out, sizes, contents


def _store_additions(
    corpus: Corpus,
    old: Run | None,
    sizes: dict[Block, int],
    contents: Contents,
    data_bin: Path,
    scratch: Path,
) -> list[Block]:
    """Store a translation corpus's lexicon, and return the blocks of its augmented pairs."""
    sample = sample_pairs(sizes, SAMPLE)
    lexicon = learn_lexicon(sample, contents.spellings)
    lexicon.extended(lexicon_of(old) if old else None).save(data_bin / LEXICON)
    if not corpus.augment:
        return []
    with_slots = old is None or old.has_slots
    if not (pairs := augmented(sample, lexicon, with_slots)):
        return []
    logger.info(f"train: added {len(pairs)} pairs that teach copying, single words and phrases")
    replace(CorpusFacts.of(data_bin), augmented_pairs=len(pairs)).save(data_bin)
    contents.placeholders.update(ALL_SLOTS)
    blocks = []
    for block, rows in in_blocks(pairs, scratch / "augmented"):
        store_lines(block.text, chain(*rows))
        blocks.append(block)
    return blocks


def _keeps_more(old: CorpusFacts, privacy: Privacy) -> bool:
    is_laxer = old.redacted < privacy.redact or old.min_conversations < privacy.min_conversations
    return old.inherits_text or is_laxer


def _check_context(old: Run, corpus: Corpus) -> None:
    context, sources = old.facts.context_turns, (source for source, _ in corpus.pairs("train"))
    # An adopted data-bin may have earlier turns, but has no record of them.
    is_known = context or not turn_marks(old.dictionary.symbols)
    if is_known and not may_have_context(sources, corpus.conversations, context):
        raise UserError(
            f"{old.folder} learned from pairs with --context {context}, and these have another: "
            f"extract them with --context {context}, or train without --init"
        )


def _protect_checkpoints(run: Run, vocabulary: VocabularyChoice) -> None:
    """Refuse to replace sub-words that checkpoints depend on, and that cannot be learned again."""
    trained = any(run.folder.glob("*/checkpoint*.pt"))
    learned = (run.data_bin / SENTENCEPIECE_MODEL).exists()
    if trained and learned and not vocabulary.init and run.facts.text_edition < TEXT_EDITION:
        raise UserError(
            f"this release cannot learn the sub-words of the checkpoints in {run.folder} again: "
            f"keep them with --init {run.folder}, or give another --out"
        )


def _store_dictionaries(
    corpus: Corpus, counts: Counter[str], old: Run | None, data_bin: Path
) -> list[Any]:
    """Return the source's and the target's: the old run's, or else one for both from `counts`."""
    dictionaries = old.dictionaries if old else [build_dictionary(counts)] * 2
    for side, lang in enumerate(corpus.langs):
        path = data_bin / f"dict.{lang}.txt"
        if old:
            shutil.copyfile(old.data_bin / f"dict.{old.langs[side]}.txt", path)
        else:
            dictionaries[side].save(str(path))
    return dictionaries


def _normalised_as(old: Run, corpus: Corpus) -> Corpus:
    old.check_vocabulary()
    if corpus.normaliser not in (None, old.facts.normaliser):
        raise UserError(
            f"--init keeps the normaliser of {old.folder}, which is "
            f"{old.facts.normaliser or 'none'}: leave out --normalise"
        )
    return replace(corpus, normaliser=old.facts.normaliser)


def _store_held_out(
    corpus: Corpus, speller: TextCodec, redactor: Redactor, data_bin: Path, scratch: Path
) -> tuple[dict[str, list[Block]], HeldOutPairs]:
    """Return the blocks of valid and test, and their normalised pairs."""
    normalise = speller.normalise
    blocks: dict[str, list[Block]] = {split: [] for split in corpus.prefixes if split != "train"}
    reserved: set[Pair] = set()
    for split in blocks:
        if not (raw := list(corpus.pairs(split))):
            raise UserError(
                f"{corpus.file(split, corpus.source_lang)} is empty: give --{split} text"
            )
        reserved.update((normalise(source), normalise(target)) for source, target in raw)
        for side, lang in enumerate(corpus.langs):
            # Redacting and normalising are asked for; otherwise references stay as they came.
            lines = (speller.redact(pair[side]) for pair in raw)
            path = data_bin / TEXT_FOLDER / f"{split}.{lang}"
            write_lines(path, map(normalise, lines) if corpus.normaliser else lines)
        # The sources keep their rare words, which a pretrained encoder may know.
        targets = (redactor.rare.hidden(redactor.template(*pair)) for pair in raw)
        sources = (speller.redact(source) for source, _ in raw)
        pairs = zip(map(normalise, sources), map(normalise, targets), strict=True)
        for block, rows in in_blocks(pairs, scratch / split):
            store_lines(block.text, chain(*rows))
            blocks[split].append(block)
    return blocks, HeldOutPairs(reserved)


def _store_train(
    corpus: Corpus, filter_: Filter, scratch: Path, workers: int
) -> tuple[dict[Block, int], Contents]:
    """Return the number of lines in each block, and what they hold together."""
    jobs = in_blocks(corpus.pairs("train"), scratch / "train")
    sizes, contents = {}, Contents()
    with progress(None, "reading train", "pairs") as bar:
        for block, counted in parallel_map(filter_, jobs, workers):
            sizes[block] = 2 * counted.fates["kept"]
            contents.add(counted)
            bar.update(counted.fates.total())
    fates = contents.fates
    logger.info(
        f"train: kept {fates['kept']} pairs; dropped {fates['held out']} that also stand in "
        f"valid or test, and {fates['blank']} with a blank side"
    )
    if not fates["kept"]:
        raise UserError("no training pair is left: give --train text that is not in valid or test")
    return sizes, contents


def _learn(
    sizes: dict[Block, int], contents: Contents, vocabulary: VocabularyChoice, workers: int
) -> bytes:
    jobs = zip(sizes, draw_lines(list(sizes.values()), vocabulary.sample), strict=True)
    list(progress(parallel_map(store_units, jobs, workers), "sampling", "blocks", len(sizes)))
    lines = (line for block in sizes for line in take(block.units).splitlines())
    return learn_pieces(
        lines, vocabulary.size, characters=contents.characters, placeholders=contents.placeholders
    )


def _encode(encoder: Encoder, blocks: list[Block], workers: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for more in progress(parallel_map(encoder, blocks, workers), "encoding", "blocks", len(blocks)):
        counts.update(more)
    return counts


def adopt(source: Path, run_folder: Path, langs: tuple[str | None, str | None]) -> None:
    """Take over the output of stock fairseq-preprocess as it is."""
    from fairseq.data.data_utils import infer_language_pair

    if not source.is_dir():
        raise UserError(f"{source} is not a folder: give the --destdir of fairseq-preprocess")
    inferred = infer_language_pair(str(source))
    langs = (langs[0] or inferred[0], langs[1] or inferred[1])
    dictionaries = [source / f"dict.{lang}.txt" for lang in langs]
    if not all(path.is_file() for path in dictionaries):
        raise UserError(f"{source} lacks dict.LANG.txt for a side: check the folder, -s and -t")
    with staged(Run(run_folder).data_bin) as data_bin:
        shutil.copytree(source, data_bin, copy_function=shutil.copyfile)
        data_bin.chmod(0o755)
        facts = CorpusFacts.of(source)
        replace(facts, source_lang=langs[0], target_lang=langs[1]).save(data_bin)
