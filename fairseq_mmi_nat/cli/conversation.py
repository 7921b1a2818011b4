"""A conversation with a model: its turns, the chosen system, and the commands that steer it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.decoding.graph_paths import kept_candidates
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import NoReplies, Reply
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.opening import open_model
from fairseq_mmi_nat.run.systems import Flags, available_systems, default_system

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
    def __init__(
        self, run: Run | Path, system: str | None, flags: Sequence[str], threads: int | None = None
    ) -> None:
        """`run` may also be the file of a packed model."""
        self.run, self.flags, self.threads = run, flags, threads
        self.turns: list[str] = []
        self.last: list[Reply] = []
        self.shown: list[Reply] = []
        self.wording: dict[str, Any] = {}
        if isinstance(run, Run):
            from fairseq_mmi_nat.run.loading import import_plugins

            import_plugins(flags)
            system = system or default_system(run, flags)
        self._open(system)

    def _open(self, system: str | None) -> None:
        self.hub = cast(Any, open_model(self.run, system, self.flags, self.threads))
        if isinstance(self.run, Run):
            self.system, self.facts = system or "--path", self.run.facts
        else:
            self.system, self.facts = self.hub.about.system, self.hub.about.facts
        self.weights: Flags = {}

    def answer(self, line: str) -> str:
        """The reply to a turn, or the result of a command."""
        if not line.startswith("/") or line.startswith("//"):
            return self.say(line.removeprefix("/"))
        command, _, value = line[1:].partition(" ")
        actions: dict[str, Callable[[str], str]] = {
            "system": self.switch,
            "lambda": self.weigh,
            "ban": partial(self.word, "ban_words"),
            "require": partial(self.word, "require_words"),
            "prefix": partial(self.word, "prefix"),
            "pick": self.pick,
            "why": self.explain,
            "reset": self.reset,
        }
        action = actions.get(command.lower())
        return action(value.strip()) if action else HELP

    def say(self, line: str) -> str:
        options = self.hub.settle(self.hub.options())
        earlier = self.turns if self.hub.context_turns else []
        asked = {"messages": [*earlier, line], **self.wording}
        self.last = self.hub.generate(asked, nbest=self._with_rivals(options), **self.weights)
        self.shown = self.last[: options.nbest]
        self.turns += [line, *(reply.text for reply in self.shown[:1])]
        if isinstance(self.last, NoReplies):
            return "(no reply)"
        if options.nbest == 1:
            return self.shown[0].text
        return "\n".join(f"{number}. {reply.text}" for number, reply in enumerate(self.shown, 1))

    def _with_rivals(self, options: DecodingOptions) -> int:
        """More replies for /why, as long as the first stay those that `decode` gives."""
        if options.sampling or options.varied or options.min_specificity is not None:
            return options.nbest
        most = {
            "graph": min(options.search_beam, kept_candidates(options)),
            "chain": options.candidates_per_length,
            "beam": options.beam,
        }[self.hub.kind]
        return max(options.nbest, min(RIVALS, most))

    def word(self, name: str, value: str) -> str:
        """Beside the words of the command line, which stay."""
        self.wording[name] = value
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
        if isinstance(self.run, Path):
            return f"system {self.system}; a packed model has no other"
        return f"system {self.system}; the run has {', '.join(available_systems(self.run))}"

    def weigh(self, value: str) -> str:
        name = "rerank_lambda" if self.hub.kind == "beam" else "mmi_lambda"
        if value:
            try:
                weights = {name: float(value.replace(",", "."))}
            except ValueError as error:
                raise UserError(f"{value} is not a number: give one from 0 to 1") from error
            self.hub.options(**weights)
            self.weights = weights
        return f"lambda {getattr(self.hub.options(**self.weights), name):g}"

    def reset(self, _: str) -> str:
        self.turns.clear()
        self.shown = []
        return "the earlier turns are forgotten"

    def explain(self, _: str) -> str:
        if not self.last:
            return "there is no reply to explain yet"
        best = self.last[0]
        rivals = [["reply", "score", *best.parts, "specificity"]]
        rivals += [
            [r.text, *_shown(r.score, *map(r.parts.get, best.parts), r.specificity)]
            for r in self.last
        ]
        tokens = [["token", "forward", "backward gain", "lm"]]
        tokens += [[t.piece, *_shown(t.forward, t.backward_gain, t.lm)] for t in best.tokens]
        return f"{align(rivals)}\n\n{align(tokens)}"


def _shown(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.2f}" for value in values]
