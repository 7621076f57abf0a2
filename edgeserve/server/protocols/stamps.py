"""The ids and times in responses. Test tools replace their source, so that a run can repeat to the byte."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random, SystemRandom
from typing import NamedTuple

_FIXED_TIME = 1_700_000_000


class Stamps(NamedTuple):
    random: Random
    clock: Callable[[], float]

    @classmethod
    def seeded(cls, seed: str) -> "Stamps":
        return cls(Random(seed), lambda: _FIXED_TIME)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_REAL = Stamps(SystemRandom(), time.time)
_CURRENT = ContextVar("stamps", default=_REAL)


def new_id(prefix: str, separator: str = "_") -> str:
    return prefix + separator + _CURRENT.get().random.randbytes(12).hex()


def now() -> int:
    return int(_CURRENT.get().clock())
