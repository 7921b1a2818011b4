"""`mmi-nat rerank`: other systems' candidates, as JSON records or as fairseq-generate's output."""

import re
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fairseq_mmi_nat.cli import streams
from fairseq_mmi_nat.cli.arguments import add_model, add_system, positive
from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.symbols import UNKNOWN_SYMBOL
from fairseq_mmi_nat.common.writing import checked_text
from fairseq_mmi_nat.corpora.chats.fields import USUAL_NAMES, listed, plain
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.decoding.requests import Request, as_request, field_of
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Model, Reply
from fairseq_mmi_nat.run.opening import open_model
from fairseq_mmi_nat.text.codec import BPE_JOINT, WORD_START, join_pieces

_LISTS = ("candidates", "hypotheses", "replies", "responses", "samples", "completions", "nbest")
_TEXTS = (*USUAL_NAMES["text_field"], "generatedtext")
_PRINTED = re.compile(r"(?:S-(\d{1,18})|([HD])-(\d{1,18})\t[^\t]*)(?:\t(.*))?", re.DOTALL)


def _text_of(candidate: Any) -> str:
    text = field_of(candidate, _TEXTS) if isinstance(candidate, dict) else None
    return checked_text(candidate if text is None else text, "the candidate ")


class CandidateList(NamedTuple):
    """One record of the input: a source, and the replies to rank for it."""

    record: dict[str, Any]
    key: str  # of the candidates in it
    request: Request
    texts: list[str]

    @classmethod
    def of(cls, record: Any) -> "CandidateList":
        if not isinstance(record, dict):
            raise UserError('it is no record: give {"source": ..., "candidates": [...]} a line')
        keys = {plain(key): key for key in record}
        key = next((keys[name] for name in _LISTS if name in keys), "")
        if not key or not isinstance(record[key], list):
            raise UserError(f'a record needs a list "candidates", and this has {listed(record)}')
        return cls(record, key, as_request(record), list(map(_text_of, record[key])))

    def ranked(self, replies: Sequence[Reply]) -> dict[str, Any]:
        """The record with its candidates in this order. Fields of the user's own stay."""
        places = defaultdict(list)
        for place, text in enumerate(self.texts):
            places[text].append(place)
        candidates = []
        for reply in replies:
            place = places[reply.text].pop(0)
            given = self.record[self.key][place]
            measures = ("score", "parts", "specificity", "confidence")
            ours = {name: getattr(reply, name) for name in measures}
            theirs = dict(given) if isinstance(given, Mapping) else {}
            for name in [*ours, "index"]:
                if name in theirs:
                    theirs[f"input_{name}"] = theirs.pop(name)
            candidates.append(theirs | {"text": reply.text, "index": place, **ours})
        return self.record | {self.key: candidates}


class FairseqOutput:
    """Collects the sources and candidates that fairseq-generate printed.

    Its sentences come in the order of their lengths, among lines of logs.
    """

    def __init__(self, name: str, join: bool) -> None:
        """`join` turns sub-words back into text, for a model that splits it by itself."""
        self.name, self.join = name, join
        self.sources: dict[int, str] = {}
        self.texts: dict[str, dict[int, list[str]]] = {kind: defaultdict(list) for kind in "DH"}

    def read(self, line: str) -> None:
        if not (found := _PRINTED.fullmatch(line)):
            return
        source_id, kind, text_id, text = found.groups("")
        text = self._plain(text)
        if kind:
            self.texts[kind][int(text_id)].append(text)
        elif self.sources.setdefault(int(source_id), text) != text:
            raise UserError(
                f"{self.name} has two different lines S-{source_id}: give one test set at a time"
            )

    def records(self, is_whole: bool) -> Iterator[dict[str, Any]]:
        """By id. A D- line is its H- line with the tokenising undone.

        Unless the input `is_whole`, a missing source is among the lines that could not be read.
        """
        texts = self.texts["H"] | self.texts["D"]
        if not texts:
            raise UserError(
                f"{self.name} has no JSON record on its first line, and none of "
                "fairseq-generate's D- or H- lines: give one or the other"
            )
        if is_whole and (missing := texts.keys() - self.sources.keys()):
            raise UserError(
                f"{self.name} lacks the source line S-{min(missing)}: "
                "give fairseq-generate's whole output"
            )
        for number, source in sorted(self.sources.items()):
            yield {"id": number, "source": source, "candidates": texts.get(number, [])}

    def _plain(self, text: str) -> str:
        if self.join and WORD_START in text:
            return join_pieces(text.replace(" ", "").replace(UNKNOWN_SYMBOL, f" {UNKNOWN_WORD}"))
        return text.replace(f"{BPE_JOINT} ", "") if self.join else text


_NOTHING = CandidateList.of({"source": "", "candidates": []})  # holds a line's place


def add_rerank(parser: ArgumentParser) -> None:
    parser.description = (
        'Reads JSON lines such as {"source": "Hi!", "candidates": ["Hello.", "Yes."]}, or the '
        "output of fairseq-generate, and writes a JSON line for each source, best candidate first."
    )
    add_model(parser)
    add_system(parser)
    streams.add_input(parser)
    parser.add_argument("--nbest", type=positive, help="candidates to keep (default: all)")


def run_rerank(args: Namespace) -> None:
    flags = {"batch_size": args.batch_size, "threads": args.threads} | parse_flags(args.flags)
    model = open_model(args.run, args.system, flags)
    faults = streams.Faults(streams.input_name(args))
    is_json = None
    printed = FairseqOutput(faults.name, join=bool(model.vocabulary.codec.sentencepiece))

    def take(block: streams.Block, first: int) -> None:
        nonlocal is_json
        if is_json is None and (start := "".join(x for x in block if isinstance(x, str)).lstrip()):
            is_json = start.startswith(("{", '["', "[{"))
        if is_json is not False:
            streams.write_rows(_answer_json(model, block, first, args.nbest, faults))
            return
        for number, line in enumerate(block, first):
            if isinstance(line, UserError):
                faults.add(number, line)
            else:
                printed.read(line)

    streams.feed(args, "reading", take)
    if is_json is False:
        lists = list(map(CandidateList.of, printed.records(is_whole=not faults.count)))
        most = args.batch_size * streams.BATCHES_READ_AHEAD
        for start in range(0, len(lists), most):
            streams.write_rows(_ranked(model, lists[start : start + most], start + 1, args.nbest))
    faults.check()


def _answer_json(
    model: Model, block: streams.Block, first: int, nbest: int | None, faults: streams.Faults
) -> list[str]:
    lists, errors = [_NOTHING] * len(block), {}
    for place, given in enumerate(block):
        line = ""
        try:
            if (line := streams.text_of(given)).strip():
                lists[place] = CandidateList.of(streams.from_json(line))
        except UserError as error:
            faults.add(first + place, error)
            errors[place] = streams.as_json({"error": str(error), "line": line, "candidates": []})
    rows = _ranked(model, lists, first, nbest)
    return [errors.get(place, row) for place, row in enumerate(rows) if str(block[place]).strip()]


def _ranked(model: Model, lists: list[CandidateList], first: int, nbest: int | None) -> list[str]:
    ranked = model.rerank_all([x.request for x in lists], [x.texts for x in lists], first)
    paired = zip(lists, ranked, strict=True)
    return [streams.as_json(given.ranked(replies[:nbest])) for given, replies in paired]
