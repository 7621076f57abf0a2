"""A limit on the processor time of one job, for what the limits on size do not foresee.

Sizes alone decide what a grammar holds, so a schema compiles alike everywhere. Time only ever refuses.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident


class _Clock:
    def __init__(self, seconds: float) -> None:
        self.not_before = time.monotonic() + seconds  # cheaper to read than this thread's own time
        self.deadline = time.thread_time() + seconds


# By thread. Not a ContextVar: Python 3.11 crashes if the collector's callback reads one that is being reset.
_clocks: dict[int, _Clock] = {}


@contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    thread = get_ident()
    outer, _clocks[thread] = _clocks.get(thread), _Clock(seconds)
    try:
        yield
    finally:
        if outer:
            _clocks[thread] = outer
        else:
            del _clocks[thread]


def check() -> None:
    """Raises TimeoutError once the time is spent."""
    clock = _clocks.get(get_ident())
    if clock and time.monotonic() > clock.not_before and time.thread_time() > clock.deadline:
        raise TimeoutError


def _pause_for_collector(phase: str, _: dict[str, int]) -> None:
    """A collection takes as long as the whole heap is large, which is not the job's doing."""
    if clock := _clocks.get(get_ident()):
        clock.deadline += time.thread_time() if phase == "stop" else -time.thread_time()


gc.callbacks.append(_pause_for_collector)
