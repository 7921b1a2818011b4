"""Every choice that `train` makes when no flag does.

A run stores these in `defaults.json` when it is first trained, and plans with its own copy from
then on. So a value in `DEFAULTS` may change between releases, and only new runs will notice.
"""

from dataclasses import dataclass, field

from fairseq_mmi_nat.decoding.options import Flags

DIALOGUE, TRANSLATION = KINDS = ("dialogue", "translation")
HITS = "hits"  # the tuning metric of a graph with a contrastive backward model


@dataclass(frozen=True)
class Size:
    """How the models of one `--size` are trained."""

    arch: str  # the suffix of their architectures' names
    vocabulary: int
    update_tokens: int
    rate: float
    warmup: int  # 0 is a tenth of the updates
    dropout: float
    sampling: float  # the share of scheduled sampling
    passes: int  # the most over the data, since a small corpus is soon learned by heart
    updates: list[int]  # of the AR pair, the paper's NAT, the fast NAT and the graph


@dataclass(frozen=True)
class Defaults:
    """The choices that `train` makes when no flag does, as one run stores them.

    To add a field, give it the earlier behaviour as its default, and the new one in `DEFAULTS`. The
    runs that were stored without the field then go on as they began.
    """

    size: str
    sizes: dict[str, Size]
    systems: list[str]
    adopted_nat_systems: list[str]  # with --nat-checkpoint
    recipe_systems: dict[str, list[str]]  # by kind: the paper's Tables 1 and 4, and our own
    teachers: dict[str, str]  # by kind. In dialogue a plain teacher would teach dull replies.
    untaught_sizes: list[str]  # where a teacher would take most of the time, and add little
    token_mmi_model: str  # the backward model of ar-token-mmi: "counts" or "lexical"
    metrics: dict[str, str]  # by kind: what tuning maximises
    tune_lines: int
    adversarial_contexts: int  # in the report of the dialogue recipe
    fewest_updates: int
    passes_without_dropout: int
    dropout_after_them: float
    fine_tuning_passes: int  # the most, with --init
    fine_tuning_rate: float  # as a share of the size's rate
    training_flags: Flags  # of fairseq-train, for every model
    model_flags: dict[str, Flags]  # added for MODEL, and then for MODEL/KIND
    step_flags: dict[str, Flags]  # of our own commands
    encoder_flags: Flags = field(default_factory=lambda: {"encoder_layers": 1})
    """For a graph with --encoder, whose own layers only join what that has read in each turn."""
    architectures: dict[str, Flags] = field(default_factory=dict)
    """What each --arch stood for when the run began. `train` fills it in from `models.config`."""
    real_text: bool = False
    """Whether translation pairs are augmented, and every system gets IBM model 1 to align with."""
    augmented_updates: dict[str, float] = field(default_factory=dict)
    """By size: a factor on the updates, so that the added pairs displace none of the corpus's."""
    init_resizes_graph: bool = False
    """Whether the graph of --init grows if the new targets need it."""
    translation_graphs: dict[str, Flags] = field(default_factory=dict)
    """By size: their layers. A graph's decoder has twice as many rows as its encoder to work on."""
    translation_graph_updates: dict[str, float] = field(default_factory=dict)
    """By size: a factor on their updates, which spends the training time that those layers save."""


_LONG = [100_000, 200_000, 200_000, 100_000]
_GRAPHS = ["dag", "dag-mmi", "dag-best"]
_AR_BASELINES = ["ar", "ar-mmi", "ar-mmi-diverse", "ar-mmi-rl", "ar-token-mmi"]

DEFAULTS = Defaults(
    size="tiny",
    sizes={
        "tiny": Size("_tiny", 6000, 1024, 4e-3, 0, 0, 0, 8, [5400, 1200, 3500, 3000]),
        "small": Size("_small", 8000, 8192, 1e-3, 2000, 0.1, 0, 30, [30000, 30000, 60000, 30000]),
        "base": Size("_base", 32000, 65536, 7e-4, 4000, 0.1, 0, 100, _LONG),
        "paper": Size("", 32000, 100_000, 5e-4, 10000, 0.2, 0.25, 100, _LONG),
    },
    systems=["dag-mmi"],
    adopted_nat_systems=["nat", "nat-fast"],
    recipe_systems={
        DIALOGUE: [*_AR_BASELINES, "nat", "nat-npd", "nat-mmi", *_GRAPHS],
        TRANSLATION: ["ar", "ar-mmi", "nat", "nat-eq7", "nat-npd", "nat-mmi", *_GRAPHS],
    },
    teachers={DIALOGUE: "ar-token-mmi", TRANSLATION: "ar"},
    untaught_sizes=["tiny"],
    token_mmi_model="counts",
    metrics={DIALOGUE: "reader", TRANSLATION: "bleu"},
    tune_lines=500,
    adversarial_contexts=2000,
    fewest_updates=100,
    passes_without_dropout=3,
    dropout_after_them=0.1,
    fine_tuning_passes=5,
    fine_tuning_rate=0.25,
    training_flags={
        "task": "mmi",
        "criterion": "mmi_joint",
        "label_smoothing": 0.1,
        "optimizer": "muon",
        "adam_betas": "(0.9, 0.98)",
        "adam_eps": 1e-8,
        "weight_decay": 0.05,
        "clip_norm": 1,
        "lr_scheduler": "polynomial_decay",
        "required_batch_size_multiple": 8,  # half precision is faster with few shapes
        "seed": 1,
    },
    model_flags={
        "ar-backward": {"direction": "backward"},
        "critic": {"optimizer": "adam", "lr": 1e-3, "keep_interval_updates": 1},
        "dag": {"backward_models": "none"},
        # A reply's length does not follow its turn's.
        "dag/dialogue": {"vertices_per_token": 0},
        "nat-fast": {"vocab_attention_layers": "none"},
        "nat-fast/dialogue": {"mask_predict": 1, "absolute_length": True},
        "nat-fast/translation": {"glancing": 0.5, "mask_predict": 0.3},
    },
    step_flags={
        "prepare": {"sample": 2_000_000},
        "counts": {"rounds": 4, "entries": 1_000_000},
        "lm": {"order": 4, "memory": "4G"},
        "average": {"last": 5},
    },
    real_text=True,
    augmented_updates={"tiny": 1.2},  # the larger sizes go over their data often enough
    init_resizes_graph=True,
    translation_graphs={
        "tiny": {"encoder_layers": 3, "decoder_layers": 1},
        "small": {"encoder_layers": 5, "decoder_layers": 1},
        "base": {"encoder_layers": 10, "decoder_layers": 2},
        "paper": {"encoder_layers": 10, "decoder_layers": 2},
    },
    translation_graph_updates={"tiny": 1.2},
)
