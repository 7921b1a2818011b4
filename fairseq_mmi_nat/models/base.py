"""What every model of the plugin shares: its flags, and a stamp checked on loading."""

import hashlib
from argparse import ArgumentParser
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text.dictionaries import joint_dictionary

FORMAT_VERSION = 1


def fingerprint(symbols: list[str]) -> Tensor:
    """Bytes held as int64, which neither half precision nor checkpoint averaging alters."""
    digest = hashlib.sha256("\n".join(symbols).encode()).digest()
    return torch.tensor(list(digest[:16]))


class StampedModel(BaseFairseqModel):
    """Stores the checkpoint format's version and the dictionary's fingerprint with its weights."""

    config_type: Any
    format_version: Tensor
    dictionary_fingerprint: Tensor

    def __init__(self, cfg: Any, dictionary: Dictionary) -> None:
        super().__init__()
        self.cfg = cfg
        self.updates = 0
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.register_buffer("dictionary_fingerprint", fingerprint(dictionary.symbols))

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        # Without defaults here, an architecture can tell which flags the user gave.
        gen_parser_from_dataclass(parser, cls.config_type(), delete_default=True)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "StampedModel":
        dictionary = joint_dictionary(task.source_dictionary, task.target_dictionary)
        return cls(cls.config_type.from_namespace(cfg), dictionary)

    def load_frozen_parts(self, task: Any) -> None:
        """Read the other checkpoints that training needs. Decoding never calls this."""

    def ready_for_validation(self, task: Any) -> None:
        """Read those that the loss needs, where fairseq-validate has loaded this one alone."""

    def set_num_updates(self, num_updates: int) -> None:
        self.updates = num_updates

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_positions, self.cfg.max_positions

    def check_stamp(self, state: dict[str, Tensor]) -> None:
        if "format_version" not in state:
            raise UserError("this checkpoint is of another architecture: give one of the same")
        check_format("the checkpoint", int(state["format_version"]), FORMAT_VERSION)
        if state["dictionary_fingerprint"].tolist() != self.dictionary_fingerprint.tolist():
            raise UserError(
                "a checkpoint was trained with another dictionary than the data's: "
                "give only checkpoints that were trained on this data-bin"
            )

    def load_state_dict(self, state_dict: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        self.check_stamp(state_dict)
        return super().load_state_dict(state_dict, *args, **kwargs)
