"""The lattice searches on a run's valid set: python benchmarks/searches.py RUN"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from timing import medians, milliseconds
from torch.nn.functional import linear

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.torch.chain import LatticeBuilder
from fairseq_mmi_nat.common.search_modes import METHODS, REPEATS
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.decoding.chain import best_paths
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run

WIDE_BEAM = 1024


def builder_for(
    hub: MmiHub, sources: list[list[int]], count: int, length: int | None = None
) -> LatticeBuilder:
    """For each source's `count` likeliest lengths, or for the one `length`."""
    bounds = [(length or 1, length or hub.decoder.capabilities.longest)] * len(sources)
    options = hub.options(length_beam=count, length_shift=0)
    return hub.backend.batch(sources).chain_builder(options, bounds, np.zeros(0, np.int64))


def compare_searches(hub: MmiHub, sources: list[list[int]]) -> None:
    options = hub.options()
    lattice = builder_for(hub, sources, 3).build(options.eq7_lambda, options.top_tokens)
    lm = hub.backend.language_model(options)

    def row(repeats: str, method: str, beam: int, best: np.ndarray) -> list[str]:
        chosen = replace(options, repeats=repeats, ngram_search=method, search_beam=beam)
        lost = best - best_paths(lattice, chosen, lm, 1).scores[:, 0]
        time = min(milliseconds(best_paths, lattice, chosen, lm, 1) for _ in range(3)) / len(best)
        figures = [f"{lost.mean():.4f}", f"{(lost > 1e-6).mean():.1%}", f"{time:.3f}"]
        return [repeats, method, str(beam), *figures]

    table = [["Repeats", "Search", "Beam", "Score lost", "Best missed", "ms a lattice"]]
    for repeats in REPEATS:
        wide = replace(options, repeats=repeats, ngram_search="cube-pruning", search_beam=WIDE_BEAM)
        best = best_paths(lattice, wide, lm, 1).scores[:, 0]
        if repeats == "allow":
            table += [row(repeats, m, beam, best) for m in METHODS for beam in (1, 4, 16, 64)]
        else:
            table.append(row(repeats, options.ngram_search, options.search_beam, best))
    print(align(table), end="\n\n")


def compare_stages(hub: MmiHub, sources: list[list[int]]) -> None:
    options = hub.options()
    calls = {
        "forward": lambda rows: builder_for(hub, rows, 3).build(0.0, options.top_tokens),
        "both": lambda rows: builder_for(hub, rows, 3).build(
            options.eq7_lambda, options.top_tokens
        ),
    }
    for size in (1, 32):
        times = medians(calls, [sources[at : at + size] for at in range(0, 160, size)])
        forward, lexical = times["forward"] / size, (times["both"] - times["forward"]) / size
        print(
            f"batch {size}: forward {forward:.2f} ms a sentence; lexical model {lexical:.2f} more"
        )


def count_top_k_misses(hub: MmiHub, sources: list[list[int]]) -> None:
    """Sources of the commonest length share the backward transformer's pass over all tokens."""
    size = int(np.bincount([len(row) for row in sources]).argmax())
    sources = [row for row in sources if len(row) == size]
    builder = builder_for(hub, sources, 1, size)
    (model,), (states,) = builder.backward, builder.first_states
    table, places = model.embedding.weight, torch.tensor([0, size // 3, 2 * size // 3])
    forward = linear(states.view(len(sources), size, -1)[:, places], table).log_softmax(-1)
    forward[..., builder.unwritable] = -torch.inf
    backward = torch.empty_like(forward)
    for index, place in enumerate(places):
        for tokens in torch.arange(len(table)).split(64):
            same = torch.ones_like(tokens)
            outputs = model.states(tokens, same * place, same * size, same * size)
            log_probs = linear(outputs, table).log_softmax(-1)
            backward[:, index, tokens] = (
                log_probs[:, torch.arange(size), builder.source.tokens].sum(-1).T
            )
    widths = (1, 4, 8, 16, 64)
    rows = [[f"{3 * len(sources)} slots", *(f"top {k}" for k in widths)]]
    for weight in (0.5, 0.75, 0.9, 0.95):
        best = ((1 - weight) * forward + weight / size * backward).argmax(-1, keepdim=True)
        rank = (forward > forward.gather(-1, best)).sum(-1)
        rows.append([f"lambda {weight}", *(f"{(rank >= k).float().mean():.1%}" for k in widths)])
    print(f"\n{align(rows)}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = Run.open(parser.parse_args().run)
    torch.set_num_threads(1)
    sources, fast = run.sources("valid"), fairseq_mmi_nat.load(run.folder, "nat-fast", cpu=True)
    compare_searches(fast, sources[:300])
    compare_stages(fast, sources)
    count_top_k_misses(fairseq_mmi_nat.load(run.folder, "nat-eq7", cpu=True), sources)


if __name__ == "__main__":
    main()
