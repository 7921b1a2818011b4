"""A pretrained Hugging Face encoder, which reads each turn alone and with its own tokeniser."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from cachetools import LRUCache
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from torch.nn.utils.rnn import pad_sequence

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.errors import UserError, import_extra
from fairseq_mmi_nat.models.state_cache import StateCache
from fairseq_mmi_nat.tensors import length_mask

EXTRA = "pretrained"
FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]  # none holds code or a pickle
# What a download holds at the least. Another program may have cached a part of it alone.
PARTS = (["config.json"], ["*.safetensors"], ["tokenizer.json", "vocab.*", "*.model"])
# A config may name an attention kernel to download. This one is built in, and ONNX can export it.
PLAIN: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float}
EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
FINE_TUNING_RATE = 0.02  # as a share of the learning rate, which suits only new weights
BATCH_TOKENS = 1024
RECENT_TEXTS = 512  # whose states decoding keeps: a conversation's turns come again


def find_encoder(name: str) -> Path:
    """The folder of a pretrained encoder, which is downloaded if it is no folder and not cached."""
    import_extra("transformers", EXTRA)
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    snapshot = partial(snapshot_download, name, allow_patterns=FILES, ignore_patterns="*/*")
    with suppress(Exception):  # the download reports whatever is wrong
        cached = Path(snapshot(local_files_only=True))
        if all(any(any(cached.glob(pattern)) for pattern in part) for part in PARTS):
            return cached
    try:
        return Path(snapshot())
    except Exception as error:  # those of the hub, of HTTP and of the disk have no common base
        raise UserError(
            f"the encoder {name} is no folder, and could not be downloaded from huggingface.co "
            f"({type(error).__name__}): check its name and the network, or give its folder"
        ) from error


def read_encoder(name: str) -> tuple[Any, Tokenizer]:
    """Load a BERT-like network and its tokeniser, or say why this model is none."""
    folder = find_encoder(name)
    import transformers
    from safetensors.torch import load_file
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    def unsuitable(why: str) -> UserError:
        return UserError(f"the encoder {name} {why}: give a BERT-like model, such as {EXAMPLE}")

    if not (files := sorted(folder.glob("*.safetensors"))):
        raise unsuitable("has no weights in safetensors, and a pickle could run code")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        writes = config.is_encoder_decoder or getattr(config, "is_decoder", False)
        if writes or config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            raise unsuitable(f"is a {config.model_type}, which is no plain text encoder")
        # Read here, since transformers would follow a config or an index to any other file.
        weights = {name: x for path in files for name, x in load_file(path).items()}
        kind: Any = transformers.MODEL_MAPPING[type(config)]
        network, loaded = kind.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True, **PLAIN
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely).backend_tokenizer
    except UserError:
        raise
    except Exception as error:
        raise unsuitable("is damaged, lacks a file or needs code of its own") from error
    if any("pooler" not in key for key in loaded["missing_keys"]):
        raise unsuitable("lacks some of its weights")
    size, rows = tokenizer.get_vocab_size(), network.get_input_embeddings().num_embeddings
    if not len(tokenizer.get_added_tokens_decoder()) < size <= rows:
        raise unsuitable("has no tokeniser that fits its weights")
    return network, tokenizer


def _blank_network(config: dict[str, Any]) -> Any:
    transformers = import_extra("transformers", EXTRA)
    settings = transformers.AutoConfig.for_model(**config)
    network = transformers.AutoModel.from_config(settings, trust_remote_code=False, **PLAIN)
    network.pooler = None
    return network.eval().requires_grad_(False)


class _SlowChange(nn.Module):
    """Adds a small multiple of a trained matrix, so that any optimiser moves a weight slowly."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros_like(weight))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + FINE_TUNING_RATE * self.change


