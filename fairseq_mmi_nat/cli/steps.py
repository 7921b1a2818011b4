"""The steps of `mmi-nat train` as commands: prepare, lm, counts, distill, average and tune."""

import logging
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import (
    add_augment,
    add_privacy,
    add_run,
    add_shards,
    add_system,
    add_systems,
    add_tokenize,
    positive,
    whole,
)
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.common.flags import check_shard, flag_name
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import choose_tokenizer, misfit
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.registration import register
from fairseq_mmi_nat.run.defaults import DEFAULTS, DIALOGUE, HITS, KINDS
from fairseq_mmi_nat.run.folder import AVERAGE, Run
from fairseq_mmi_nat.run.kinds import holds_dialogue
from fairseq_mmi_nat.run.steps.objectives import OBJECTIVES, READER
from fairseq_mmi_nat.run.steps.prepare import SPLITS, Corpus, VocabularyChoice, adopt, prepare
from fairseq_mmi_nat.run.steps.privacy import privacy_of, refuse_for_data_bin
from fairseq_mmi_nat.run.steps.workers import available_cores
from fairseq_mmi_nat.run.systems import as_arguments, find_system, is_contrastive, store_tuned

logger = logging.getLogger(__name__)

PIECE_FLAGS = ("vocab_size", "sample")
TEXT_FLAGS = (*PIECE_FLAGS, "vocabulary", "normalise", "encoding", "workers", "kind", "augment")


def add_prepare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for split in SPLITS:
        add(f"--{split}", type=Path, metavar="PREFIX", help=f"the {split} set: PREFIX.LANG[.gz]")
    add("--data-bin", type=Path, help="adopt this output of fairseq-preprocess instead of text")
    add("-s", "--source-lang", help="suffix of the source files (default: src)")
    add("-t", "--target-lang", help="suffix of the target files (default: tgt)")
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder")
    add(
        "--vocab-size", type=int, help=f"most sub-words to learn (default: {VocabularyChoice.size})"
    )
    add(
        "--sample",
        type=int,
        help=f"lines that SentencePiece sees (default: {VocabularyChoice.sample})",
    )
    add("--vocabulary", type=Path, help="a list of words, one a line, in place of SentencePiece")
    add(
        "--init",
        type=Path,
        metavar="OLD_RUN",
        help="keep this run's sub-words, dictionary and normaliser, so that its checkpoints fit",
    )
    add("--normalise", choices=NORMALISERS, help="normalise all text so, now and when decoding")
    add("--encoding", help="encoding of the text (default: utf-8)")
    add(
        "--kind", choices=KINDS, help="of the pairs (default: dialogue if both are in one language)"
    )
    add_privacy(parser)
    add_augment(parser)
    add("--workers", type=positive, help="processes to use (default: one for each available core)")
    add("--overwrite", action="store_true", help="replace the run's data")


def _given(args: Namespace, *names: str) -> str:
    return " and ".join(flag_name(name) for name in names if getattr(args, name) is not None)


def _check_flags(args: Namespace) -> None:
    if args.init and (flags := _given(args, *PIECE_FLAGS, "vocabulary", "data_bin")):
        raise UserError(f"--init keeps the vocabulary of {args.init}: leave out {flags}")
    # Scripts pass these together, so they are no error.
    if args.data_bin and (flags := _given(args, *TEXT_FLAGS)):
        logger.warning(f"--data-bin is adopted as it is, without {flags}")
    elif args.vocabulary and (flags := _given(args, *PIECE_FLAGS)):
        logger.warning(f"--vocabulary is taken as it is, without {flags}")


def _augments(args: Namespace, dialogue: bool) -> bool:
    if args.augment and (dialogue or args.vocabulary):
        raise UserError("--augment is for translation with sub-words that prepare learns: drop it")
    if args.augment is not None or dialogue:
        return bool(args.augment)
    # Checkpoints fit only the dictionary that they were trained with.
    run = Run(args.out)
    is_trained = any(run.folder.glob("*/checkpoint*.pt")) and any(run.data_bin.glob("dict.*.txt"))
    return not is_trained or run.has_slots


