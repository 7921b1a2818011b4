"""`mmi-nat serve` under many clients on loopback, beside calling its model directly.

python benchmarks/serve.py [MODEL] [--clients 32] [--input FILE]

It fails if a request does, if an answer is not the serial one, or below the goal's throughput.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.service.access import KEY_VARIABLE

GOAL = 0.7
SUGGESTIONS = 3
HOST = "127.0.0.1"
MAIN = "import sys; from fairseq_mmi_nat.cli.main import main; sys.exit(main())"


@contextmanager
def server(model: Path | None) -> Iterator[int]:
    """Yield the port of a warm server."""
    command = [sys.executable, "-c", MAIN, "serve", *filter(None, [model]), "--port", "0"]
    keyless = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=keyless) as child:
        try:
            for line in child.stderr:
                if ready := re.fullmatch(r"Serving .*:(\d+)\n", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("the server did not start")
            yield int(ready[1])
        finally:
            child.terminate()


def as_request(turn: str) -> bytes:
    body = json.dumps({"messages": [{"role": "user", "content": turn}], "n": SUGGESTIONS})
    return (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def load(port: int, requests: list[bytes], clients: int) -> list[bytes | None]:
    """Each request's body, or None for an error. An HTTP library would take the server's CPU."""
    bodies: list[bytes | None] = [None] * len(requests)
    waiting = enumerate(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection(HOST, port)
        try:
            for place, request in waiting:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                if head.startswith(b"HTTP/1.1 200"):
                    bodies[place] = body
        finally:
            writer.close()

    await asyncio.gather(*(client() for _ in range(clients)), return_exceptions=True)
    return bodies


def texts_of(body: bytes) -> list[str]:
    return [
        text for choice in json.loads(body)["choices"] if (text := choice["message"]["content"])
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--requests", type=int, default=400, help="in each round")
    parser.add_argument(
        "--input", type=Path, default=Path(__file__).with_name("everyday_turns.txt")
    )
    args = parser.parse_args()
    lines = [line for line in read_lines(args.input) if line.strip()]
    turns = [lines[place % len(lines)] for place in range(args.requests)]
    requests = list(map(as_request, turns))
    model = fairseq_mmi_nat.load(args.model)

    def directly() -> list[list[str]]:
        groups = (model.respond([turn], nbest=SUGGESTIONS, varied=True) for turn in turns)
        return [[reply.text for reply in group] for group in groups]

    serial = directly()
    errors, different, rates = 0, 0, []
    with server(args.model) as port:
        for _ in range(args.rounds):  # in turns, so that a drift in the machine's speed hits both
            start = time.perf_counter()
            directly()
            middle = time.perf_counter()
            bodies = asyncio.run(load(port, requests, args.clients))
            rates.append(
                (len(turns) / (middle - start), len(turns) / (time.perf_counter() - middle))
            )
            errors += bodies.count(None)
            paired = zip(bodies, serial, strict=True)
            different += sum(texts_of(body) != texts for body, texts in paired if body)
    ratios = [served / direct for direct, served in rates]
    direct, served = map(statistics.median, zip(*rates, strict=True))
    ratio = statistics.median(ratios)
    print(f"{args.rounds * len(turns)} requests from {args.clients} clients")
    print(f"errors: {errors}; answers unlike the serial ones: {different}")
    print(f"requests a second: {direct:.0f} directly, {served:.0f} served")
    print(f"ratio: {ratio:.0%} (rounds: {min(ratios):.0%} to {max(ratios):.0%}; goal: {GOAL:.0%})")
    return int(bool(errors or different or ratio < GOAL))


if __name__ == "__main__":
    sys.exit(main())
