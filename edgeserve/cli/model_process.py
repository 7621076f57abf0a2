"""The process in which `serve` keeps the model: how it is started, and what it runs."""

import logging
import signal
from dataclasses import dataclass, replace
from pathlib import Path

from edgeserve.chat import Host, Supervisor, wait_for_load
from edgeserve.chat.worker.watchdog import WatchedChild, send_heartbeats
from edgeserve.child import Child, Pipe
from edgeserve.cli.fitting import workers_of
from edgeserve.cli.load_flags import LoadFlags
from edgeserve.cli.loading import load
from edgeserve.errors import EdgeserveError, ModelError
from edgeserve.fit import Plan

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ready:
    """What the server needs to know of `Loaded`."""

    capacity: int
    plan: Plan
    name: str
    draft: str
    device: str


def start(model: str, flags: LoadFlags) -> Child:
    child = WatchedChild(__name__, workers_of(flags))
    child.pipe.send((model, flags))
    return child


def supervise(child: Child, model: str, flags: LoadFlags, path: Path) -> tuple[Supervisor, Ready]:
    """Wait for `child`. Requests are planned for its vocabulary and room, so later ones must match it."""
    version = path.stat().st_mtime_ns
    ready: Ready = wait_for_load(child)

    def start_again() -> Child:
        if path.stat().st_mtime_ns != version:
            raise ModelError(f"{path} has changed since the server started. Restart the server.")
        _log.info("Loading the model again.")
        return start(model, replace(flags, ctx=ready.capacity))

    return Supervisor(child, start_again), ready


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("edgeserve").setLevel(logging.INFO)


def main(pipe: Pipe) -> None:
    send_heartbeats(pipe)
    start_logging()
    model, flags = pipe.receive()
    host = Host(pipe)
    try:
        loaded = load(model, flags)
    except EdgeserveError as error:
        pipe.send(error)
        return
    signal.signal(signal.SIGTERM, lambda *_: host.stop())  # a service manager signals every process
    pipe.send(Ready(loaded.capacity, loaded.plan, loaded.name, loaded.draft, loaded.device))
    host.run(loaded.engine)
