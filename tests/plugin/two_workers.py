"""Under torchrun: many trainings in one pair of processes, since each takes seconds to start.

The argument is a JSON file with a list of [folder, flags]. Each worker adds its log to
FOLDER/RANK.log, and leaves its own weights in FOLDER/RANK.pt. In folders whose name begins with
`scarce`, the second worker has little memory.
"""

import json
import logging
import math
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from fairseq.trainer import Trainer

from fairseq_mmi_nat.errors import report_briefly

from commands import fairseq
from scarcity import memory_for


def main():
    rank = os.environ["RANK"]
    for folder, flags in json.loads(Path(sys.argv[1]).read_text()):
        Path(folder).mkdir(exist_ok=True)
        logging.root.addHandler(log := logging.FileHandler(f"{folder}/{rank}.log"))
        room = 3 if rank == "1" and Path(folder).name.startswith("scarce") else math.inf
        spy = mock.patch.object(Trainer, "__init__", autospec=True, side_effect=Trainer.__init__)
        with memory_for(room), spy:
            fairseq("train", *flags)
            trainer = Trainer.__init__.call_args.args[0]
        torch.save(trainer.get_model().state_dict(), f"{folder}/{rank}.pt")
        logging.root.removeHandler(log)


if __name__ == "__main__":
    sys.excepthook = report_briefly  # as in fairseq-train
    main()
