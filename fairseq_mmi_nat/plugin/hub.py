"""A run's `Model`, which is also a fairseq hub interface."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from fairseq.hub_utils import GeneratorHubInterface
from torch import Tensor, nn

from fairseq_mmi_nat.backends.torch.backend import TorchBackend
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.plugin.generator import make_backend
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.text.lexicon import Lexicon


class MmiHub(Model, GeneratorHubInterface):
    """What `fairseq_mmi_nat.load` returns for a run.

    Text goes to `Model`. The hub's methods on tensors of token ids work as in fairseq.
    """

    def __init__(
        self,
        cfg: Any,
        task: Any,
        models: list[nn.Module],
        system: str | None,
        lexicon: Callable[[], Lexicon | None],
    ) -> None:
        self.backend: TorchBackend = make_backend(task, models, task.loaded_flags)
        decoder = Decoder(self.backend, task.loaded_flags, plain_text=True)
        Model.__init__(self, decoder, system, lexicon)
        GeneratorHubInterface.__init__(self, cfg, task, models)

    def generate(self, sentences: Any, *args: Any, **flags: Any) -> Any:
        """As `Model.generate`. But tensors get fairseq's dictionaries, as from any hub model."""
        sentences = list(sentences) if isinstance(sentences, Iterator) else sentences
        if not (isinstance(sentences, Iterable) and any(map(torch.is_tensor, sentences))):
            return super().generate(sentences, *args, **flags)
        flags["typed_flags"] = " ".join([*["beam"][: len(args)], *flags])
        return GeneratorHubInterface.generate(self, sentences, *args, **flags)

    def encode(self, sentence: str) -> Tensor:
        """In the ids of the source's dictionary, as fairseq's own batches are."""
        tokens = self.vocabulary.source_ids(sentence)[: self.vocabulary.longest_source]
        pieces = (self.vocabulary.symbols[token] for token in tokens)
        return torch.tensor([*map(self.src_dict.index, pieces), EOS])

    def decode(self, tokens: Tensor) -> str:
        return self.vocabulary.text(token for token in tokens.tolist() if token != EOS)
