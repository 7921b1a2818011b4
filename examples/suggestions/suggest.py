"""Suggest three replies in a live conversation, with a model learned from your own chat log.

    python examples/suggestions/suggest.py chats.jsonl runs/desk [flags of mmi-nat train]

Type what the customer says. Then type a suggestion's number to send it, or an answer of your own.
"""

import subprocess
import sys
from pathlib import Path

import fairseq_mmi_nat

log, folder, *flags = sys.argv[1:]
pairs, run, packed = (Path(folder, name) for name in ("pairs", "run", "model.mmi"))
if not packed.exists():
    for command in (
        ["extract", "--format", "jsonl", log, "--context", "2", "--out", pairs, "--overwrite"],
        ["train", "--data", pairs, "--out", run, *flags],
        ["pack", run, "--out", packed],
    ):
        if status := subprocess.call(["mmi-nat", *command], stdin=subprocess.DEVNULL, stdout=2):
            sys.exit(status)

model, messages = fairseq_mmi_nat.load(packed), []
print("Ready: type the customer's message.", file=sys.stderr)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    replies = model.respond(messages, nbest=3, varied=True)
    offered = {str(number): reply.text for number, reply in enumerate(replies, 1)}
    print(*(f"{number}. {text}" for number, text in offered.items()), sep="\n", flush=True)
    answer = sys.stdin.readline().strip()
    messages.append({"role": "assistant", "content": offered.get(answer, answer)})
