"""The generator that fairseq-generate, fairseq-interactive and --eval-bleu call.

It turns fairseq's settings into flags and its batches into token ids, and calls the `Decoder`.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks.translation import TranslationTask
from fairseq.token_generation_constraints import unpack_constraints
from torch import Tensor, nn

from fairseq_mmi_nat.backends.torch.ar_scores import alignment
from fairseq_mmi_nat.backends.torch.backend import TorchBackend
from fairseq_mmi_nat.backends.torch.ensemble import Ensemble
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.backend import Batch
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens
from fairseq_mmi_nat.decoding.decoder import Decoder, warn_of_unanswered
from fairseq_mmi_nat.decoding.options import SPECS, Flags, GenerationFlags, checked_flags
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import load_language_model, load_models
from fairseq_mmi_nat.models.stock import on_joint_ids
from fairseq_mmi_nat.tensors import Sentences

_DEFAULTS = {
    field.name: field.default
    for field in (*fields(GenerationConfig), *fields(GenerationFlags))
    if field.name in SPECS
}


def make_backend(
    task: Any, models: Sequence[nn.Module], flags: Flags, **given: Any
) -> TorchBackend:
    """`given` are the keywords that fairseq passed to `build_generator`."""
    ensemble = Ensemble(
        [on_joint_ids(model, task.dictionary) for model in models],
        load_models(flags.get("backward_path"), task, backward=True),
        load_models(flags.get("lexical_path"), task),
    )
    plain = TranslationTask(task.cfg, task.dictionary, task.dictionary)
    extra = dict(given.pop("extra_gen_cls_kwargs", None) or {})

    def make_generator(forward: list[nn.Module], settings: Namespace) -> Any:
        if settings.lm_path:  # which only fairseq-generate loads itself
            lm = extra.get("lm_model") or load_language_model(settings.lm_path, task.cfg.data)
            lm = on_joint_ids(lm.to(next(forward[0].parameters())), task.dictionary)
            extra.update(lm_model=lm, lm_weight=settings.lm_weight)
        return plain.build_generator(forward, settings, extra_gen_cls_kwargs=extra, **given)

    vocabulary = task.vocabulary(ensemble.longest)
    return TorchBackend(
        ensemble, vocabulary, make_generator, task.counts_path, task.cfg.cpu_autocast
    )


def given_flags(task: Any, args: Any) -> Flags:
    """Collect the flags that someone set, from the task's config and fairseq's generation settings.

    A flag counts if it differs from its default, or if `typed_flags` saw it typed. The typed ones
    come last and in their order, so that of two names for one thing the later wins.
    """
    given = dict(vars(args) if isinstance(args, Namespace) else args)
    values = {
        field.name: getattr(task.cfg, field.name) for field in fields(GenerationFlags)
    } | given
    typed = f"{task.cfg.typed_flags} {given.get('typed_flags', '')}".split()
    first = task.loaded_flags
    if task.cfg.eval_bleu:  # validation watches the forward model, unless told otherwise
        first = {"mmi_lambda": 0.0, "rerank_lambda": 0.0}
        if isinstance(args, Namespace):  # then it holds --eval-bleu-args alone
            typed += given
    changed = {name: values[name] for name, x in _DEFAULTS.items() if values.get(name, x) != x}
    return checked_flags(first, changed, *({x: values[x]} for x in typed if x in SPECS))


class MmiGenerator:
    """The `Decoder`, behind the interface of fairseq's `SequenceGenerator`."""

    eos = EOS

    def __init__(self, task: Any, models: Sequence[nn.Module], args: Any, **given: Any) -> None:
        flags = given_flags(task, args)
        self.task = task
        self.backend = make_backend(task, models, flags, **given)
        self.decoder = Decoder(self.backend, flags)
        self.options = self.decoder.options
        if self.options.source_orders and (subset := task.datasets.get(task.cfg.generation_subset)):
            self.decoder.check_orders(self.options, len(subset))
        if self.options.print_score_parts:
            args.print_step = True  # the one field of a hypothesis that fairseq prints as it is
        if "replace_unk" in flags:
            args.replace_unk = None  # or fairseq would go on to read a file for it
        if "no_seed_provided" in task.cfg.typed_flags:
            torch.seed()

    def generate(
        self, models: Sequence[nn.Module], sample: dict[str, Any], **given: Any
    ) -> list[list[dict[str, Any]]]:
        """Decode a fairseq batch. `given` may hold `prefix_tokens` and `constraints`."""
        batch = self.task.sources(sample["net_input"]["src_tokens"])
        sources = batch.cut(self.decoder.capabilities.longest).to_lists()
        for name, keyword in (("prefix_size", "prefix_tokens"), ("constraints", "constraints")):
            if getattr(self.options, name) and given.get(keyword) is None:
                SPECS[name].plain_text.report("this command", name)  # type: ignore[union-attr]
        if self.options.score_reference:
            nbest = self._score_references(sources, sample.get("target"))
        else:
            lines = (sample["id"] + 1).tolist() if "id" in sample else None
            nbest = self._decode(
                sources, lines, given.get("prefix_tokens"), given.get("constraints")
            )
            # fairseq-interactive does not say which line is which.
            warn_of_unanswered(nbest, lines or map(self.decoder.vocabulary.text, sources))
        return [
            [self._hypothesis(source, candidate) for candidate in group]
            for source, group in zip(sources, nbest, strict=True)
        ]

    def _decode(
        self,
        sources: Sequence[Tokens],
        lines: list[int] | None,
        openings: Tensor | None,
        constraints: Tensor | None,
    ) -> NBest:
        is_lattice = self.backend.ensemble.kind != "beam"  # beam search takes openings as they are
        if constraints is None and (openings is None or not is_lattice):
            return self.decoder.search(self._batch(sources, lines, openings), self.options)
        nbest: NBest = []
        for row, source in enumerate(sources):  # each line has constraints of its own
            opening = None if openings is None else openings[row : row + 1]
            words = [] if constraints is None else self._required_words(constraints[row])
            required: Any = (*(self.options.require_words or ()), *words)
            forced = opening[0].tolist() if is_lattice and opening is not None else ()
            options = replace(self.options, require_words=required)
            compiled = self.decoder.constraints.compile(options, forced)
            nbest += self.decoder.search(self._batch([source], None, opening), options, compiled)
        return nbest

    def _batch(
        self, sources: Sequence[Tokens], lines: list[int] | None, openings: Tensor | None
    ) -> Batch:
        batch = self.backend.batch(list(map(self.decoder.vocabulary.as_in_training, sources)))
        batch.line_numbers = lines
        batch.prefix_tokens = openings
        if self.options.sampling:
            batch.seeds = self.backend.random().integers(2**62, size=len(sources)).tolist()
        return batch

    def _required_words(self, packed: Tensor) -> list[str]:
        """Turn one line's packed --constraints into entries of --require-words."""
        text = self.decoder.vocabulary.text
        phrases = [text(tokens.tolist()) for tokens in unpack_constraints(packed) if len(tokens)]
        is_ordered = str(self.options.constraints) != "unordered"
        return [IN_ORDER.join(phrases)] if is_ordered and phrases else phrases

    def _score_references(self, sources: Sequence[Tokens], target: Tensor | None) -> NBest:
        if target is None:
            raise UserError("--score-reference needs fairseq-generate, and a set with its targets")
        replies = [[reply] for reply in Sentences.from_padded(target).to_lists()]
        return self.decoder.rescore(sources, replies, self.options)

    def _hypothesis(self, source: Tokens, candidate: Candidate) -> dict[str, Any]:
        aligned = None
        if form := self.options.print_alignment:
            models = self.backend.ensemble.ar.forward
            aligned = alignment(models, source, candidate.tokens, soft=str(form) == "soft")
        tokens = candidate.tokens
        vocabulary, text = self.decoder.vocabulary, candidate.text or candidate.grounded
        if text and text != vocabulary.text(tokens):  # printed as it stands, whatever was scored
            pieces = vocabulary.codec.encode(text)
            tokens = tuple(map(self.task.target_dictionary.add_symbol, pieces))
        return {
            "tokens": torch.tensor([*tokens, EOS]),
            "score": candidate.score,
            "positional_scores": torch.tensor(candidate.token_log_probs()),
            "alignment": aligned,
            "steps": " ".join(f"{name}={value:.4f}" for name, value in candidate.parts().items()),
        }
