"""Fitting a model and its draft into the memory that a machine has."""

from edgeserve.fit.estimates import OnImaginedGpus, RoughProfile
from edgeserve.fit.plan import GIB, Budget, MemoryPlan, Overrides, Profile, Setup
from edgeserve.fit.report import as_flags, describe, device_shares, size_of, warnings_about, what_would_fit
from edgeserve.fit.search import Search

__all__ = [
    "GIB",
    "Budget",
    "MemoryPlan",
    "OnImaginedGpus",
    "Overrides",
    "Profile",
    "RoughProfile",
    "Search",
    "Setup",
    "as_flags",
    "describe",
    "device_shares",
    "size_of",
    "warnings_about",
    "what_would_fit",
]
