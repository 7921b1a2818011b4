"""What a packed model holds, and under which names its file does.

    mmi-pack.json               the format, `About`, and each array's type and shape
    graph.onnx                  from source ids to the log-probabilities of links and tokens
    encoder.onnx, decoder.onnx  the networks of a chain, in its place
    pretrained.onnx             a pretrained encoder, whose states the graph then reads
    tokenizer.json              its tokeniser
    symbols.json                the vocabulary
    sentencepiece.model         the sub-word model
    common-words.txt            the words that enough conversations held, if others were hidden
    lexicon.json                a translation model's `Lexicon`
    outputs, inputs             the ids that the network can emit, and a source dictionary's
    shortlist/                  the fields of `Shortlist`
    lm/ORDER/                   n-grams, with base-10 log-probabilities and back-off weights
    counts/                     IBM model 1, whose `words` are delta-coded
    lexical.onnx, lexical/      or the lexical backward model
    turn.onnx, reply.onnx       or the contrastive one, with bag.onnx if there is no encoder
    replies.txt, reply_vectors  the reply set, and its vectors by the contrastive model

Arrays are little-endian and byte-shuffled. With int8 weights, the numbers of the LM, of model 1
and of the replies' vectors keep 8 significant bits.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.backends.onnx.archive import Members, open_archive, write_archive
from fairseq_mmi_nat.backends.onnx.shortlist import Shortlist
from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.common.records import from_record
from fairseq_mmi_nat.common.symbols import EOS, UNK
from fairseq_mmi_nat.common.writing import language_code
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, SPECS, checked_flags
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.decoding.reply_list import ReplyList, as_replies
from fairseq_mmi_nat.decoding.resolve import Capabilities
from fairseq_mmi_nat.search.lm.arpa import Section
from fairseq_mmi_nat.search.model1.table import Model1Table
from fairseq_mmi_nat.text.codec import COMMON_WORDS, SENTENCEPIECE_MODEL, CorpusFacts
from fairseq_mmi_nat.text.lexicon import LEXICON, Lexicon

NETWORK_SUFFIX = ".onnx"
NETWORKS = {"graph": {"graph"}, "chain": {"encoder", "decoder"}}
SHARED_TOKENS = 0.7  # of the sources' tokens stand in the replies too, in any dialogue
UNSTORED = ("seed", "memory_budget", "replies")  # a reply set is a member of its own


@dataclass(frozen=True)
class About:
    """The manifest of a pack: what it is, and how to decode with it."""

    system: str
    kind: str  # "graph" or "chain"
    precision: str
    longest: int  # tokens in a line
    target_size: int  # the symbols from this id on stand only in sources
    refines: bool  # whether a chain has learned to use revealed tokens
    flags: dict[str, Any]  # the generation flags, tuned, as `storable` leaves them
    facts: CorpusFacts
    lm_order: int
    lexical_tension: float | None = None
    reads_batches: bool = False  # a graph's network has an axis for lines since format 7

    @property
    def capabilities(self) -> Capabilities:
        held = self.flags.get("backward_model")
        backward = (held,) if held else ()
        return Capabilities(self.kind, self.longest, True, backward, refines=self.refines)


def storable(flags: dict[str, Any], kind: str) -> dict[str, Any]:
    """Keep the flags that say how a pack of this kind decodes, and check their values.

    None of them is a path, so a stranger's file cannot name others to be read.
    """
    kept = {}
    for name, value in flags.items():
        spec = SPECS[name]
        is_foreign = getattr(spec, kind) or spec.packed or spec.plain_text or spec.stands_for
        if not (is_foreign or spec.is_path or spec.at_load or name in UNSTORED):
            kept[name] = value
    kept["ban_words"] = as_phrases("ban_words", kept.get("ban_words") or (), from_file=False)
    return checked_flags(kept)


def _upgraded(manifest: dict[str, Any], symbols: list[str], members: Members) -> dict[str, Any]:
    """Bring a manifest of format 1 or 2 up to date. Formats 4 to 7 only add to format 3."""
    if manifest["format"] >= 3:
        return manifest
    flags = manifest["flags"]
    if (flags.get("max_len_a"), flags.get("max_len_b")) == (0, 200):  # this stood for unset
        del flags["max_len_b"]
    # The target's symbols come first. They reach as far as any that is emitted or is never read.
    unread = np.setdiff1d(np.arange(len(symbols)), members.get("inputs", ()))
    return manifest | {"target_size": int(np.union1d(unread, members["outputs"])[-1]) + 1}


@dataclass(frozen=True)
class Pack:
    """The content of a `.mmi` file, in memory."""

    about: About
    symbols: list[str]
    sentencepiece: bytes | None
    networks: dict[str, bytes]  # ONNX
    outputs: np.ndarray  # int64 [W] the tokens that the network can emit, ascending
    lm: list[Section]
    shortlist: Shortlist | None = None
    counts: Model1Table | None = None
    lexical_unigram: np.ndarray | None = None  # [V]
    inputs: np.ndarray | None = None  # the tokens of the source's dictionary, if it had its own
    tokenizer: bytes | None = None  # a pretrained encoder's, in the JSON of `tokenizers`
    replies: ReplyList = field(default_factory=ReplyList)
    reply_vectors: np.ndarray | None = None  # [N, E] theirs, by the contrastive model
    common_words: bytes | None = None
    lexicon: Lexicon | None = None

    def save(self, path: Path) -> None:
        members: dict[str, Any] = {name + NETWORK_SUFFIX: x for name, x in self.networks.items()}
        members |= {
            "symbols.json": json.dumps(self.symbols).encode(),
            SENTENCEPIECE_MODEL: self.sentencepiece,
            COMMON_WORDS: self.common_words,
            LEXICON: self.lexicon and json.dumps(asdict(self.lexicon), ensure_ascii=False).encode(),
            "outputs": self.outputs,
            "inputs": self.inputs,
            "tokenizer.json": self.tokenizer,
            "replies.txt": "\n".join(self.replies).encode() or None,
            "reply_vectors": self.reply_vectors,
            "lexical/unigram": self.lexical_unigram,
            **lm_members(self.lm),
        }
        if self.shortlist:
            members |= {f"shortlist/{name}": x for name, x in self.shortlist._asdict().items()}
        if self.counts:
            steps = np.diff(self.counts.words, prepend=np.int32(0))
            table = self.counts._replace(words=steps)._asdict()
            members |= {f"counts/{name}": array for name, array in table.items()}
        with staged(path) as scratch, scratch.open("wb") as stream:
            present = {name: member for name, member in members.items() if member is not None}
            write_archive(stream, asdict(self.about), present)

    @classmethod
    def read(cls, path: Path) -> "Pack":
        def group(folder: str, kind: Any) -> Any:
            names = [f"{folder}/{name}" for name in kind._fields]
            arrays = (np.ascontiguousarray(members[name]) for name in names)
            return kind(*arrays) if names[0] in members else None

        with open_archive(path) as (manifest, members):
            symbols = json.loads(members["symbols.json"])
            about = from_record(About, _upgraded(manifest, symbols, members), path)
            about = replace(about, flags=storable(about.flags, about.kind))
            if counts := group("counts", Model1Table):
                counts.words.cumsum(dtype=np.int32, out=counts.words)
            replies, lexicon = members.get("replies.txt"), members.get(LEXICON)
            pack = cls(
                about,
                symbols,
                members.get(SENTENCEPIECE_MODEL),
                {
                    name.removesuffix(NETWORK_SUFFIX): members[name]
                    for name in members
                    if name.endswith(NETWORK_SUFFIX)
                },
                members["outputs"],
                [_section(members, order) for order in range(1, about.lm_order + 1)],
                group("shortlist", Shortlist),
                counts,
                members.get("lexical/unigram"),
                members.get("inputs"),
                members.get("tokenizer.json"),
                as_replies("", replies.decode().split("\n")) if replies else ReplyList(),
                members.get("reply_vectors"),
                members.get(COMMON_WORDS),
                from_record(Lexicon, json.loads(lexicon), path) if lexicon else None,
            )
            pack._check()
        dialogue = about.facts.known_dialogue(
            about.facts.context_turns, about.flags.get("calibration")
        )
        if dialogue is None and pack._seems_to_translate():
            return replace(pack, about=replace(about, facts=replace(about.facts, dialogue=False)))
        return pack

    def _seems_to_translate(self) -> bool:
        """For a pack that does not say: by its languages' codes, or by the words of its sides."""
        facts = self.about.facts
        if {len(language_code(x)) for x in (facts.source_lang, facts.target_lang)} == {2}:
            return True
        table = self.counts
        return table is not None and np.exp(table.log_unigram[self.outputs]).sum() < SHARED_TOKENS

    def _needed_networks(self) -> set[str]:
        needed = NETWORKS[self.about.kind] | ({"pretrained"} if self.tokenizer else set())
        if self.about.flags.get("backward_model") == CONTRASTIVE:
            needed |= {"turn", "reply", "pretrained" if self.tokenizer else "bag"}
        return needed

    def _check(self) -> None:
        """Compiled code checks no bounds, so every index is checked here."""
        size, ids = len(self.symbols), [self.outputs, *(section.words for section in self.lm)]
        fits = [EOS in self.outputs, UNK in self.outputs, (np.diff(self.outputs) > 0).all()]
        fits.append(self.networks.keys() >= self._needed_networks())
        fits.append(self.reply_vectors is None or len(self.reply_vectors) == len(self.replies))
        for order, own in enumerate(self.lm, 1):
            fits.append(own.words.shape == (*own.logprobs.shape, order))
            fits.append(own.backoffs.shape == own.logprobs.shape)
        if self.inputs is not None:
            ids.append(self.inputs)
        if self.shortlist:
            ids += self.shortlist
            fits.append(len(self.shortlist.related) == size)
        if table := self.counts:
            ids.append(table.words)
            fits.append(table.floor.shape == table.log_unigram.shape == table.starts[1:].shape)
            fits.append(table.words.shape == table.excess.shape == (table.starts[size],))
            fits.append(len(table.floor) == size and (np.diff(table.starts, prepend=0) >= 0).all())
        fits += [
            x.dtype.kind in "iu" and 0 <= x.min(initial=0) <= x.max(initial=0) < size for x in ids
        ]
        if not all(fits):
            raise ValueError("the arrays do not fit each other")


def lm_members(sections: Sequence[Section]) -> Members:
    members: dict[str, np.ndarray] = {}
    for order, section in enumerate(sections, 1):
        short = 0 <= section.words.min(initial=0) <= section.words.max(initial=0) < 2**16
        words = section.words.astype(np.uint16 if short else np.int32)
        arrays = vars(section) | {"words": words.T}  # a sorted column has long runs
        members |= {f"lm/{order}/{name}": array for name, array in arrays.items()}
    return members


def _section(members: Mapping[str, Any], order: int) -> Section:
    words, *numbers = (members[f"lm/{order}/{x}"] for x in ("words", "logprobs", "backoffs"))
    return Section(np.ascontiguousarray(words.T), *numbers)