def run_prepare(args: Namespace) -> None:
    _check_flags(args)
    prefixes = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    if bool(args.data_bin) == bool(prefixes) or (prefixes and not (args.train and args.valid)):
        raise UserError("give --train and --valid, or else --data-bin")
    data_bin = Run(args.out).data_bin
    refuse_overwrite(data_bin, overwrite=args.overwrite)
    for given in (*prefixes.values(), args.vocabulary, args.data_bin):
        if given and given.resolve().is_relative_to(data_bin.resolve()):
            raise UserError(f"{given} lies in the data-bin that would be replaced: copy it out")
    if args.data_bin:
        refuse_for_data_bin(args.redact, args.min_conversations)
        adopt(args.data_bin, args.out, (args.source_lang, args.target_lang))
        return
    langs = (args.source_lang or "src", args.target_lang or "tgt")
    corpus = Corpus(prefixes, *langs, args.encoding or "utf-8", args.normalise)
    dialogue = args.kind == DIALOGUE if args.kind else corpus.looks_like_dialogue()
    privacy = privacy_of(dialogue, args.redact, args.min_conversations)
    if not (dialogue or args.kind):
        logger.info("taken for translation, and so not private: for chats, give --kind dialogue")
    corpus = replace(corpus, dialogue=dialogue, privacy=privacy, augment=_augments(args, dialogue))
    size = VocabularyChoice.size if args.vocab_size is None else args.vocab_size
    sample = VocabularyChoice.sample if args.sample is None else args.sample
    vocabulary = VocabularyChoice(size, sample, args.vocabulary, args.init)
    prepare(corpus, vocabulary, args.out, args.workers or available_cores())


ORDER = DEFAULTS.step_flags["lm"]["order"]
MEMORY = DEFAULTS.step_flags["lm"]["memory"]
MODEL_FLAGS = ("order", "memory", "prune", "init", "out", "overwrite")


