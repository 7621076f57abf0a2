"""A port on this machine, served from a thread. The app behind it can change while it runs."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from edgeserve.server.auth import Access, guarded
from edgeserve.server.listener import HttpServer, bind, listen
from edgeserve.server.protocols.stamps import Stamps

#: Closes the connection of the request that is being served, after what has been written to it.
HANG_UP: ContextVar[Callable[[], object]] = ContextVar("hang_up")

_BETWEEN_TESTS = PlainTextResponse("No test that uses the edgeserve fixture is running.", 404)


class Loopback:
    def __init__(self) -> None:
        self.app: ASGIApp = _BETWEEN_TESTS
        self.stamps = Stamps.seeded("")
        self._under_way: set[Callable[[], object]] = set()  # for each request, a way for any thread to end it
        listen(listener := bind("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = HttpServer(guarded(self._serve, Access()), on_exit=lambda: None)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def unmount(self) -> None:
        """It hangs up too, or a request that one test left behind would keep the model from the next."""
        self.app = _BETWEEN_TESTS
        for hang_up in self._under_way.copy():
            hang_up()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        hang_up = partial(asyncio.get_running_loop().call_soon_threadsafe, self._hang_up, scope["client"])
        HANG_UP.set(hang_up)
        self._under_way.add(hang_up)
        try:
            with self.stamps.in_use():
                await self.app(scope, receive, send)
        finally:
            self._under_way.remove(hang_up)

    def _hang_up(self, client: tuple[str, int]) -> None:
        """ASGI's only way to drop a connection is an exception, which would be logged."""
        for connection in self._server.server_state.connections:
            if connection.transport.get_extra_info("peername") == client:
                connection.transport.close()
