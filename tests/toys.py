"""Untrained models on a few tokens, small enough for brute force."""

from argparse import Namespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.sequence_generator import SequenceGenerator

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.torch.backend import TorchBackend
from fairseq_mmi_nat.backends.torch.ensemble import Ensemble
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.models.ar_pair import ArDirections, ArPair
from fairseq_mmi_nat.models.config import ArConfig, DagConfig, NatConfig
from fairseq_mmi_nat.models.critic import Critic, CriticConfig
from fairseq_mmi_nat.models.nat_pair import DagPair, NatPair
from fairseq_mmi_nat.tensors import Sentences
from fairseq_mmi_nat.text.codec import TextCodec

fairseq_mmi_nat.register()
SHAPE = {"embed_dim": 16, "ffn_dim": 32, "attention_heads": 2, "encoder_layers": 1, "dropout": 0.0}
SHAPE |= {"decoder_layers": 2, "max_positions": 32}


def dictionary(words):
    made = Dictionary()
    for word in range(words):
        made.add_symbol(f"w{word}", n=word + 1)
    return made


def nat_pair(words=4, seed=0, **flags):
    torch.manual_seed(seed)
    return NatPair(NatConfig(**SHAPE | {"lexical_rank": 8} | flags), dictionary(words)).eval()


def dag_pair(words=4, seed=0, **flags):
    torch.manual_seed(seed)
    return DagPair(DagConfig(**SHAPE | {"lexical_rank": 8} | flags), dictionary(words)).eval()


def ar_pair(words=4, seed=0, **flags):
    torch.manual_seed(seed)
    return ArPair(ArConfig(**SHAPE | flags), dictionary(words)).eval()


def critic(words=4, seed=0, **flags):
    pair = ar_pair(words, seed, **flags)
    model = Critic(CriticConfig(critic_dim=8), dictionary(words))
    model.pair = ArDirections.of([pair], [])
    model.layers(torch.zeros(1, pair.cfg.embed_dim))
    return model.eval()


def sentences(*rows):
    return Sentences.from_lists(rows, torch.device("cpu"))


def decoder(*models, words=4, symbols=None):
    known, ensemble = dictionary(words), Ensemble(models)

    def make_generator(forward, settings):
        limits = {"min_len": settings.min_len, "max_len_b": settings.max_len_b}
        return SequenceGenerator(forward, known, settings.beam, **limits)

    vocabulary = Vocabulary(symbols or known.symbols, TextCodec(), ensemble.longest)
    return Decoder(TorchBackend(ensemble, vocabulary, make_generator), {})


def decode(decoder, sources, **flags):
    return decoder.decode(list(sources), decoder.options_with(flags))


def rescore(decoder, source, replies, **flags):
    return decoder.rescore([source], [replies], decoder.options_with(flags))[0]


def assert_a_memo_changes_nothing(decoder, sources, trials):
    batch = decoder.backend.batch(sources)
    batch.memo = {}
    for flags in trials:
        kept = decoder.search(batch, decoder.options_with(flags))
        fresh = decode(decoder, sources, **flags)
        assert [g[0].tokens for g in kept] == [g[0].tokens for g in fresh]
        assert [g[0].score for g in kept] == pytest.approx([g[0].score for g in fresh], abs=1e-4)


def task(words=4):
    known = dictionary(words)
    return Namespace(source_dictionary=known, target_dictionary=known)
