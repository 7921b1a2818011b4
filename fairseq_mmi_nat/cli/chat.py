"""`mmi-nat chat`: a conversation with a model, and the commands that steer it."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_model, add_system
from fairseq_mmi_nat.cli.streams import Faults
from fairseq_mmi_nat.common.files import decode_lines
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.decoding.graph import finalist_count
from fairseq_mmi_nat.decoding.options import DecodingOptions, Flags
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import NoReplies, Reply
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.opening import open_model
from fairseq_mmi_nat.run.systems import available_systems


def add_chat(parser: ArgumentParser) -> None:
    add_model(parser)
    add_system(parser)
    parser.add_argument("--encoding", default="utf-8", help="encoding of piped input")


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives input() editing and history)
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    while True:
        yield input("> ")


def run_chat(args: Namespace) -> None:
    flags = {"threads": args.threads} | parse_flags(args.flags)
    conversation = Conversation(args.run, args.system, flags)
    faults = Faults("standard input")
    piped = decode_lines(sys.stdin.buffer, faults.name, args.encoding, on_bad=faults.add)
    try:
        if args.run is None:
            print("This model suggests replies to everyday texts, and can err.", file=sys.stderr)
        print(f"Talking to {conversation.system}. /help lists the commands.", file=sys.stderr)
        for line in map(str.strip, _typed_lines() if sys.stdin.isatty() else piped):
            if line.lower() == "/quit":
                break
            try:
                print(conversation.answer(line) if line else "", flush=True)
            except UserError as error:
                print(f"mmi-nat: {error}", file=sys.stderr)
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
    faults.check()


RIVALS = 5
HELP = """\
/system [NAME]  list the run's systems, or switch to one
/lambda [X]     show or set the weight of the backward model, from 0 to 1
/ban [A, B]     keep these words out of the replies; alone, allow them again
/require [A, B] put these words into the replies; alone, stop
/prefix [TEXT]  begin the replies with this; alone, stop
/pick N         go on from the Nth of the replies that --nbest showed
/why            show why the last reply won
/reset          forget the earlier turns
/quit           leave, as Ctrl-C and Ctrl-D do
//text          say a line that starts with a slash"""


class Conversation:
    """The state of a chat: its model, its turns, and what the commands have set."""

    def __init__(self, path: Path | None, system: str | None, flags: Flags) -> None:
        """The arguments are those of `fairseq_mmi_nat.load`."""
        self.path = path
        self.flags = flags
        self.turns: list[str] = []
        self.last: list[Reply] = []  # the replies to the last turn
        self.rivals: Callable[[], list[Reply]] = list  # searches that turn again, for more
        self.shown: list[Reply] = []
        self.constraints: dict[str, str] = {}
        self._open(system)

    def _open(self, system: str | None) -> None:
        self.model = open_model(self.path, system, self.flags)
        self.system = self.model.system or str(self.flags.get("path", self.path))
        self.kind = self.model.decoder.capabilities.kind
        self.weights: Flags = {}

    def answer(self, line: str) -> str:
        """The reply to a turn, or the result of a command."""
        if not line.startswith("/") or line.startswith("//"):
            return self.say(line.removeprefix("/"))
        command, _, value = line[1:].partition(" ")
        actions: dict[str, Callable[[str], str]] = {
            "system": self.switch,
            "lambda": self.weigh,
            "ban": partial(self.constrain, "ban_words"),
            "require": partial(self.constrain, "require_words"),
            "prefix": partial(self.constrain, "prefix"),
            "pick": self.pick,
            "why": self.explain,
            "reset": self.reset,
        }
        action = actions.get(command.lower())
        return action(value.strip()) if action else HELP

    def say(self, line: str) -> str:
        options = self.model.options()
        earlier = self.turns if self.model.vocabulary.context_turns else []
        asked = {"messages": [*earlier, line], **self.constraints}
        generate = partial(self.model.respond, asked, **self.weights)
        self.last = self.shown = generate()
        # A longer list may begin with another reply than `decode` gives, so only /why asks for it.
        count = self._with_rivals(options)
        self.rivals = partial(generate, nbest=count) if count > options.nbest else list
        self.turns += [line, *(reply.text for reply in self.shown[:1])]
        if isinstance(self.last, NoReplies):
            return "(no reply)"
        if options.nbest == 1:
            return self.shown[0].text
        return "\n".join(f"{number}. {reply.text}" for number, reply in enumerate(self.shown, 1))

    def _with_rivals(self, options: DecodingOptions) -> int:
        """How many replies /why shows. Samples and varied replies beat no others by their score."""
        if options.sampling or options.varied:
            return options.nbest
        most = {
            "graph": min(options.search_beam, finalist_count(options)),
            "chain": options.candidates_per_length,
            "beam": options.beam,
        }[self.kind]
        return max(options.nbest, min(RIVALS, most))

    def constrain(self, name: str, value: str) -> str:
        """Set a constraint for the next replies. The words of the command line stay beside it."""
        self.constraints[name] = value
        if name != "prefix":
            value = ", ".join(as_phrases(name, value, from_file=False))
        return f"{name.replace('_', ' ')}: {value or 'none but those of the command line'}"

    def pick(self, number: str) -> str:
        replies = {str(place): reply for place, reply in enumerate(self.shown, 1)}
        if number not in replies:
            raise UserError(f"give /pick the number of a reply; the last turn had {len(replies)}")
        self.turns[-1] = replies[number].text
        return self.turns[-1]

    def switch(self, name: str) -> str:
        if name:
            self._open(name.lower())
        if self.path is None or not self.path.is_dir():
            return f"system {self.system}; only a run's folder has others"
        held = available_systems(Run.open(self.path))
        return f"system {self.system}; the run has {', '.join(held)}"

    def weigh(self, value: str) -> str:
        name = "rerank_lambda" if self.kind == "beam" else "mmi_lambda"
        if value:
            try:
                weights = {name: float(value.replace(",", "."))}
            except ValueError as error:
                raise UserError(f"{value} is not a number: give one from 0 to 1") from error
            self.model.options(**weights)
            self.weights = weights
        return f"lambda {getattr(self.model.options(**self.weights), name):g}"

    def reset(self, _: str) -> str:
        self.turns.clear()
        self.shown = []
        return "the earlier turns are forgotten"

    def explain(self, _: str) -> str:
        if not self.last:
            return "there is no reply to explain yet"
        best, said = self.last[0], {reply.text for reply in self.last}
        others = [reply for reply in self.rivals() if reply.text not in said]
        rivals = [["reply", "score", *best.parts, "specificity"]]
        rivals += [
            [r.text, *_shown(r.score, *map(r.parts.get, best.parts), r.specificity)]
            for r in (*self.last, *others)
        ]
        tokens = [["token", "forward", "backward gain", "lm"]]
        tokens += [[t.piece, *_shown(t.forward, t.backward_gain, t.lm)] for t in best.tokens]
        return f"{align(rivals)}\n\n{align(tokens)}"


def _shown(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.2f}" for value in values]
