"""What to train: the user's choices, and our defaults for the rest."""

from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_mmi_nat.errors import UserError

STAGES = (
    *("download", "extract"),  # of the scripts under examples/
    *("split", "prepare", "counts", "lm", "ar", "lexical", "distill", "dag", "nat", "nat-fast"),
    *("average", "critic", "tune", "decode", "report"),
)
DIALOGUE, TRANSLATION = KINDS = ("dialogue", "translation")
NO_TEACHER = "none"
EDITION = 2  # of the defaults. A run keeps its own, or a new release would retrain it.


@dataclass(frozen=True)
class Size:
    arch: str
    vocabulary: int
    update_tokens: int
    rate: float
    warmup: int  # 0 is a tenth of the updates
    dropout: float
    sampling: float
    passes: int  # the most over the data, since a small corpus is soon learned by heart
    updates: tuple[int, int, int, int]  # of the AR pair, the paper's NAT, the fast NAT, the graph


_LONG = (100_000, 200_000, 200_000, 100_000)
SIZES = {
    "tiny": Size("_tiny", 6000, 1024, 4e-3, 0, 0, 0, 8, (5400, 1200, 3500, 3000)),
    "small": Size("_small", 8000, 8192, 1e-3, 2000, 0.1, 0, 30, (30_000, 30_000, 60_000, 30_000)),
    "base": Size("_base", 32000, 65536, 7e-4, 4000, 0.1, 0, 100, _LONG),
    "paper": Size("", 32000, 100_000, 5e-4, 10000, 0.2, 0.25, 100, _LONG),
}
FIRST_TINY = replace(SIZES["tiny"], rate=3e-3, updates=(2200, 1200, 3500, 3000))

# The paper's Tables 1 and 4, and our own systems beside them in each edition.
TABLES = {
    DIALOGUE: "ar,ar-mmi,ar-mmi-diverse,ar-mmi-rl,ar-token-mmi,nat,nat-npd,nat-mmi",
    TRANSLATION: "ar,ar-mmi,nat,nat-eq7,nat-npd,nat-mmi",
}
BESIDE_THE_TABLE = {1: "nat-fast,nat-best", 2: "dag,dag-mmi,dag-best"}


def usual_teacher(dialogue: bool, edition: int) -> str:
    """A plain teacher would teach dull replies."""
    return "ar" if not dialogue else "ar-mmi" if edition == 1 else "ar-token-mmi"


@dataclass(frozen=True)
class Recipe:
    """The flags of `mmi-nat train`. None leaves a choice to the plan."""

    out: Path
    data: Path | None
    data_bin: Path | None
    source_lang: str | None
    target_lang: str | None
    encoding: str
    normalise: str | None
    vocab_size: int | None
    init: Path | None
    ar_checkpoint: Path | None
    kind: str | None
    recipe: str | None
    size: str | None
    systems: list[str] | None
    teacher: str | None
    updates: int | None
    minutes: float | None
    seed: int | None
    tune_lines: int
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
    nat_checkpoint: Path | None = None

    def wants(self, stage: str) -> bool:
        return not self.stages or stage in self.stages

    def check(self) -> None:
        for name in set(self.stages or ()) - set(STAGES):
            raise UserError(f"there is no stage {name}: choose from {','.join(STAGES)}")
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
        if self.init and self.init.resolve() == self.out.resolve():
            raise UserError("--init would be overwritten: give another --out")
        if self.init and (self.data_bin or self.vocab_size):
            raise UserError("--init keeps its run's vocabulary: drop --data-bin and --vocab-size")
        if self.data_bin and self.normalise:
            raise UserError("--data-bin is adopted as it is: drop --normalise")
        if self.recipe and self.kind not in (None, self.recipe):
            raise UserError(f"--recipe {self.recipe} is not for --kind {self.kind}: drop one")
        if self.out.exists() and not self.out.is_dir():
            raise UserError(f"{self.out} is a file: give --out a folder")
