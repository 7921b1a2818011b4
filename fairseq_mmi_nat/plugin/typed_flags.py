"""Telling a flag typed with fairseq's default from one left out, where our default is another."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.options import GenerationFlags
from fairseq_mmi_nat.decoding.stock_flags import WATCHED

WATCHED_SWITCHES = ("no_seed_provided", "sacrebleu")  # fairseq's commands pass over these


class _Noted(Action):
    def __call__(self, _: ArgumentParser, args: Namespace, value: Any, *__: Any) -> None:
        setattr(args, self.dest, True if self.nargs == 0 else value)
        args.typed_flags = f"{args.typed_flags} {self.dest}".strip()
        if self.dest == "sacrebleu":
            args.scoring = "sacrebleu"


def watch(parser: ArgumentParser) -> None:
    """Make a generation parser list those flags in `typed_flags`, as far as they are typed."""
    if parser.get_default("beam") is None:
        return
    group = parser.add_argument_group("Generation", conflict_handler="resolve")
    declared = GenerationConfig.__dataclass_fields__ | GenerationFlags.__dataclass_fields__
    for name in (*WATCHED, *WATCHED_SWITCHES):
        reading: dict[str, Any] = {"type": int} if name in WATCHED else {"nargs": 0}
        text = declared[name].metadata["help"]
        default = parser.get_default(name)
        group.add_argument(flag_name(name), action=_Noted, default=default, help=text, **reading)
