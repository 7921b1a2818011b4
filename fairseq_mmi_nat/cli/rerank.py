"""`mmi-nat rerank`."""

from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli import streams
from fairseq_mmi_nat.cli.arguments import add_model, add_system, positive
from fairseq_mmi_nat.cli.candidate_lists import CandidateList, FairseqOutput
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.opening import open_model

TAKES_FAIRSEQ_FLAGS = True
_NOTHING = CandidateList.of({"source": "", "candidates": []})  # holds a line's place


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        'Reads JSON lines such as {"source": "Hi!", "candidates": ["Hello.", "Yes."]}, or the '
        "output of fairseq-generate, and writes a JSON line for each source, best candidate first."
    )
    add_model(parser)
    add_system(parser)
    streams.add_input(parser)
    parser.add_argument("--nbest", type=positive, help="candidates to keep (default: all)")


def run(args: Namespace) -> None:
    flags = {"batch_size": args.batch_size, "threads": args.threads} | parse_flags(args.flags)
    model = open_model(args.run, args.system, flags)
    faults = streams.Faults(streams.input_name(args))
    is_json = None
    printed = FairseqOutput(faults.name, join=bool(model.vocabulary.codec.sentencepiece))

    def take(block: list[str], first: int) -> None:
        nonlocal is_json
        if is_json is None and (start := "".join(block).lstrip()):
            is_json = start.startswith(("{", '["', "[{"))
        if is_json:
            streams.write_rows(_answer_json(model, block, first, args.nbest, faults))
        else:
            for line in block:
                printed.read(line)

    streams.feed(args, "reading", take)
    faults.check()
    if is_json is False:
        lists = list(map(CandidateList.of, printed.records()))
        most = args.batch_size * streams.BATCHES_READ_AHEAD
        for start in range(0, len(lists), most):
            streams.write_rows(_ranked(model, lists[start : start + most], start + 1, args.nbest))


def _answer_json(
    model: Model, block: list[str], first: int, nbest: int | None, faults: streams.Faults
) -> list[str]:
    lists, errors = [_NOTHING] * len(block), {}
    for place, line in enumerate(block):
        try:
            if line.strip():
                lists[place] = CandidateList.of(streams.from_json(line))
        except UserError as error:
            faults.add(first + place, error)
            errors[place] = streams.as_json({"error": str(error), "line": line, "candidates": []})
    rows = _ranked(model, lists, first, nbest)
    return [errors.get(place, row) for place, row in enumerate(rows) if block[place].strip()]


def _ranked(model: Model, lists: list[CandidateList], first: int, nbest: int | None) -> list[str]:
    ranked = model.rerank_all([x.request for x in lists], [x.texts for x in lists], first)
    paired = zip(lists, ranked, strict=True)
    return [streams.as_json(given.ranked(replies[:nbest])) for given, replies in paired]
