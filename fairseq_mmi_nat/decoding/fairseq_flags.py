"""The flags that fairseq-generate has of its own, and what each kind of system does with them."""

from dataclasses import dataclass
from typing import Any

from fairseq_mmi_nat.decoding.flag_spec import option, refused, warned

MAX_HYPOTHESES = 1000
DEFAULT_MAX_LEN_B = 200

RUN_ONLY = refused("use fairseq-generate on the run")
_NO_UNKNOWNS = warned("no system writes <unk>, so drop the flag")
_ONE_PASS = warned("--refine-passes is for a fixed-length NAT model")
_NO_READER = "use --require-words, or give them after tabs to mmi-nat decode or fairseq-interactive"
_CPU_ONLY = refused("it runs as it was packed, on the CPU, so drop the flag or use the run")


def _two_decoders(default: float, ours: str) -> Any:
    return option(default, anywhere=warned(f"no model here has two decoders, so use {ours}"))


@dataclass
class FairseqGenerationFlags:
    """Every field of fairseq's `GenerationConfig`, where their help is."""

    beam: int = option(5, limits=(1, MAX_HYPOTHESES), stands_for="search_beam")
    nbest: int = option(1, limits=(1, MAX_HYPOTHESES))
    lenpen: float = option(1.0, limits=(-10, 10), ranking=True)
    unnormalized: bool = option(False, at_load=True)
    min_len: int = option(1)
    max_len_a: float = option(0.0)
    max_len_b: int | None = option(None)  # unset, it is 200, but a chain then has no limit
    match_source_len: bool = option(False)

    sampling: bool = option(False)
    temperature: float = option(1.0)
    sampling_topk: int = option(-1, needs="sampling")
    sampling_topp: float = option(-1.0, needs="sampling")

    # These read or print more than plain text.
    prefix_size: int = option(
        0, plain_text=warned("it reads the references, so use --prefix or fairseq-generate")
    )
    constraints: Any = option(None, plain_text=warned(_NO_READER))
    score_reference: bool = option(
        False, plain_text=refused("use fairseq-generate, or rerank() in Python")
    )
    print_alignment: Any = option(
        None, plain_text=refused("use fairseq-generate or fairseq-interactive")
    )
    sacrebleu: bool = option(False, plain_text=warned("use `mmi-nat evaluate`"))
    print_step: bool = option(False, at_load=True)

    retain_dropout: bool = option(False, packed=RUN_ONLY, at_load=True)
    retain_dropout_modules: Any = option(
        None, lattice=warned("give --retain-dropout alone"), needs="retain_dropout", at_load=True
    )
    no_seed_provided: bool = option(False, packed=RUN_ONLY, at_load=True)
    no_beamable_mm: bool = option(False, packed=RUN_ONLY, at_load=True)

    # For fairseq's own NAT models.
    iter_decode_with_beam: int = option(
        1,
        limits=(1, 128),
        stands_for="length_beam",
        graph=warned("a graph holds every length, and --length-beam is for a chain"),
        beam=warned("use --beam, since --length-beam is for a fixed-length NAT model"),
    )
    iter_decode_max_iter: int = option(
        10, limits=(0, 99), stands_for="refine_passes", graph=_ONE_PASS, beam=_ONE_PASS
    )
    iter_decode_force_max_iter: bool = option(False, graph=_ONE_PASS, beam=_ONE_PASS, at_load=True)
    iter_decode_with_external_reranker: bool = option(
        False,
        beam=warned("beam search has no lattice: add a NAT checkpoint to --path"),
        packed=RUN_ONLY,
    )

    # For beam search alone.
    no_repeat_ngram_size: int = option(0, lattice=refused("use --repeats block"))
    lm_path: str | None = option(
        None, lattice=refused("use --ngram-lm"), needs="lm_weight", at_load=True, is_path=True
    )
    lm_weight: float = option(0.0, lattice=warned("use --ngram-weight"), needs="lm_path")
    diversity_rate: float = option(
        -1.0, lattice=refused("use --varied, or --system ar-mmi-diverse")
    )
    diverse_beam_groups: int = option(-1, lattice=refused("use --varied, or --system ar-mmi"))
    diverse_beam_strength: float = option(
        0.5, lattice=warned("use --varied, or --system ar-mmi"), needs="diverse_beam_groups"
    )

    # For no system of ours.
    retain_iter_history: bool = option(
        False, anywhere=refused("decode once for each --refine-passes")
    )
    iter_decode_eos_penalty: float = option(0.0, anywhere=warned("use --length-reward"))
    decoding_format: Any = option(None, anywhere=warned("use --length-beam and --refine-passes"))
    unkpen: float = option(0.0, anywhere=_NO_UNKNOWNS)
    replace_unk: Any = option(None, anywhere=_NO_UNKNOWNS)
    eos_token: Any = option(None, anywhere=warned("every reply ends in </s>, so drop the flag"))
    no_early_stop: bool = option(
        False, anywhere=warned("fairseq has retired it, so use a wider --beam")
    )
    beam_mt: int = _two_decoders(0, "--beam")
    lenpen_mt: float = _two_decoders(1.0, "--lenpen")
    max_len_a_mt: float = _two_decoders(0.0, "--max-len-a")
    max_len_b_mt: int = _two_decoders(DEFAULT_MAX_LEN_B, "--max-len-b")


def _of_a_run(default: Any, **rules: Any) -> Any:
    return option(default, packed=_CPU_ONLY, at_load=True, **rules)


@dataclass
class LoadingFlags:
    """The general flags of fairseq's that we read too: what is loaded, and how it is run."""

    path: str | None = _of_a_run(None, is_path=True)
    user_dir: str | None = _of_a_run(None, is_path=True)
    task: str = _of_a_run("mmi")
    source_lang: str | None = _of_a_run(None)
    target_lang: str | None = _of_a_run(None)
    max_source_positions: int | None = _of_a_run(None, limits=(2, 1e6))
    max_target_positions: int | None = _of_a_run(None, limits=(2, 1e6))
    fp16: bool = _of_a_run(False, spellings=("memory_efficient_fp16",))
    cpu_autocast: bool = _of_a_run(False)

    # A packed model runs on the CPU and a line at a time, which is within whatever these ask.
    cpu: bool = option(False, at_load=True)
    batch_size: int | None = option(
        None, limits=(1, 2**31), spellings=("max_sentences",), at_load=True
    )
    max_tokens: int | None = option(None, limits=(1, 2**31), at_load=True)

    seed: int | None = option(None, limits=(0, 2**62))
    threads: int | None = option(None, limits=(1, 1024), at_load=True)  # ours, not fairseq's