def byte_size(text: str) -> int:
    """Bytes. The units are powers of 1024, as for SLURM and lmplz."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?b)?", text.strip().lower())
    if not match or not float(match[1]):
        raise ArgumentTypeError(f"{text!r} is not a size with its unit, such as 4G or 500M")
    return round(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def add_lm(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--order", type=int, choices=range(2, 6), help=f"longest n-gram (default: {ORDER})")
    add("--memory", type=byte_size, metavar="SIZE", help=f"most memory to use (default: {MEMORY})")
    add(
        "--prune",
        type=whole,
        nargs="+",
        metavar="COUNT",
        help="for each order, drop the n-grams seen at most so often, as in 0 0 1; the last "
        "number serves the higher orders too (default: the lowest that fit in memory)",
    )
    text = parser.add_mutually_exclusive_group().add_argument
    text("--distilled", action="store_true", help="learn from the distilled training targets")
    text("--text", type=Path, help="learn from this raw text instead of the training targets")
    add("--encoding", default="utf-8", help="encoding of that text")
    add("--init", type=Path, metavar="OLD_RUN", help="mix the model with this run's, to adapt it")
    add("--out", type=Path, help="the ARPA file; .gz compresses it (default: RUN/lm.arpa)")
    add("--overwrite", action="store_true", help="replace an existing model")
    add("--print-pieces", action="store_true", help="only print the text as sub-words, for lmplz")


def _thresholds(given: list[int], order: int) -> list[int]:
    if len(given) > order:
        raise UserError(f"--prune has {len(given)} numbers for {order} orders: raise --order")
    if given[0]:
        raise UserError("single sub-words are never pruned: start --prune with 0, as in 0 0 1")
    if given != sorted(given):
        raise UserError("an n-gram needs its shorter parts: give --prune numbers that never fall")
    return given + given[-1:] * (order - len(given))


def run_lm(args: Namespace) -> None:
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.steps.language_model import LmText, write_model, write_pieces

    text = LmText(folder, args.distilled, args.text, args.encoding)
    if args.print_pieces:
        if unused := [flag_name(name) for name in MODEL_FLAGS if getattr(args, name)]:
            raise UserError(f"--print-pieces makes no model: leave out {' and '.join(unused)}")
        write_pieces(text, sys.stdout.buffer)
        return
    out, order = args.out or folder.language_model, args.order or ORDER
    thresholds = _thresholds(args.prune, order) if args.prune else None
    refuse_overwrite(out, overwrite=args.overwrite)
    init = Run.open(args.init) if args.init else None
    write_model(text, out, order, args.memory or byte_size(MEMORY), thresholds, init)


def add_counts(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--rounds", type=positive, help="rounds of EM")
    add("--entries", type=positive, help="most pairs of tokens to keep")
    add("--init", type=Path, metavar="OLD_RUN", help="mix the table with this run's, to adapt it")
    add("--out", type=Path, help="the table's file (default: RUN/counts.npz)")
    add("--overwrite", action="store_true", help="replace an existing table")
    parser.set_defaults(**DEFAULTS.step_flags["counts"])


def run_counts(args: Namespace) -> None:
    folder = Run.open(args.run)
    out = args.out or folder.counts
    refuse_overwrite(out, overwrite=args.overwrite)
    from fairseq_mmi_nat.run.steps.stored_tokens import (
        inherited,
        stored_side,
        stored_symbols,
        valid_side,
    )
    from fairseq_mmi_nat.search.model1.estimation import estimate_table, mix_tables
    from fairseq_mmi_nat.search.model1.table import Model1Table

    symbols, old = stored_symbols(folder), None
    if args.init:
        earlier = Run.open(args.init)
        if path := inherited(folder, earlier, earlier.counts, "counts"):
            old = Model1Table.load(path, symbols)
            valid = [valid_side(folder, lang) for lang in folder.langs]
    source, target = (stored_side(folder, "train", lang) for lang in folder.langs)
    with progress(None, "counting", "lines", args.rounds * len(source.sizes)) as bar:
        table = estimate_table(source, target, len(symbols), args.rounds, args.entries, bar.update)
    if old is not None:
        table, mixing = mix_tables(old, table, valid[0], valid[1], args.entries)
        logger.info(mixing)
    table.save(out, symbols)
    logger.info(f"wrote {out}, with {len(table.words)} entries")


def add_distill(parser: ArgumentParser) -> None:
    add_run(parser)
    add_system(parser, "ar")
    add_shards(parser)
    add = parser.add_argument
    add("--block-size", type=positive, default=2000, help="lines that are saved at a time")
    add("--batch-size", type=positive, default=64, help="lines that are decoded at a time")
    add("--overwrite", action="store_true", help="replace another teacher's distilled data")


def run_distill(args: Namespace) -> None:
    check_shard(args.shard_id, args.num_shards)
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.steps.distill import Distillation

    flags = {"batch_size": args.batch_size} | parse_flags(args.flags)
    work = Distillation(folder, args.system, flags, args.block_size)
    work.perform(args.shard_id, args.num_shards, args.overwrite)


def add_average(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add(
        "--model",
        action="append",
        help="a model's folder in the run, such as nat (default: all with numbered checkpoints)",
    )
    add("--last", type=positive, help="most checkpoints to average")
    add("--overwrite", action="store_true", help="replace an earlier average")
    parser.set_defaults(**DEFAULTS.step_flags["average"])


def run_average(args: Namespace) -> None:
    root = Run.open(args.run).folder
    register()
    from fairseq_mmi_nat.run.steps.checkpoints import average, numbered_checkpoints

    named = [root / name for name in args.model or ()]
    folders = named or [f for f in sorted(root.iterdir()) if f.is_dir() and numbered_checkpoints(f)]
    for folder in folders or [root]:
        if not numbered_checkpoints(folder):
            raise UserError(
                f"{folder} has no numbered checkpoints: train with --save-interval-updates, "
                "or without --no-epoch-checkpoints"
            )
        refuse_overwrite(folder / AVERAGE, overwrite=args.overwrite)
    for folder in folders:
        paths = numbered_checkpoints(folder)[: args.last]
        average(paths, folder / AVERAGE)
        logger.info(f"wrote {folder / AVERAGE} from {len(paths)} checkpoints")


def add_tune(parser: ArgumentParser) -> None:
    add_run(parser)
    add_systems(parser)
    add = parser.add_argument
    add(
        "--metric",
        choices=(*OBJECTIVES, HITS),
        help="what to maximise (default: bleu for two languages; else hits with a contrastive "
        "backward model, and reader without)",
    )
    add("--lines", type=positive, default=1000, help="most valid lines to use")
    add_tokenize(parser)
    add("--dry-run", action="store_true", help="print the weights and store nothing")


def run_tune(args: Namespace) -> None:
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.loading import chosen_systems
    from fairseq_mmi_nat.run.steps.fluency import has_judge
    from fairseq_mmi_nat.run.steps.tune import tune

    flags = parse_flags(args.flags)
    names = chosen_systems(folder, args.systems, flags)
    targets = folder.lines("valid", folder.langs[1])
    metric = args.metric or (READER if holds_dialogue(folder) else "bleu")
    tokenizer = choose_tokenizer(args.tokenize, targets)
    if warning := misfit(tokenizer, targets, "the valid set"):
        logger.warning(f"warning: {warning}")
    if metric == READER and not args.metric and not has_judge(folder):
        logger.warning("the run has no LM and no AR model to judge fluency, so that is not counted")
        metric = "dialogue"
    for name in names:
        chooses = is_contrastive(folder, find_system(name), flags)
        aim = HITS if chooses and metric == READER and not args.metric else metric
        logger.info(f"tuning {name} for the metric {aim}, with the tokeniser {tokenizer}")
        tuned = tune(folder, name, flags, aim, args.lines, tokenizer)
        if not args.dry_run:
            store_tuned(folder, name, vars(tuned))
        change = f"{tuned.metric} {tuned.untuned_score:.2f} -> {tuned.score:.2f}"
        print(f"{name}: {change} with", *as_arguments(tuned.flags), flush=True)
