"""The model for `edgeserve serve` when it is given none."""

import sys

import typer

from edgeserve.config import Config
from edgeserve.fit.fitting import memory_for
from edgeserve.hub import Memory, catalogue
from edgeserve.hub.advice import by_strength, recommend
from edgeserve.hub.names import Name
from edgeserve.hub.store import installed
from edgeserve.hub.weights import gigabytes

_STARTER = "smollm2"


def choose_model(config: Config) -> str:
    """Offer the best model that fits. Without a yes, take the best that is here, or else the starter."""
    memory = memory_for(config)
    fallback = _best_installed(memory)
    if not (suggested := recommend(memory)):
        _say(f"No DeepSeek or Kimi model runs well with {memory}, so this serves {fallback}.")
        return fallback
    entry, estimate = suggested
    if catalogue()[fallback].rank >= entry.rank:
        return fallback
    _say(
        f"The best model for {memory} is {entry.name} "
        f"({estimate.quantization}, {gigabytes(estimate.weights)}, {estimate.placement})."
    )
    if not _attended():
        _say(f"To download it: edgeserve pull {entry.name}:{estimate.quantization}")
        _say(f"Until then, this serves {fallback}.")
        return fallback
    agreed = typer.confirm(f"Download it? If not, this serves {fallback}.", err=True)
    return entry.name if agreed else fallback


def _best_installed(memory: Memory) -> str:
    here = (entry for entry in by_strength() if installed(Name(entry.name)))
    return next((entry.name for entry in here if entry.estimate(memory).fits), _STARTER)


def _attended() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def _say(line: str) -> None:
    typer.echo(line, err=True)
