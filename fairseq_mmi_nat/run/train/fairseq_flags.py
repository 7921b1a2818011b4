"""fairseq-train's flags as values, so that their spelling and order make no difference."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from fairseq import options

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.run.train.stages import digest

Values = dict[str, Any]

# These say where a model trains and what is logged, so a change of them does not start it afresh.
INCIDENTAL = (
    *("data", "cpu", "fp16", "amp", "memory_efficient", "min_loss_scale", "num_workers"),
    *("distributed_", "ddp_", "nprocs_", "find_unused", "bucket_cap", "all_gather", "device_id"),
    *("log_", "no_progress", "tensorboard_", "wandb_", "aim_", "azureml_", "empty_cache"),
    *("save_", "keep_", "no_epoch_checkpoints", "valid_tokens", "validate_", "no_seed"),
    *("max_tokens_valid", "batch_size_valid", "max_valid_steps", "update_epoch_batch"),
)
CHOICES = {"model": "arch"} | {name: name for name in ("criterion", "optimizer", "lr_scheduler")}


def as_words(values: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            words.append(flag_name(name))
            if value is not True:
                words.append(",".join(map(str, value)) if isinstance(value, list) else str(value))
    return words


def split_values(words: Sequence[str]) -> list[str]:
    """`--a=b` is `--a b`."""
    return [part for word in words for part in word.split("=", word.startswith("--"))]


def names_in(words: Sequence[str]) -> set[str]:
    return {word[2:].replace("-", "_") for word in split_values(words) if word.startswith("--")}


def parse(own: Mapping[str, Any], given: Sequence[str]) -> tuple[Values, Values]:
    """All values of our flags followed by the user's, and those that are not fairseq's defaults.

    Flags of ours that the user's optimiser or schedule does not know are in neither.
    """

    def refuse(message: str) -> NoReturn:
        raise UserError(f"fairseq-train says: {message}")

    parser = options.get_training_parser()
    parser.error = refuse
    words = ["data", *as_words(own), *given]
    args, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
    ours = as_words({name: value for name, value in own.items() if not hasattr(args, name)})
    if strange := unknown[len(ours) :]:
        raise UserError(
            f"neither mmi-nat train nor fairseq-train --arch {args.arch} takes "
            f"{' '.join(strange)}: see --help, and give one kind of model its flags in "
            "--dag-flags, --ar-flags or --nat-flags"
        )
    values = {name: _plain(value) for name, value in vars(args).items()}
    return values, {x: v for x, v in values.items() if v != _plain(parser.get_default(x))}


def _plain(value: Any) -> Any:
    """As it comes back from JSON. fairseq leaves some numbers as text."""
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        return value if isinstance(value, int | float | None) else str(value)
    return [_plain(item) for item in value]


def as_settings(values: Mapping[str, Any]) -> Values:
    """What the trained model depends on. Checkpoints that flags name count by their content."""
    settings = {flag_name(x): value for x, value in values.items() if not x.startswith(INCIDENTAL)}
    for flag in ("--finetune-from-model", "--frozen-forward", "--restore-file"):
        if Path(settings.get(flag) or "").is_file():
            settings[f"the checkpoint of {flag}"] = digest([Path(settings.pop(flag))])
    return settings


def stored_values(checkpoint: Path, *sections: str) -> Values:
    """The values that a checkpoint was trained with, from these parts of its configuration."""
    cfg = read_checkpoint(checkpoint)["cfg"]
    values: Values = {}
    for section in sections:
        stored = cfg[section] if isinstance(cfg[section], Mapping) else vars(cfg[section])
        values |= {name: _plain(value) for name, value in stored.items() if name != "_name"}
        if section in CHOICES:
            values[CHOICES[section]] = stored["_name"]
    return values
