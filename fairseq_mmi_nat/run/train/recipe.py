"""What the user asks `train` for."""

import os
from dataclasses import dataclass
from pathlib import Path

from fairseq_mmi_nat.decoding.reply_list import as_replies
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.defaults import DIALOGUE, TRANSLATION
from fairseq_mmi_nat.run.steps.privacy import refuse_for_data_bin

STAGES = (
    *("download", "extract"),  # of the scripts under examples/
    *("split", "prepare", "counts", "lm", "ar", "lexical", "distill", "dag", "nat", "nat-fast"),
    *("average", "critic", "tune", "decode", "report"),
)
TRAINING_STAGES = ("ar", "lexical", "dag", "nat", "nat-fast", "critic")
DECODING_STAGES = ("distill", "tune", "decode", "report")


@dataclass(frozen=True)
class Recipe:
    """The flags of `mmi-nat train`. None leaves a choice to the run's defaults."""

    out: Path
    data: Path | None
    data_bin: Path | None
    source_lang: str | None
    target_lang: str | None
    encoding: str
    normalise: str | None
    vocab_size: int | None
    redact: bool | None
    min_conversations: int | None
    augment: bool | None
    init: Path | None
    encoder: str | None
    fine_tune_encoder: bool
    backward_model: str | None
    replies: Path | None
    ar_checkpoint: Path | None
    nat_checkpoint: Path | None
    kind: str | None
    recipe: str | None
    size: str | None
    systems: list[str] | None
    teacher: str | None
    updates: int | None
    minutes: float | None
    seed: int | None
    tune_lines: int | None
    tensorboard_logdir: Path | None
    user_dir: str | None
    flags: list[str]
    ar_flags: list[str]
    dag_flags: list[str]
    nat_flags: list[str]
    teacher_flags: list[str]
    lm_flags: list[str]
    report_flags: list[str]
    stages: list[str] | None
    force: bool
    dry_run: bool

    def wants(self, stage: str) -> bool:
        return not self.stages or stage in self.stages

    def kind_of(self, looks_like_dialogue: bool) -> str:
        return self.kind or self.recipe or (DIALOGUE if looks_like_dialogue else TRANSLATION)

    def check(self) -> None:
        """Refuse flags that contradict each other, or name what does not exist."""
        for name in set(self.stages or ()) - set(STAGES):
            raise UserError(f"there is no stage {name}: choose from {','.join(STAGES)}")
        self._check_adopted()
        self._check_graph()
        if self.init and self.init.resolve() == self.out.resolve():
            raise UserError("--init would be overwritten: give another --out")
        if self.init and (self.data_bin or self.vocab_size):
            raise UserError("--init keeps its run's vocabulary: drop --data-bin and --vocab-size")
        if self.recipe and self.kind not in (None, self.recipe):
            raise UserError(f"--recipe {self.recipe} is not for --kind {self.kind}: drop one")
        if self.out.exists() and not self.out.is_dir():
            raise UserError(f"{self.out} is a file: give --out a folder")
        if os.pathsep in str(self.out):
            raise UserError(f"fairseq splits paths at {os.pathsep!r}: give an --out without one")

    def _check_graph(self) -> None:
        if self.init and (self.encoder or self.backward_model or self.fine_tune_encoder):
            raise UserError(
                "--init keeps its run's encoder and backward model: drop --encoder, "
                "--fine-tune-encoder and --backward-model"
            )
        if self.fine_tune_encoder and not self.encoder:
            raise UserError("--fine-tune-encoder needs a pretrained encoder: give --encoder")
        if self.replies:
            as_replies("replies", self.replies)

    def _check_adopted(self) -> None:
        for kind, checkpoint in (("ar", self.ar_checkpoint), ("nat", self.nat_checkpoint)):
            if checkpoint and not self.data_bin:
                raise UserError(f"--{kind}-checkpoint needs the --data-bin that it was trained on")
        if self.nat_checkpoint and self.nat_flags:
            raise UserError("--nat-checkpoint is adopted as it is: drop --nat-flags")
        if self.nat_checkpoint and (self.out / "nat-fast").exists():
            raise UserError(
                f"{self.out} has a NAT model that would serve instead: give a new --out"
            )
        for path in (self.data_bin, self.ar_checkpoint, self.nat_checkpoint):
            if path and not path.exists() and self.wants("prepare"):
                raise UserError(f"there is no {path}")
        if self.data_bin:
            refuse_for_data_bin(self.redact, self.min_conversations)
        if self.data_bin and (self.normalise or self.augment):
            raise UserError("--data-bin is adopted as it is: drop --normalise and --augment")
