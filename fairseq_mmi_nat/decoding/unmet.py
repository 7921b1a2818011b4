"""Why a line's constraints were not met. Only a line without a reply pays for finding that out."""

from fairseq_mmi_nat.decoding.backend import Backend
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, Constraints, lack_of_room
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search.graph.lengths import length_probs, longest_possible

NONE_FOUND = (
    "the search found none with the words that are asked for, in a length that the model can "
    "write: ask for fewer, or allow a longer reply"
)


def why_unmet(
    backend: Backend, source: Tokens, constraints: Constraints, options: DecodingOptions
) -> str:
    if constraints.fewest > (room := _longest_reply(backend, source, options)):
        return lack_of_room(constraints.fewest, room)
    return constraints.problem or NONE_FOUND


def _longest_reply(backend: Backend, source: Tokens, options: DecodingOptions) -> int:
    """Only its network knows the size of a source's graph."""
    limit = options.length_limit(len(source), backend.capabilities.longest)
    if backend.capabilities.kind != "graph":
        return limit
    with backend.running():
        batch = backend.batch([source])
        ((lattice,),) = batch.graph_lattices_for([[UNCONSTRAINED.needed]], options)
    return longest_possible(length_probs(lattice), limit)
