"""A limit on the work of one job, for what the limits on size do not foresee.

Work is counted in steps of roughly a microsecond and never timed, so every machine gives the same result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ExhaustedError(Exception):
    """The job has used up its steps."""


@dataclass(slots=True)
class _Meter:
    limit: float
    spent: int = 0
    #: The results of the cached calls that the job has paid for.
    paid: dict[Hashable, Any] = field(default_factory=dict)


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


@contextmanager
def limited_to(steps: float) -> Iterator[_Meter]:
    token = _meter.set(meter := _Meter(steps))
    try:
        yield meter
    finally:
        _meter.reset(token)


def spend(steps: int) -> None:
    if meter := _meter.get():
        meter.spent += steps
        if meter.spent > meter.limit:
            raise ExhaustedError


def is_low() -> bool:
    """Whether half is spent, so that the job should finish in the cheapest way."""
    meter = _meter.get()
    return meter is not None and 2 * meter.spent > meter.limit


def cached(function: _Function) -> _Function:
    """A cache that charges each job what the first one paid, so that a warm cache changes no result."""

    @lru_cache(maxsize=512)
    def measured(*arguments: Hashable) -> tuple[Any, int]:
        job = _meter.get() or _Meter(math.inf)
        with limited_to(job.limit) as meter:
            try:
                return function(*arguments), meter.spent
            except Exception:
                job.spent += meter.spent
                raise

    @wraps(function)
    def charged(*arguments: Hashable) -> Any:
        job, key = _meter.get() or _Meter(math.inf), (function, arguments)
        if key not in job.paid:
            job.paid[key], steps = measured(*arguments)
            spend(steps)
        return job.paid[key]

    return cast(_Function, charged)
