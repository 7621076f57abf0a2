"""The model's process, as the server sees it: there when it is needed, and replaced when it dies."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from edgeserve.chat.planner import Job
from edgeserve.chat.worker.host import LAST_SAVE_SECONDS
from edgeserve.chat.worker.messages import Word, pack
from edgeserve.chat.worker.reply import Reply
from edgeserve.child import Child, Pipe
from edgeserve.errors import EdgeserveError, ModelError
from edgeserve.events import Finish

_HUNG_SECONDS = 600.0  # longer than any batch
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5.0, 600.0
_log = logging.getLogger(__name__)


def wait_for_load(child: Child) -> Any:
    """What the child says of its model, once that is loaded."""
    try:
        answer = child.pipe.receive()
    except EOFError:
        raise ModelError(
            f"The model's process ended while loading ({child.end()}). "
            "If memory ran out, lower --ctx or --gpu-layers."
        ) from None
    if isinstance(answer, EdgeserveError):
        child.end()
        raise answer
    return answer


class Supervisor:
    """For one thread, except that any may `close`, `kill` or ask `is_healthy`."""

    def __init__(self, loaded: Child, start: Callable[[], Child]) -> None:
        self._child: Child | None = loaded
        self._start = start
        self._is_loading = self._is_closed = self._has_served = False
        self._ultimatum: threading.Timer | None = None
        self._retry_seconds = self._retry_at = 0.0  # 0 unless a stall or a failed load came last

    def is_healthy(self) -> bool:
        """Whether a request can expect an answer, if need be after a load."""
        child = self._child
        return not self._retry_seconds and (child is None or child.is_responsive)

    def run(self, job: Job, reply: Reply) -> Finish:
        """Give `reply` all events but the last, which is returned. Closing it cancels the job."""
        pipe = self._hand_over(job)
        try:
            with reply.on_close(lambda: self._ask(pipe, Word.CANCEL, _HUNG_SECONDS)):
                while not isinstance(event := pipe.receive(), Finish | EdgeserveError):
                    reply.put(event)
        except EOFError:
            raise ModelError(f"{self._bury()} It will be restarted: send the request again.") from None
        except Exception:
            self._bury()  # or the rest of this answer would go to the next request
            raise
        self._withdraw_ultimatum()
        if isinstance(event, EdgeserveError):
            raise event
        return event

    def revive(self) -> None:
        """Replace a child that has died. If that one dies unused too, the next waits for a request.

        A load that fails is tried again, after ever longer pauses.
        """
        if self._child and not self._child.is_alive:
            _log.warning("%s", self._bury())
        is_due = self._retry_seconds and time.monotonic() >= self._retry_at
        if not self._child and (self._has_served or is_due):
            try:
                self._load()
            except EdgeserveError as error:
                _log.warning("%s", error)

    def unload(self) -> bool:
        """Have the child save its prompts and exit. False if there is none."""
        self._has_served, self._retry_seconds = False, 0.0
        if not (child := self._child):
            return False
        self._ask(child.pipe, Word.STOP, LAST_SAVE_SECONDS + 5)
        with suppress(EOFError):
            child.pipe.receive()
        self._bury()
        return True

    def close(self) -> None:
        """Load no more."""
        self._is_closed = True
        if self._is_loading:
            self.kill()

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def _hand_over(self, job: Job) -> Pipe:
        """If the child turns out to have ended before it began `job`, a new one gets it."""
        for _ in range(2):
            pipe = (self._child or self._load()).pipe
            try:
                self._ask(pipe, pack(job), _HUNG_SECONDS)  # it may be stuck in its work between jobs
                with suppress(EOFError):
                    pipe.receive()
                    self._has_served = True
                    return pipe
            finally:
                self._withdraw_ultimatum()
            _log.warning("%s", self._bury())
        raise ModelError("The model's process keeps ending. The server's log may say why.")

    def _load(self) -> Child:
        self._has_served, self._is_loading = False, True
        try:
            self._child = child = self._start()
            if self._is_closed:
                child.kill()
            wait_for_load(child)
        except (EdgeserveError, OSError) as error:
            self._child = None
            self._back_off()
            cause = "The server is shutting down." if self._is_closed else error
            raise ModelError(f"The model was not loaded again: {cause}") from error
        finally:
            self._is_loading = False
        self._retry_seconds = 0.0
        return child

    def _bury(self) -> str:
        assert self._child
        child, self._child = self._child, None
        self._withdraw_ultimatum()
        if not child.is_responsive:
            self._back_off()
        return f"The model's process ended ({child.end()})."

    def _back_off(self) -> None:
        self._retry_seconds = min(2 * self._retry_seconds or _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._retry_at = time.monotonic() + self._retry_seconds

    def _ask(self, pipe: Pipe, order: Job | Word, seconds: float) -> None:
        """Kill the child unless it obeys within `seconds`."""
        self._ultimatum = threading.Timer(seconds, self.kill)
        self._ultimatum.daemon = True
        self._ultimatum.start()
        pipe.send(order)

    def _withdraw_ultimatum(self) -> None:
        if self._ultimatum:
            self._ultimatum.cancel()
