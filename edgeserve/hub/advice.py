"""Which model to suggest for a machine."""

from edgeserve.hub.catalogue import Entry, catalogue
from edgeserve.hub.estimate import Estimate, Memory, Residence
from edgeserve.hub.weights import GB, bits

_LARGEST_BRISK_IN_RAM = 9 * GB  # an 8B model with its cache


def recommend(memory: Memory) -> tuple[Entry, Estimate] | None:
    """The strongest DeepSeek or Kimi model that fits in 2 bits or more, and does not crawl."""
    options = ((entry, entry.estimate(memory)) for entry in by_strength())
    return next(((entry, estimate) for entry, estimate in options if _runs_well(estimate)), None)


def by_strength() -> list[Entry]:
    return sorted((entry for entry in catalogue().values() if entry.rank), key=lambda entry: -entry.rank)


def _runs_well(estimate: Estimate) -> bool:
    if not estimate.fits or bits(estimate.quantization) < 2:
        return False
    # Each token reads all of a dense model, but few of the experts.
    brisk = estimate.placement in (Residence.GPU, Residence.DRAFT_IN_RAM) or estimate.shape.dense_gb
    return bool(brisk) or estimate.total <= _LARGEST_BRISK_IN_RAM
