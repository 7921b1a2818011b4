"""What `lm --init` and `counts --init` take from the two runs."""

import logging
from pathlib import Path

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side, stored_symbols
from fairseq_mmi_nat.search.model1.estimation import Side

logger = logging.getLogger(__name__)

VALID_LINES = 10_000  # are plenty for choosing one number


def inherited(run: Run, old: Run, path: Path, command: str) -> Path | None:
    """`path`, the file that `mmi-nat command` writes in the old run, if it is there."""
    pieces = [x.codec.sentencepiece for x in (run, old)]
    ours, theirs = (x.read_bytes() if isinstance(x, Path) else x for x in pieces)
    if ours != theirs or stored_symbols(run) != stored_symbols(old):
        raise UserError(
            f"{run.folder} and {old.folder} have different dictionaries or sub-words: "
            f"prepare {run.folder} again with --init {old.folder}"
        )
    if path.exists():
        return path
    logger.warning(
        f"there is no {path}, so the new text is used alone: "
        f"to mix the two, run `mmi-nat {command} {old.folder}` first"
    )
    return None


def valid_side(run: Run, lang: str) -> Side:
    side = stored_side(run, "valid", lang)
    sizes = side.sizes[:VALID_LINES]
    return Side(side.tokens[: sizes.sum()], sizes)
