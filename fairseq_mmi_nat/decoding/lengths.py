"""How short and how long a reply may be, in tokens without </s>."""

from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import warn_once


def is_unlimited(kind: str, options: DecodingOptions) -> bool:
    """A chain predicts its length and cannot run on, so it needs no limit by default."""
    usual = (DecodingOptions.max_len_a, DecodingOptions.max_len_b)
    return kind == "chain" and (options.max_len_a, options.max_len_b) == usual


def length_limit(options: DecodingOptions, source_length: int, longest: int) -> int:
    """`longest` is the most that the models can write."""
    if options.match_source_len:
        return min(source_length, longest)
    return max(1, min(int(options.max_len_a * source_length + options.max_len_b), longest))


def shortest_within(options: DecodingOptions, limit: int) -> int:
    if options.match_source_len:
        return limit
    if options.min_len > limit:
        warn_once(f"--min-len {options.min_len} is cut to {limit}, the most that a line allows")
    return max(1, min(options.min_len, limit))


def chain_bounds(options: DecodingOptions, source_length: int, longest: int) -> tuple[int, int]:
    limited = options.match_source_len or not is_unlimited("chain", options)
    limit = length_limit(options, source_length, longest) if limited else longest
    return shortest_within(options, limit), limit
