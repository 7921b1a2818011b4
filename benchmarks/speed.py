"""Quality against time, from text to text: python benchmarks/speed.py RUN... [--plot FILE.svg]

The runs share their data and differ in their models' shapes. Each gives its packed systems, and
CTranslate2 on its AR model. The first also gives systems through fairseq.
"""

import argparse
import logging
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import ctranslate2
import peers
import torch
from timing import in_turns, milliseconds

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import main as mmi_nat
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.systems import as_arguments, available_systems

PACKED, THROUGH_FAIRSEQ = ("dag-mmi", "nat-fast"), ("dag-mmi",)
BEAMS = {"greedy": 1, "beam 2": 2, "beam 5": 5}
PEER_MARGIN = 0.5  # BLEU by which a peer may trail us
LINES_A_TURN, BULK_ROUNDS = 10, 3


@dataclass(frozen=True)
class Result:
    engine: str
    system: str
    bleu: float | None
    alone: float
    bulk: float


def layers(run: Run, system: str) -> str:
    cfg = fairseq_mmi_nat.load(run.folder, system, cpu=True).models[0].cfg
    return f"{cfg.encoder_layers}+{cfg.decoder_layers}"


def engines(
    args: argparse.Namespace, run: Run, scratch: Path, through_fairseq: bool
) -> Iterator[tuple[tuple[str, str], peers.Engine]]:
    held, shortlist = available_systems(run), None
    forced = {"min_len": args.length, "max_len_b": args.length} if args.length else {}
    for system in (name for name in PACKED if name in held):
        path = scratch / f"{system}.mmi"
        flags = forced | {"shortlist": args.shortlist, "lines": 0 if args.length else None}
        if mmi_nat(
            ["pack", str(run.folder), *as_arguments({"system": system, "out": path, **flags})]
        ):
            raise SystemExit(1)
        model = fairseq_mmi_nat.load(path, threads=args.threads)
        shortlist = shortlist or model.decoder.backend.networks.shortlist
        yield ("packed", f"{system}, {layers(run, system)}"), model.translate
    if "ar" in held:
        precision = "float16" if args.fp16 else "int8"
        translator = ctranslate2.Translator(
            peers.convert(run, shortlist, scratch),
            args.device,
            compute_type=precision,
            intra_threads=args.threads,
        )
        lenpen = fairseq_mmi_nat.load(run.folder, "ar", cpu=True).options().lenpen
        search: dict[str, Any] = {"max_batch_size": args.bulk, "length_penalty": lenpen}
        if args.length:
            search |= {"min_decoding_length": args.length, "max_decoding_length": args.length}
        for name, beam in BEAMS.items():
            for mapped in (False, True) if shortlist else (False,):
                label = f"{name}, {layers(run, 'ar')}{', map' * mapped}"
                engine = peers.engine(run, translator, beam_size=beam, use_vmap=mapped, **search)
                yield (f"CTranslate2 {precision}", label), engine
    flags = {"cpu": args.device == "cpu", "fp16": args.fp16, "batch_size": args.bulk, **forced}
    for system in (name for name in THROUGH_FAIRSEQ if name in held and through_fairseq):
        hub = fairseq_mmi_nat.load(run.folder, system, **flags)
        yield ("fairseq", f"{system}, {layers(run, system)}"), hub.translate


def measure(args: argparse.Namespace, scratch: Path) -> list[Result]:
    runs, calls = [Run.open(folder) for folder in args.runs], {}
    for number, run in enumerate(runs):
        calls.update(engines(args, run, scratch / str(number), number == 0 and args.fairseq))
    sources, references = (runs[0].lines("test", lang) for lang in runs[0].langs)
    single = [[line] for line in sources[: args.lines]]
    alone = in_turns(
        calls, [single[n : n + LINES_A_TURN] for n in range(0, len(single), LINES_A_TURN)]
    )
    rounds = [
        {n: milliseconds(call, sources) for n, call in calls.items()} for _ in range(BULK_ROUNDS)
    ]
    scorer = Scorer(references)
    return [
        Result(
            *name,
            None if args.length else scorer.score(calls[name](sources))["bleu"],
            alone[name],
            statistics.median(times[name] for times in rounds) / len(sources),
        )
        for name in sorted(calls)
    ]


def comparisons(results: list[Result]) -> Iterator[str]:
    """Each packed graph against the fastest CTranslate2 nearly as good as it, or as the best."""
    rivals = [r for r in results if r.engine.startswith("CTranslate2")]
    for ours in (r for r in results if r.engine == "packed" and r.system.startswith("dag")):
        level = min(ours.bleu, max((r.bleu for r in rivals), default=0))
        good = [r for r in rivals if r.bleu >= level - PEER_MARGIN]
        for time in ("alone", "bulk") if good else ():
            peer = min(good, key=attrgetter(time))
            ratio = getattr(peer, time) / getattr(ours, time)
            yield f"{ours.system}, {time}: {ratio:.2f} x as fast as {peer.system}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN")
    add("--plot", type=Path, help="draw BLEU against time into this file")
    add("--length", type=int, help="force replies of this many tokens, for untrained models")
    add("--shortlist", type=int, help="as for mmi-nat pack")
    add("--lines", type=int, default=300, help="test lines that are timed one at a time")
    add("--bulk", type=int, default=32, help="sentences in a batch")
    add("--threads", type=int, default=1)
    add("--device", choices=("cpu", "cuda"), default="cpu", help="packed models stay on the CPU")
    add("--no-fairseq", dest="fairseq", action="store_false", help="time no system from its run")
    add("--fp16", action="store_true")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if args.plot and args.length:
        parser.error("--plot needs BLEU, which forced lengths do not have")
    torch.set_num_threads(args.threads)
    fairseq_mmi_nat.register()
    logging.root.setLevel(logging.WARNING)  # importing fairseq sets it to print everything
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(args, Path(scratch))
    rows = [["System", "BLEU", "Batch 1, ms", "Bulk, ms"]]
    for r in results:
        bleu = "-" if r.bleu is None else f"{r.bleu:.1f}"
        rows.append([f"{r.engine}: {r.system}", bleu, f"{r.alone:.2f}", f"{r.bulk:.2f}"])
    print(align(rows))
    if not args.length:
        print(*comparisons(results), sep="\n")
    if args.plot:
        from speed_plot import draw

        draw(results, args.plot)


if __name__ == "__main__":
    main()
