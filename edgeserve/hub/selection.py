"""The best of a model's quantizations, whether they lie on the hub or on the disk."""

from collections.abc import Callable, Sequence
from typing import Any

from edgeserve.hub.estimate import Estimate, Memory, best, estimate, shape_of
from edgeserve.hub.names import Name
from edgeserve.hub.weights import Weights


def select(
    name: Name, candidates: Sequence[Weights], memory: Memory, metadata: Callable[[str], dict[str, Any]]
) -> tuple[Weights, Estimate]:
    """`metadata` reads a file's header, which is needed only for a model outside the catalogue."""
    if entry := name.entry:
        shape, draft = entry.shape, entry.draft_bytes
    else:
        shape, draft = shape_of(metadata(candidates[0].first), candidates[0].size), 0
    options = {estimate(each.quantization, each.size, shape, memory, draft): each for each in candidates}
    chosen = best(list(options))
    return options[chosen], chosen
