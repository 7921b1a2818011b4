"""How short and how long a reply may be, in tokens without </s>."""

from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import warn_once


def length_limit(options: DecodingOptions, source_length: int, longest: int) -> int:
    """The most tokens of a reply to this source. `longest` is the most that the models write."""
    if options.match_source_len:
        return min(source_length, longest)
    if options.max_len_b is None:
        return longest
    return max(1, min(int(options.max_len_a * source_length + options.max_len_b), longest))


def shortest_within(options: DecodingOptions, limit: int) -> int:
    """The fewest tokens of a reply that may have at most `limit`."""
    if options.match_source_len:
        return limit
    if options.min_len > limit:
        warn_once(f"--min-len {options.min_len} is cut to {limit}, the most that a line allows")
    return max(1, min(options.min_len, limit))
