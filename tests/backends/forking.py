"""A server that loads a model and forks workers. It prints what each process answers, as JSON."""

import atexit
import gc
import json
import os
import signal
import sys

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx import networks

networks.SMALLEST_POOLED = 0  # so that a toy has the threads of a real model
PATIENCE = 120  # seconds; only a hang takes this long
LINES = ["cat dog owl", "Where is my parcel?"] * 2
SAMPLING = {"sampling": True, "temperature": 5.0}


def answer(name):
    if torch := sys.modules.get("torch"):
        torch.ones(2**17).exp()  # large enough for OpenMP's threads, as a real model is
    found = {
        "best": model.translate(LINES),
        "seeded": model.translate(LINES, seed=7, **SAMPLING),
        "samples": [model.translate(LINES, **SAMPLING) for _ in range(2)],
    }
    print(json.dumps({name: found}), flush=True)


def fork(name):
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        answer(name)
        sys.exit()  # and not os._exit, which would skip the destructors
    assert os.waitpid(child, 0)[1] == 0, f"{name} hung or failed"


def load():
    return fairseq_mmi_nat.load(*sys.argv[1:], threads=2, seed=1, max_len_b=8)


model = load()
if "torch" not in sys.modules:
    atexit.unregister(gc.freeze)  # sitecustomize.py's, which would keep a pack's sessions alive
fork("early")
answer("parent")
fork("late")
fork("sibling")
model = load()
fork("early again")
