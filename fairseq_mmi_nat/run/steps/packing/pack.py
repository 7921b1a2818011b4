"""From a system of a run to a packed model, and a comparison of the two."""

import io
import logging
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fairseq_mmi_nat.backends.onnx.archive import coarse, write_archive
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.backends.onnx.pack import About, Pack, lm_members, storable
from fairseq_mmi_nat.backends.onnx.reading import Reader
from fairseq_mmi_nat.backends.onnx.shortlist import Shortlist
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, SPECS
from fairseq_mmi_nat.decoding.reply_list import ReplyList
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.models.lexical import LexicalModel
from fairseq_mmi_nat.models.model1 import Model1Backward
from fairseq_mmi_nat.models.stock import StockNat
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run import systems
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.opening import open_model
from fairseq_mmi_nat.run.steps.packing.networks import Exporter
from fairseq_mmi_nat.run.steps.packing.scrubbing import Secrets
from fairseq_mmi_nat.search.lm.arpa import Section, read_arpa
from fairseq_mmi_nat.search.lm.backoff import Pruner
from fairseq_mmi_nat.text.codec import CorpusFacts

logger = logging.getLogger(__name__)

PACKABLE = ("dag-mmi", "nat-fast", "dag")
DEFAULT_LM_MEGABYTES = 6.0
SMALLEST_SHORTLIST = 250
SHORTLIST_COVERAGE = 0.995
FEWEST_EXAMPLES = 200  # fewer cannot show that coverage

Example = tuple[Sequence[int], Sequence[int]]
"""A source, with the run's reply to it."""


@dataclass(frozen=True)
class PackOptions:
    """What is None is chosen for a small, fast file in int8, and for an exact one in fp32."""

    precision: str = "int8"
    lm_megabytes: float | None = None
    shortlist: int | None = None
    secrets: Secrets | None = None

    @property
    def int8(self) -> bool:
        return self.precision == "int8"


def packable_system(run: Run, name: str | None) -> str:
    if name is None:
        held = systems.available_systems(run)
        name = next((choice for choice in PACKABLE if choice in held), "dag-mmi")
    system = systems.find_system(name)
    if system.ar:
        reason = "it needs an autoregressive model, and a packed model is one parallel pass"
    elif system.flags.get("backward_model", COUNTS) not in (COUNTS, "lexical"):
        reason = "its backward model is neither IBM model 1 nor the lexical one"
    elif not system.lm:
        reason = "it is a baseline that searches without the language model"
    else:
        return name
    raise UserError(f"{name} cannot be packed, since {reason}: choose from {', '.join(PACKABLE)}")


def describe(facts: CorpusFacts, system: str, hub: MmiHub, precision: str) -> About:
    """Make the manifest, refusing the models and flags that a packed model cannot hold."""
    options = hub.options()
    can = hub.decoder.capabilities
    ensemble = hub.backend.ensemble
    if len(ensemble.models) > 1 or can.kind == "beam" or not options.ngram_lm:
        raise UserError("a packed model holds one graph or NAT checkpoint and an LM: give no other")
    if isinstance(ensemble.models[0], StockNat):
        raise UserError("a stock NAT checkpoint cannot be packed: decode from the run")
    if options.backward_model not in (None, COUNTS, CONTRASTIVE, "lexical"):
        if options.mmi_lambda:
            raise UserError(
                f"the backward model {options.backward_model!r} cannot be packed: "
                "give --backward-model counts, contrastive or lexical"
            )
        options = replace(options, backward_model=None)
    for name, value in vars(options).items():
        spec = SPECS[name]
        if spec.packed and spec.is_on(value) and not spec.at_load:
            spec.packed.report("a packed model", name)
    # Every value is stored, so that a later change of a default leaves the pack as it is.
    flags = storable(vars(options), can.kind)
    size = hub.vocabulary.target_size
    return About(system, can.kind, precision, can.longest, size, can.refines, flags, facts, 0)


def make_pack(hub: MmiHub, about: About, wanted: PackOptions, examples: Sequence[Example]) -> Pack:
    pack = _whole_pack(hub, about, wanted, examples)
    return wanted.secrets.without_tokens(pack) if wanted.secrets else pack


def _whole_pack(
    hub: MmiHub, about: About, wanted: PackOptions, examples: Sequence[Example]
) -> Pack:
    options = hub.options()
    model = hub.models[0].forward_model
    symbols = hub.vocabulary.symbols
    inputs = hub.task.source_ids
    outputs = (
        model.output_layer()[0].cpu() if about.kind == "graph" else torch.arange(about.target_size)
    )
    shortlist = _shortlist(hub, outputs.numpy(), wanted, examples)
    lm = _language_model(Path(str(options.ngram_lm)), symbols, wanted)
    exporter = Exporter(model, outputs, wanted.int8, shortlist is not None)
    files = (hub.vocabulary.codec.sentencepiece, hub.vocabulary.codec.common_words)
    pieces, words = (x.read_bytes() if isinstance(x, Path) else x for x in files)
    pack = Pack(
        replace(about, lm_order=len(lm), reads_batches=about.kind == "graph"),
        symbols,
        pieces,
        exporter.forward_networks(about.longest),
        outputs.numpy(),
        lm,
        shortlist,
        inputs=None if inputs is None else inputs.cpu().numpy(),
        tokenizer=exporter.encoder.tokenizer.to_str().encode() if exporter.encoder else None,
        replies=ReplyList(options.replies or ()),
        common_words=words,
        # It lists every word of the sources, and so would give the secrets away.
        lexicon=None if wanted.secrets else hub.lexicon(),
    )
    if options.backward_model == CONTRASTIVE:
        networks = exporter.contrastive_networks(hub.backend.ensemble.contrastive[0])
        return _with_vectors(replace(pack, networks=pack.networks | networks), hub.vocabulary)
    backward = next(iter(hub.backend.backward_models(options)), None)
    # A translation's tags are placed by model 1, even where that has no part in the search.
    needs_table = isinstance(backward, Model1Backward) or hub.translates
    if needs_table and (table := hub.backend.table(options)):
        pack = replace(
            pack, counts=table._replace(excess=coarse(table.excess)) if wanted.int8 else table
        )
    if isinstance(backward, LexicalModel):
        return replace(
            pack,
            about=replace(pack.about, lexical_tension=backward.log_tension.float().exp().item()),
            networks=pack.networks | {"lexical": exporter.lexical_network(backward)},
            lexical_unigram=backward.tables().log_unigram.cpu().numpy(),
        )
    return pack


