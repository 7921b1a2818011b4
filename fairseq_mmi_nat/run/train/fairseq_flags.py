"""fairseq-train's flags as values, so that their spelling and order make no difference."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import NoReturn

from fairseq import options
from fairseq.models import ARCH_MODEL_NAME_REGISTRY, MODEL_DATACLASS_REGISTRY

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import plain_value
from fairseq_mmi_nat.models.config import ARCHITECTURES
from fairseq_mmi_nat.run.defaults import Flags
from fairseq_mmi_nat.run.folder import digest
from fairseq_mmi_nat.run.systems import as_arguments, flag_values

# These say where a model trains and what is logged, so a change of them does not start it afresh.
INCIDENTAL = (
    *("data", "cpu", "fp16", "amp", "memory_efficient", "min_loss_scale", "num_workers"),
    *("distributed_", "ddp_", "nprocs_", "find_unused", "bucket_cap", "all_gather", "device_id"),
    *("log_", "no_progress", "tensorboard_", "wandb_", "aim_", "azureml_", "empty_cache"),
    *("save_", "keep_", "no_epoch_checkpoints", "valid_tokens", "validate_", "no_seed"),
    *("max_tokens_valid", "batch_size_valid", "max_valid_steps", "update_epoch_batch"),
)


def present_architectures() -> dict[str, Flags]:
    """Return this release's defaults for each of our models, and the flags that each size sets."""
    models = {
        name: {field.name: field.default for field in fields(config) if field.name != "_name"}
        for name, config in MODEL_DATACLASS_REGISTRY.items()
        if name.startswith("mmi_")
    }
    return models | ARCHITECTURES


class ParsedFlags:
    """Our flags followed by the user's, with --arch meaning what it does in `architectures`.

    Flags of ours that the model, or the user's optimiser or schedule, does not know are dropped.
    """

    def __init__(self, ours: Flags, given: Sequence[str], architectures: dict[str, Flags]) -> None:
        self.ours, values, changed = _parse(ours, given)
        explicit = {*flag_values(given), *self.ours}
        arch, model = values["arch"], ARCH_MODEL_NAME_REGISTRY[values["arch"]]
        present = present_architectures()
        recorded = present | architectures
        now, then = (table.get(model, {}) | table.get(arch, {}) for table in (present, recorded))
        self.values = values | {name: then[name] for name in then if name not in explicit}
        # Where this release's --arch has changed, flags bring back the recorded one.
        for name in present.get(model, ()):
            if name not in explicit and then.get(name, now[name]) != now[name]:
                self.ours[name] = then[name]
        if arch in ARCHITECTURES:
            changed = (changed - (ARCHITECTURES[arch].keys() - explicit)) | recorded[arch].keys()
        self.settings = as_settings({name: self.values.get(name) for name in sorted(changed)})


def _parse(ours: Flags, given: Sequence[str]) -> tuple[Flags, Flags, set[str]]:
    """Return our flags that apply, every flag's value, and the names of the non-default ones."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"fairseq-train says: {message}")

    parser = options.get_training_parser()
    parser.error = refuse
    words = ["data", *as_arguments(ours), *given]
    args, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
    if strange := [word for word in unknown if word not in as_arguments(ours) or word in given]:
        raise UserError(
            f"neither mmi-nat train nor fairseq-train --arch {args.arch} takes "
            f"{' '.join(strange)}: see --help, and give one kind of model its flags in "
            "--dag-flags, --ar-flags or --nat-flags"
        )
    dropped = flag_values(unknown)
    ours = {
        name: value for name, value in ours.items() if value is not None and name not in dropped
    }
    values = {name: plain_value(value) for name, value in vars(args).items()}
    return ours, values, {x for x in values if values[x] != plain_value(parser.get_default(x))}


def as_settings(values: Flags) -> Flags:
    """Keep what a trained model depends on. Checkpoints that flags name count by their content."""
    settings = {flag_name(x): value for x, value in values.items() if not x.startswith(INCIDENTAL)}
    for flag in ("--finetune-from-model", "--frozen-forward", "--restore-file"):
        if Path(settings.get(flag) or "").is_file():
            settings[f"the checkpoint of {flag}"] = digest([Path(settings.pop(flag))])
    return settings
