"""The generator that fairseq-generate, fairseq-interactive and --eval-bleu call."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import torch
from fairseq.token_generation_constraints import unpack_constraints
from torch import nn

from fairseq_mmi_nat.backends.torch.alignment import alignment
from fairseq_mmi_nat.backends.torch.decoder import Decoder
from fairseq_mmi_nat.backends.torch.ensemble import Ensemble
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding import stock_flags
from fairseq_mmi_nat.decoding.answers import warn_of_unmet
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import SAMPLING_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.orders import decode_orders
from fairseq_mmi_nat.decoding.stages import Memo
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models.checkpoints import load_models
from fairseq_mmi_nat.models.stock import on_joint_ids
from fairseq_mmi_nat.tensors import Sentences

# The plugin serves these itself, for every kind of system, so fairseq's beam search must not.
OUR_PART = {
    "score_reference": False,
    "print_alignment": None,
    "match_source_len": False,
    "constraints": None,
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
        typed = f"{task.cfg.typed_flags} {given.get('typed_flags', '')}".split()
        if task.cfg.eval_bleu and isinstance(args, Namespace):  # it holds --eval-bleu-args alone
            typed += [name for name in given if name in stock_flags.WATCHED]
        self.task, self.stock_flags = task, stock_flags.chosen(given, typed)
        ensemble = Ensemble(
            [on_joint_ids(model, task.dictionary) for model in models],
            load_models(task.cfg.backward_path, task, backward=True),
            load_models(task.cfg.lexical_path, task),
            task.counts_path,
        )
        self.options = self._read_options(given, typed, ensemble)
        if self.options.print_score_parts:
            args.print_step = True  # the one field of a hypothesis that fairseq prints as it is
        if "replace_unk" in self.stock_flags:
            args.replace_unk = None  # or fairseq would go on to read a file for it
        if "no_seed_provided" in typed:
            torch.seed()

        def fairseq_beam(forward: list[nn.Module], options: DecodingOptions) -> Any:
            size, groups = len(task.dictionary), given.get("diverse_beam_groups", 1)
            beam = min(max(options.beam, options.nbest), size - 1)  # as fairseq cuts it
            if groups > 0 and beam % groups:
                raise UserError(f"--diverse-beam-groups {groups} does not divide --beam {beam}")
            own = {"beam": beam, "diversity_rate": options.diversity_rate}
            own |= {name: getattr(options, name) for name in SAMPLING_FLAGS}
            stock_flags.check(stock_flags.chosen(given | own), "beam")
            own["sampling_topk"] = min(options.sampling_topk, size)
            return beam_search(forward, Namespace(**given | OUR_PART | own))

        symbols, settled = task.dictionary.symbols, ensemble.settle(self.options)
        self.decoder = Decoder(
            ensemble, symbols, fairseq_beam, task.codec.decode, task.target_size, task.codec
        )
        self.decoder.language_model(settled)
        self.decoder.backward_models(settled)

    def _read_options(
        self, given: dict[str, Any], typed: list[str], ensemble: Ensemble
    ) -> DecodingOptions:
        cfg, names = self.task.cfg, [field.name for field in fields(DecodingOptions)]
        values = {name: getattr(cfg, name) for name in names if hasattr(cfg, name)}
        if cfg.eval_bleu:  # validation watches the forward model, unless told otherwise
            values.update({name: values[name] or 0.0 for name in ("mmi_lambda", "rerank_lambda")})
        values |= {name: given[name] for name in names if name in given}
        stock_flags.check(self.stock_flags, ensemble.kind)
        self.translated = stock_flags.as_ours(
            self.stock_flags, ensemble.kind, ensemble.refines, bool(ensemble.ar.forward), typed
        )
        options = DecodingOptions(**values | self.translated)
        if options.prefix and "prefix_size" in self.stock_flags:
            raise UserError("--prefix and --prefix-size both give the opening: drop one of them")
        if options.source_orders and self.stock_flags.keys() & {"prefix_size", "constraints"}:
            raise UserError(
                "--source-orders decodes clauses apart: drop --prefix-size and --constraints"
            )
        for name in ("sampling", "diverse_beam_groups"):
            if options.critic_weight and name in self.stock_flags:
                warn_once(
                    f"the critic chooses the beam: for {flag_name(name)}, use --system ar-mmi"
                )
        return options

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
        source = self.task.sources(sample["net_input"]["src_tokens"])
        for name, keyword in (("prefix_size", "prefix_tokens"), ("constraints", "constraints")):
            if name in self.stock_flags and given.get(keyword) is None:
                stock_flags.NOT_FOR_TEXT[name].report("this command", name)
        if "score_reference" in self.stock_flags:
            found = self._references(source, sample.get("target"))
        else:
            lines = sample["id"].tolist() if "id" in sample else None
            found = self._line_by_line(source, given) or self.candidates(
                source, lines, self.options, **given
            )
            # fairseq-interactive does not say which line is which.
            names = [line + 1 for line in lines or ()] or map(self.decoder.text, source.to_lists())
            warn_of_unmet(found, names)
        hypotheses = [[as_hypothesis(candidate) for candidate in group] for group in found]
        if form := self.stock_flags.get("print_alignment"):
            forward, soft = self.decoder.ensemble.ar.forward, str(form) == "soft"
            for row, group in zip(source.to_lists(), hypotheses, strict=True):
                for hypothesis in group:
                    reply = hypothesis["tokens"][:-1].tolist()
                    hypothesis["alignment"] = alignment(forward, row, reply, soft)
        return hypotheses

    def _line_by_line(self, source: Sentences, given: dict[str, Any]) -> NBest | None:
        """Where each line has an opening or constraints of its own, and so its own rules."""
        openings, packed = given.get("prefix_tokens"), given.pop("constraints", None)
        beam = self.decoder.ensemble.kind == "beam"  # whose search takes the openings as they are
        if packed is None and (openings is None or beam):
            return None
        ordered, found = str(self.stock_flags.get("constraints", "ordered")) == "ordered", []
        for row in range(len(source)):
            own = slice(row, row + 1)
            constraints = [] if packed is None else unpack_constraints(packed[row])
            phrases = [self.decoder.text(tokens.tolist()) for tokens in constraints if len(tokens)]
            opening = [] if openings is None or beam else openings[row].tolist()
            control = self.decoder.controller.control(self.options, opening, phrases, ordered)
            stock = given | {"prefix_tokens": None if openings is None else openings[own]}
            found += self.candidates(
                source.select(own), None, self.options, control=control, **stock
            )
        return found

    def _references(self, source: Sentences, target: torch.Tensor | None) -> NBest:
        if target is None:
            raise UserError("--score-reference needs fairseq-generate, and a set with its targets")
        with self.task.precision():
            replies = Sentences.from_padded(target).to_lists()
            return [[scored] for scored in self.decoder.rescore(source, replies, self.options)]


def as_hypothesis(candidate: Candidate) -> dict[str, Any]:
    return {
        "tokens": torch.tensor([*candidate.tokens, EOS]),
        "score": candidate.score,
        "positional_scores": torch.tensor(candidate.token_log_probs()),
        "alignment": None,
        "steps": " ".join(f"{name}={value:.4f}" for name, value in candidate.parts().items()),
    }
