"""The models on this machine. Finding one that is here uses no network and prints nothing."""

import logging
from pathlib import Path

from edgeserve.errors import ModelError
from edgeserve.gguf_header import read_file_header
from edgeserve.hub.catalogue import catalogue
from edgeserve.hub.converted import converted_path
from edgeserve.hub.estimate import Estimate, Measure, Memory
from edgeserve.hub.hub_cache import cached_weights
from edgeserve.hub.names import Name, entry_for, file_at, parse
from edgeserve.hub.selection import select
from edgeserve.hub.weights import Weights, gather_on_disk

_MOST_LAYERS = 1024
_log = logging.getLogger(__name__)


def resolve(model: str, measure: Measure = Memory.here) -> Path:
    """The GGUF file for MODEL, which is downloaded on first use."""
    return find(model, measure) or _pull(_name(model), measure)


def resolve_draft(model: str) -> Path | None:
    """The catalogue's draft for MODEL, if it has one that can be had. The model runs without it."""
    entry = entry_for(model)
    if entry is None or entry.draft is None:
        return None
    smallest = Name(entry.draft, catalogue()[entry.draft].smallest)
    try:
        return find(str(smallest)) or find(entry.draft) or _pull(smallest, Memory.here)
    except ModelError as error:
        _log.warning("Going on without the draft model. %s", error)
        return None


def find(model: str, measure: Measure = Memory.here) -> Path | None:
    """The GGUF file for MODEL, if it is here. Of several quantizations, the best for the memory."""
    name = parse(model)
    if isinstance(name, Path):
        return file_at(name)
    found = installed(name)
    if len(found) > 1:
        found = [select(name, found, measure(), lambda path: read_file_header(Path(path)).metadata)[0]]
    return Path(found[0].first) if found else None


def estimate_for(model: str, memory: Memory) -> Estimate:
    """For a model that is not here. The hub is asked only about what the catalogue does not list."""
    name = _name(model)
    if name.entry and (listed := [*filter(name.allows, name.entry.quantizations)]):
        return name.entry.estimate(memory, listed)
    from edgeserve.hub.offers import offer

    estimate = offer(name, memory)[1]
    if not 0 < estimate.shape.layers <= _MOST_LAYERS:
        raise ModelError(f"The header of {name} describes no language model. Choose another.")
    return estimate


def installed(name: Name) -> list[Weights]:
    return [weights for weights in on_disk(name) if weights.whole]


def on_disk(name: Name) -> list[Weights]:
    found = cached_weights(name.repository) if name.repository else []
    if name.entry and name.entry.checkpoint:
        found += gather_on_disk([converted_path(name.entry)])
    return [weights for weights in found if not name.quantization or weights.goes_by(name.quantization)]


def _name(model: str) -> Name:
    name = parse(model)
    assert isinstance(name, Name), "a path is always found"
    return name


def _pull(name: Name, measure: Measure) -> Path:
    from edgeserve.hub.offers import pull  # slow to import, and a model that is here does without it

    return pull(name, measure)
