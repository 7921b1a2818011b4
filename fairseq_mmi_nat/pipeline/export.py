"""The AR pair as stock `transformer` checkpoints, which need no plugin."""

from pathlib import Path

from fairseq import options

from fairseq_mmi_nat.checkpoints import read_checkpoint, write_checkpoint
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import refuse_overwrite
from fairseq_mmi_nat.models.ar_pair import stock_arguments
from fairseq_mmi_nat.models.config import ArConfig
from fairseq_mmi_nat.pipeline.loading import to_config
from fairseq_mmi_nat.pipeline.run import Run


def export(run: Run, checkpoint: Path, folder: Path, overwrite: bool) -> list[Path]:
    """Write forward.pt and backward.pt, or the one that the checkpoint has."""
    state = read_checkpoint(checkpoint)
    model = state["cfg"]["model"]
    if getattr(model, "direction", None) is None:
        raise UserError(f"{checkpoint} is not an mmi_ar checkpoint: give one with --path")
    cfg = ArConfig.from_namespace(model)
    directions = {"forward": run.langs, "backward": run.langs[::-1]}
    paths = {name: folder / f"{name}.pt" for name in directions if cfg.direction in ("both", name)}
    refuse_overwrite(*paths.values(), overwrite=overwrite)
    for name, path in paths.items():
        source, target = directions[name]
        flags = [str(run.data_bin), "--arch", "transformer", "-s", source, "-t", target]
        args = options.parse_args_and_arch(options.get_training_parser(), flags)
        vars(args).update(vars(stock_arguments(cfg)))
        prefix = f"{name}_model."
        weights = {
            k.removeprefix(prefix): v for k, v in state["model"].items() if k.startswith(prefix)
        }
        write_checkpoint(path, state | {"args": None, "cfg": to_config(args), "model": weights})
    return list(paths.values())
