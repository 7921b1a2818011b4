"""What a user would run instead. Each takes and returns lists of token ids, without </s>."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator
from fairseq.models.nat.nonautoregressive_transformer import NATransformerModel
from fairseq.sequence_generator import SequenceGenerator
from torch.nn.utils.rnn import pad_sequence

from fairseq_mmi_nat.hub import MmiHub
from fairseq_mmi_nat.models.ar_pair import stock_arguments
from fairseq_mmi_nat.pipeline.export import export
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.tensors import EOS, PAD, PLACEHOLDER

Rows = list[list[int]]
Engine = Callable[[Rows], Rows]
BEAM = 10


def padded(rows: Rows, device: torch.device) -> dict[str, torch.Tensor]:
    tokens = pad_sequence([torch.tensor(row) for row in rows], True, PAD).to(device)
    return {"src_tokens": tokens, "src_lengths": tokens.ne(PAD).sum(1)}


def pick(hub: MmiHub, replies: list[Any], forward: list[float], backward: list[float]) -> list[Any]:
    """Eq. 3 with the weights of `ar-mmi`, from sums forward and means backward."""
    options, lengths = hub.options(), np.array([len(reply) for reply in replies])
    own = np.array(forward) / (lengths + 1) ** options.lenpen + options.length_reward * lengths
    scores = (1 - options.eq3_lambda) * own + options.eq3_lambda * np.array(backward)
    return [replies[BEAM * i + best] for i, best in enumerate(scores.reshape(-1, BEAM).argmax(1))]


def fairseq_mmi(hub: MmiHub, length: int | None) -> Engine:
    """fairseq's own beam search, and its own forward pass of the backward model."""
    pair = hub.models[0]
    limits = {"min_len": length, "max_len_b": length} if length else {}
    generator = SequenceGenerator([pair.forward_model], hub.tgt_dict, BEAM, **limits)

    @torch.no_grad()
    def decode(rows: Rows) -> Rows:
        sample = {"net_input": padded([[*row, EOS] for row in rows], hub.device)}
        found = [hypothesis for group in generator(sample) for hypothesis in group]
        replies = [hypothesis["tokens"].tolist() for hypothesis in found]
        asked = padded([[EOS, *row, EOS] for row in rows for _ in range(BEAM)], hub.device)
        inputs, gold = asked["src_tokens"][:, :-1], asked["src_tokens"][:, 1:]
        logits = pair.backward_model(**padded(replies, hub.device), prev_output_tokens=inputs)[0]
        log_probs = logits.log_softmax(-1).gather(2, gold[..., None])[..., 0] * gold.ne(PAD)
        backward = (log_probs.sum(1) / gold.ne(PAD).sum(1)).tolist()
        forward = [float(hypothesis["positional_scores"].sum()) for hypothesis in found]
        return pick(hub, [reply[:-1] for reply in replies], forward, backward)

    return decode


def fairseq_nat(hub: MmiHub) -> Engine:
    """Untrained, of the AR model's size, with one length, which is the source's."""
    args, words = stock_arguments(hub.models[0].cfg), hub.tgt_dict
    vars(args).update(pred_length_offset=True, src_embedding_copy=True, sg_length_pred=False)
    task = Namespace(source_dictionary=words, target_dictionary=words)
    model = NATransformerModel.build_model(args, task).to(next(hub.parameters())).eval()
    predict = model.decoder.forward_length_prediction
    model.decoder.forward_length_prediction = lambda logits, encoder_out: predict(
        logits.index_fill(1, torch.tensor(128, device=hub.device), torch.inf), encoder_out
    )  # class 128 is an offset of 0
    generator = IterativeRefinementGenerator(words, [model], max_iter=0)

    def decode(rows: Rows) -> Rows:
        sample = {"net_input": padded([[PLACEHOLDER, *row, EOS] for row in rows], hub.device)}
        return [group[0]["tokens"][1:-1].tolist() for group in generator.generate([model], sample)]

    return decode


def ctranslate2_mmi(hub: MmiHub, run: Run, scratch: Path, length: int | None) -> Engine:
    import ctranslate2

    precision = "float16" if next(hub.parameters()).dtype == torch.half else "float32"
    forward, backward = (
        ctranslate2.Translator(
            ctranslate2.converters.FairseqConverter(str(path), str(run.data_bin)).convert(
                str(path.with_suffix(""))
            ),
            hub.device.type,
            compute_type=precision,
            intra_threads=torch.get_num_threads(),
        )
        for path in export(run, Path(hub.cfg.common_eval.path), scratch, overwrite=False)
    )
    limits = {"min_decoding_length": length, "max_decoding_length": length} if length else {}
    search = {"beam_size": BEAM, "num_hypotheses": BEAM, "length_penalty": 1, "return_scores": True}
    words = hub.tgt_dict

    def decode(rows: Rows) -> Rows:
        sources = [[words[token] for token in row] for row in rows]
        found = forward.translate_batch(sources, **search, **limits)
        replies = [reply for result in found for reply in result.hypotheses]
        means = [score for result in found for score in result.scores]
        scored = backward.score_batch(replies, [x for x in sources for _ in range(BEAM)])
        sums = [mean * len(reply) for mean, reply in zip(means, replies, strict=True)]
        best = pick(hub, replies, sums, [np.mean(result.log_probs) for result in scored])
        return [[words.index(piece) for piece in reply] for reply in best]

    return decode
