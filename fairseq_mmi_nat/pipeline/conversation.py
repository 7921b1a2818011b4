"""A conversation with a model: its turns, the chosen system, and the commands that steer it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding.graph_paths import kept_candidates
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.opening import open_model
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.pipeline.systems import Flags, available_systems, default_system
from fairseq_mmi_nat.replies import Reply
from fairseq_mmi_nat.tables import align

RIVALS = 5
HELP = """\
/system [NAME]  list the run's systems, or switch to one
/lambda [X]     show or set the weight of the backward model, from 0 to 1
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
        if isinstance(run, Run):
            from fairseq_mmi_nat.pipeline.loading import import_plugins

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
        actions = {
            "system": self.switch,
            "lambda": self.weigh,
            "why": self.explain,
            "reset": self.reset,
        }
        action = actions.get(command.lower())
        return action(value.strip()) if action else HELP

    def say(self, line: str) -> str:
        self.turns.append(line.replace(TURN_SEPARATOR, "|"))
        turns, join = self.turns[-1 - self.facts.context_turns :], f" {TURN_SEPARATOR} ".join
        # A cut would take the newest words, so the oldest turns go first.
        while len(turns) > 1 and len(self.hub.token_ids(join(turns))) >= self.hub.limit:
            del turns[0]
        # No more than the system weighs anyway, so that the winner is the one `decode` gives.
        options = self.hub.settle(self.hub.options())
        most = {
            "graph": min(options.search_beam, kept_candidates(options)),
            "chain": options.candidates_per_length,
            "beam": options.beam,
        }[self.hub.kind]
        self.last = self.hub.generate(join(turns), nbest=min(RIVALS, most), **self.weights)
        self.turns.append(self.last[0].text)
        return self.last[0].text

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
        return "the earlier turns are forgotten"

    def explain(self, _: str) -> str:
        if not self.last:
            return "there is no reply to explain yet"
        best = self.last[0]
        rivals = [["reply", "score", *best.parts]]
        rivals += [[r.text, *_shown(r.score, *map(r.parts.get, best.parts))] for r in self.last]
        tokens = [["token", "forward", "backward gain", "lm"]]
        tokens += [[t.piece, *_shown(t.forward, t.backward_gain, t.lm)] for t in best.tokens]
        return f"{align(rivals)}\n\n{align(tokens)}"


def _shown(*values: float | None) -> list[str]:
    return ["-" if value is None else f"{value:.2f}" for value in values]
