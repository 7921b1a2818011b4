"""Noting which flags were typed on fairseq's command line, and in which order.

Its parser cannot tell a flag typed with its default from one left out. That matters where our
default is another, and where a flag of fairseq's and one of ours set the same thing.
"""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.options import SPECS, GenerationFlags

_SYNONYMS = [x for name, spec in SPECS.items() if spec.stands_for for x in (name, spec.stands_for)]
_SWITCHES = ("no_seed_provided", "sacrebleu")  # fairseq's commands pass over these


class _Noted(Action):
    def __call__(self, _: ArgumentParser, args: Namespace, value: Any, *__: Any) -> None:
        setattr(args, self.dest, True if self.nargs == 0 else value)
        args.typed_flags = f"{args.typed_flags} {self.dest}".strip()
        if self.dest == "sacrebleu":
            args.scoring = "sacrebleu"


def watch(parser: ArgumentParser) -> None:
    """Make a generation parser list those flags in `typed_flags`, as they are typed."""
    if parser.get_default("beam") is None:
        return
    group = parser.add_argument_group("Generation", conflict_handler="resolve")
    declared = GenerationConfig.__dataclass_fields__ | GenerationFlags.__dataclass_fields__
    for name in (*_SYNONYMS, "max_len_b", *_SWITCHES):
        reading: dict[str, Any] = {"nargs": 0} if name in _SWITCHES else {"type": int}
        text = declared[name].metadata["help"]
        default = parser.get_default(name)
        group.add_argument(flag_name(name), action=_Noted, default=default, help=text, **reading)
