"""The report's table of robustness: which runs get it, and the text that is stored for it."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.decoding.options import MACHINE_FLAGS, Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.defaults import DIALOGUE, TRANSLATION
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.kinds import holds_dialogue
from fairseq_mmi_nat.run.systems import as_arguments, find_system

logger = logging.getLogger(__name__)

LINES, LINES_WITH_AR = 300, 100  # each is decoded five times, and some with things inserted
STORED, STORED_VERBATIM = ".robustness.json", ".robustness-verbatim.json"


def has_robustness(runs: Sequence[Run], kind: str | None, flags: Flags, asked: int | None) -> bool:
    """Whether the report gets the table. Lines that were asked for in vain are refused."""
    if asked == 0:
        return False
    obstacle = _obstacle(runs, kind, flags)
    if obstacle and asked:
        raise UserError(f"--robustness-lines {obstacle}")
    return not obstacle


def _obstacle(runs: Sequence[Run], kind: str | None, flags: Flags) -> str | None:
    if kind == DIALOGUE if kind else holds_dialogue(runs[0]):
        return f"is for translation: drop it, or give --kind {TRANSLATION}"
    if pieces := [run for run in runs if not run.codec.sentencepiece]:
        return f"needs raw text, and {pieces[0].folder} has no SentencePiece model: drop it"
    if flags.get("source_orders"):
        return "changes the lines that --source-orders describes: drop one of them"
    return None


def usual_lines(names: Sequence[str]) -> int:
    return LINES_WITH_AR if any(find_system(name).ar for name in names) else LINES


@dataclass(frozen=True)
class StoredTranslator:
    """Translates into a file beside a system's output, which holds each text under its input."""

    output: Path  # of the clean set. What is older than that may be of other weights.
    flags: Flags
    reuse: bool
    decode: Callable[[Sequence[str]], Iterator[list[str]]]

    @property
    def path(self) -> Path:
        return self.output.with_suffix(STORED_VERBATIM if self.flags.get("verbatim") else STORED)

    @property
    def arguments(self) -> list[str]:
        return sorted(as_arguments({x: y for x, y in self.flags.items() if x not in MACHINE_FLAGS}))

    def __call__(self, inputs: list[str]) -> list[str]:
        texts = self._stored() if self.reuse else {}
        if missing := [text for text in inputs if text not in texts]:
            logger.info(f"decoding changed copies of the lines, into {self.path}")
            replies = progress(self.decode(missing), "decoding", "lines", len(missing))
            texts |= zip(missing, ["".join(reply[:1]) for reply in replies], strict=True)
            record = {"flags": self.arguments, "texts": texts}
            write_lines(self.path, [json.dumps(record, ensure_ascii=False, indent=1)])
        return [texts[text] for text in inputs]

    def _stored(self) -> dict[str, str]:
        """Nothing if the file is absent, stale or damaged, or was decoded with other flags."""
        try:
            is_fresh = self.path.stat().st_mtime >= self.output.stat().st_mtime
            record = json.loads(self.path.read_bytes())
            return dict(record["texts"]) if is_fresh and record["flags"] == self.arguments else {}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