def _with_vectors(pack: Pack, vocabulary: Vocabulary) -> Pack:
    """Encode the reply set with the pack's own networks, as it would encode any other reply."""
    if not pack.replies:
        return pack
    reader = Reader(pack, Networks(pack, vocabulary.bans, torch.get_num_threads()), vocabulary)
    texts = progress(pack.replies, "encoding", "replies")
    vectors = [reader.reply_vector(vocabulary.cut(vocabulary.given_ids(text))) for text in texts]
    return replace(pack, reply_vectors=np.stack(vectors))


def _shortlist(
    hub: MmiHub,
    outputs: np.ndarray,
    wanted: PackOptions,
    examples: Sequence[Example],
) -> Shortlist | None:
    """Unless a size is given, the smallest that can spell nearly all of the run's own replies."""
    automatic = wanted.shortlist is None and wanted.int8 and len(examples) >= FEWEST_EXAMPLES
    # Each given reply that a shortlist lacks would need a pass of its own.
    automatic &= not hub.options().replies and hub.options().backward_model != CONTRASTIVE
    table = hub.backend.table(hub.options()) if wanted.shortlist or automatic else None
    if wanted.shortlist and not table:
        raise UserError("--shortlist is made from IBM model 1's table: run `mmi-nat counts` first")
    if not table or not (lm := hub.backend.language_model(hub.options())):
        return None
    most = len(outputs) // 3  # a longer list would be no faster than the whole layer
    outputs = outputs[hub.vocabulary.writable[outputs]]
    log_priors = lm.unigram_logprobs(outputs)
    if wanted.shortlist:
        return Shortlist.of(table, outputs, log_priors, wanted.shortlist)
    size = SMALLEST_SHORTLIST
    while size <= most:
        shortlist = Shortlist.of(table, outputs, log_priors, size)
        spelt = [np.isin(y, shortlist.tokens(np.array(x, int))).all() for x, y in examples]
        if np.mean(spelt) >= SHORTLIST_COVERAGE:
            return shortlist
        size *= 2
    return None


def _language_model(path: Path, symbols: Sequence[str], wanted: PackOptions) -> list[Section]:
    def rounded(sections: list[Section]) -> list[Section]:
        if not wanted.int8:
            return sections
        return [Section(s.words, coarse(s.logprobs), coarse(s.backoffs)) for s in sections]

    whole = [section.sorted() for section in read_arpa(path, symbols)]
    if wanted.secrets:
        whole = wanted.secrets.without_ngrams(whole)
    limit = wanted.lm_megabytes or (DEFAULT_LM_MEGABYTES if wanted.int8 else np.inf)
    kept = rounded(whole)
    if (size := _megabytes(kept)) <= limit:
        return kept
    pruner = Pruner(whole, len(symbols))
    if (least := _megabytes(rounded(pruner.best(0)))) > limit:
        raise UserError(f"the LM's unigrams alone take {least:.4f} MB: raise --lm-size")
    count = sum(len(section.words) for section in whole[1:])
    while size > limit:
        count = int(0.99 * count * (limit - least) / (size - least))
        size = _megabytes(kept := rounded(pruner.best(count)))
    counts = (sum(len(section.words) for section in lm) for lm in (kept, whole))
    logger.info("the LM keeps {:,} of its {:,} n-grams".format(*counts))
    return kept


def _megabytes(lm: Sequence[Section]) -> float:
    write_archive(stream := io.BytesIO(), {}, lm_members(lm))
    return stream.getbuffer().nbytes / 1e6


TIMED_LINES = 50


def compare(hub: Model, path: Path, sources: Sequence[str], references: Sequence[str]) -> str:
    """Return a report for the terminal."""
    packed = open_model(path, None, {})
    scorer = Scorer(references)
    expected, replies = hub.translate(sources), packed.translate(sources)
    before, after = (scorer.score(texts)["bleu"] for texts in (expected, replies))
    slow, fast = _milliseconds([hub, packed], sources[:TIMED_LINES])
    same = statistics.mean(a == b for a, b in zip(expected, replies, strict=True))
    rows = [
        ["", "BLEU", "ms a line"],
        ["run", f"{before:.2f}", f"{slow:.1f}"],
        ["packed", f"{after:.2f}", f"{fast:.1f}"],
        ["difference", f"{after - before:+.2f}", f"{slow / fast:.1f} x as fast"],
    ]
    return (
        f"{align(rows)}\n{same:.1%} of {len(sources)} valid lines have the same text. "
        "Times are for one line at a time, on one thread."
    )


def _milliseconds(models: Sequence[Model], lines: Sequence[str]) -> list[float]:
    def timed(model: Model, line: str) -> float:
        start = time.perf_counter()
        model.translate(line)
        return 1000 * (time.perf_counter() - start)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return [statistics.median(timed(model, line) for line in lines) for model in models]
    finally:
        torch.set_num_threads(threads)
