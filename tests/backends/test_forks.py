"""Workers that are forked after a model has loaded."""

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fairseq_mmi_nat.common.forks import Lineage

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@pytest.mark.parametrize("kind", ["pack", "run"])
def test_workers_answer_and_end_and_draw_samples_of_their_own(frozen, kind):
    model = [frozen, "ar"] if kind == "run" else [HERE.parent / "frozen/packs/fourth-format.mmi"]
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}  # other tests need the cores
    command = [sys.executable, HERE / "forking.py", *model]
    printed = subprocess.check_output(command, env=environment)
    found = {name: x for line in printed.splitlines() for name, x in json.loads(line).items()}
    parent = found["parent"]
    for name, own in found.items():
        assert (own["best"], own["seeded"]) == (parent["best"], parent["seeded"]), name
    processes = ("early", "parent", "late", "sibling")
    assert len({tuple(texts) for name in processes for texts in found[name]["samples"]}) == 8
    assert found["early again"] == found["early"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lineage_counts_the_forks_since_it_was_made():
    context = multiprocessing.get_context("fork")
    paths, lineage = context.SimpleQueue(), Lineage()

    def report(children):
        paths.put((lineage.path(), Lineage().path()))
        for grandchildren in children:
            child = context.Process(target=report, args=[grandchildren])
            child.start()
            child.join()

    report([[], [[], []]])
    assert [paths.get() for _ in range(5)] == [(x, ()) for x in [(), (0,), (1,), (1, 0), (1, 1)]]
    assert lineage.generator(3).random() == np.random.default_rng(3).random()