class PretrainedEncoder(nn.Module):
    """From texts to their states. A checkpoint holds all of it, so decoding needs no download."""

    description: Tensor  # the bytes of a JSON object: the network's config and the tokeniser

    def __init__(self, description: Tensor, fine_tuned: bool, weights: Any = None) -> None:
        super().__init__()
        self.register_buffer("description", description.clone())
        described = json.loads(description.cpu().numpy().tobytes())
        self.config = described["config"]
        self.tokenizer = Tokenizer.from_str(described["tokenizer"])
        self.network = _blank_network(self.config)
        self.width: int = self.network.config.hidden_size
        self.fine_tuned = fine_tuned
        self.stored: StateCache | None = None  # in training, for a frozen encoder
        self._recent: LRUCache[str, Tensor] = LRUCache(RECENT_TEXTS)
        if weights is not None:
            self.network.load_state_dict(weights, strict=False)  # without the pooler
        for layer in list(self.network.modules()) if fine_tuned else ():
            if isinstance(layer, nn.Linear):
                register_parametrization(layer, "weight", _SlowChange(layer.weight))

    @classmethod
    def named(cls, name: str, fine_tuned: bool, longest: int) -> "PretrainedEncoder":
        """Load an encoder that will read at most `longest` of a turn's tokens."""
        network, tokenizer = read_encoder(name)
        config = network.config.to_dict()
        config.pop("_name_or_path", None)
        tokenizer.no_padding()
        # RoBERTa's positions begin at 2.
        tokenizer.enable_truncation(min(longest, config.get("max_position_embeddings", 512) - 2))
        described = json.dumps({"config": config, "tokenizer": tokenizer.to_str()}).encode()
        description = torch.frombuffer(bytearray(described), dtype=torch.uint8)
        return cls(description, fine_tuned, network.state_dict())

    def plain_network(self) -> Any:
        """A copy on the CPU, with what fine-tuning has changed added into its weights."""
        network = _blank_network(self.config)
        for name, weight in network.named_parameters():
            weight.copy_(attrgetter(name)(self.network).detach())
        return network

    def digest(self) -> str:
        hashed = hashlib.sha256()
        for tensor in self.state_dict().values():
            # As a checkpoint of --fp16 holds it, so that a resumed training finds its cache.
            rounded = tensor.half() if tensor.is_floating_point() else tensor
            hashed.update(rounded.cpu().contiguous().view(torch.uint8).numpy())
        return hashed.hexdigest()[:16]

    def train(self, mode: bool = True) -> "PretrainedEncoder":
        """It has no dropout, so that a text always has the same states."""
        self._recent.clear()
        self.training = mode
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._recent.clear()
        return super()._apply(*args, **kwargs)

    def forward(self, texts: Sequence[str]) -> list[Tensor]:
        """The states [S, H] of each text, with those of the tokeniser's special tokens."""
        weight = next(self.network.parameters())
        if self.stored is not None:
            found = self.stored.read(texts)
            new = {text: x.cpu().half() for text, x in self._encode(set(texts) - found.keys())}
            self.stored.write(new)
            rows = [new[text] if text in new else found[text] for text in texts]
            with torch.autocast("cpu", enabled=False):  # which refuses to join half precision
                return list(torch.cat(rows).to(weight).split(list(map(len, rows))))
        found = {text: x for text in texts if (x := self._recent.get(text)) is not None}
        new = dict(self._encode(set(texts) - found.keys()))
        if not self.training:
            self._recent.update(new)
        return [new[text] if text in new else found[text] for text in texts]

    def fill_cache(self, blocks: Iterator[list[str]], count: int, device: str) -> None:
        """Encode the training texts ahead, which takes less padding than a batch at a time."""
        assert self.stored is not None
        self.to(device)
        for texts in progress(blocks, "encoding", "blocks", count):
            missing = self._encode(self.stored.missing(texts))
            self.stored.write({text: states.cpu().half() for text, states in missing})
            if self.stored.is_full:
                break
        self.cpu()

    def _encode(self, texts: set[str]) -> Iterator[tuple[str, Tensor]]:
        device = next(self.network.parameters()).device
        ids = {text: torch.tensor(self.tokenizer.encode(text).ids or [0]) for text in texts}
        waiting = sorted(ids, key=lambda text: (-len(ids[text]), text))
        while waiting:
            count = max(1, BATCH_TOKENS // len(ids[waiting[0]]))
            batch, waiting = waiting[:count], waiting[count:]
            lengths = [len(ids[text]) for text in batch]
            padding = self.config.get("pad_token_id") or 0
            tokens = pad_sequence([ids[text] for text in batch], True, padding).to(device)
            mask = length_mask(torch.tensor(lengths, device=device), lengths[0])
            states = self.network(input_ids=tokens, attention_mask=mask.long())[0]
            for text, row, length in zip(batch, states, lengths, strict=True):
                yield text, row[:length].clone()
