"""The generator that fairseq-generate, fairseq-interactive and --eval-bleu call."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import torch
from torch import nn

from fairseq_mmi_nat.checkpoints import load_models
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.ensemble import Ensemble
from fairseq_mmi_nat.decoding.options import LENGTH_LIMITS, DecodingOptions
from fairseq_mmi_nat.decoding.orders import decode_orders
from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.flags import flag_name
from fairseq_mmi_nat.tensors import EOS, Sentences

# fairseq's generation flags with their defaults: those that no checkpoint can serve here,
UNSERVED = {"score_reference": False, "print_alignment": None, "retain_iter_history": False}
# and those that only beam search can.
BEAM_ONLY = {
    "sampling": False,
    "temperature": 1.0,
    "no_repeat_ngram_size": 0,
    "prefix_size": 0,
    "constraints": None,
    "match_source_len": False,
    "diverse_beam_groups": -1,
    "lm_path": None,
}


class MmiGenerator:
    eos = EOS

    def __init__(
        self,
        task: Any,
        models: list[nn.Module],
        args: Any,
        beam_search: Callable[[list[nn.Module], Any], Any],
    ) -> None:
        given = dict(vars(args) if isinstance(args, Namespace) else args)
        names = [field.name for field in fields(DecodingOptions)]
        chosen = {name: getattr(task.cfg, name) for name in names if hasattr(task.cfg, name)}
        if task.cfg.eval_bleu:  # validation watches the forward model, unless told otherwise
            chosen.update({name: chosen[name] or 0.0 for name in ("mmi_lambda", "rerank_lambda")})
        self.options = DecodingOptions(**chosen | {n: given[n] for n in names if n in given})
        if self.options.print_score_parts:
            args.print_step = True  # the one field of a hypothesis that fairseq prints as it is

        def fairseq_beam(forward: list[nn.Module], options: DecodingOptions) -> Any:
            beam = {
                "beam": max(options.beam, options.nbest),
            } | {name: getattr(options, name) for name in ("diversity_rate", *LENGTH_LIMITS)}
            return beam_search(forward, Namespace(**given | beam))

        paths = (self.options.backward_path, self.options.lexical_path)
        backward, lexical = (load_models(path, task) for path in paths)
        ensemble = Ensemble(models, backward, lexical, task.counts_path)
        for name, default in (UNSERVED | ({} if ensemble.kind == "beam" else BEAM_ONLY)).items():
            if given.get(name, default) != default:
                raise UserError(f"these checkpoints cannot serve {flag_name(name)}: drop the flag")
        symbols, settled = task.target_dictionary.symbols, ensemble.settle(self.options)
        self.task, self.decoder = task, Decoder(ensemble, symbols, fairseq_beam, task.codec.decode)
        self.decoder.language_model(settled)
        self.decoder.backward_models(settled)

    def candidates(
        self,
        source: Sentences,
        lines: Sequence[int] | None,
        options: DecodingOptions,
        memo: Memo | None = None,
        **given: Any,
    ) -> NBest:
        """`lines` are the sources' line numbers from 0, by which the side file is read."""
        with self.task.precision():
            if not options.source_orders:
                return self.decoder.decode(source, options, memo, **given)
            orders = self.task.orders(options.source_orders)
            if lines is None:
                raise UserError("--source-orders needs line numbers: use fairseq-generate")
            self.task.orders(options.source_orders, max(len(orders), max(lines) + 1))

            def decode(texts: list[str]) -> NBest:
                rows = [self.task.token_ids(text) for text in texts]
                batch = Sentences.from_lists(rows, source.tokens.device)
                return self.decoder.decode(batch, options, memo)

            return decode_orders([orders[line] for line in lines], decode, options.order_weight)

    def generate(
        self, models: Sequence[nn.Module], sample: dict[str, Any], **given: Any
    ) -> list[list[dict[str, Any]]]:
        source = Sentences.from_padded(sample["net_input"]["src_tokens"])
        lines = sample["id"].tolist() if "id" in sample else None
        found = self.candidates(source, lines, self.options, **given)
        return [[as_hypothesis(candidate) for candidate in group] for group in found]


def as_hypothesis(candidate: Candidate) -> dict[str, Any]:
    return {
        "tokens": torch.tensor([*candidate.tokens, EOS]),
        "score": candidate.score,
        "positional_scores": torch.tensor(candidate.token_log_probs()),
        "alignment": None,
        "steps": " ".join(f"{name}={value:.4f}" for name, value in candidate.parts().items()),
    }
