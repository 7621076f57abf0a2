"""The routes of every protocol, in one application."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from edgeserve.api import (
    chat_completions,
    codex_catalogue,
    messages,
    model_list,
    playground,
    responses,
    text_completions,
    tokens,
)
from edgeserve.api.errors import Failure, error_response
from edgeserve.chat import Service
from edgeserve.errors import EdgeserveError
from edgeserve.fit import Plan


def create_app(
    worker: Service,
    model: str,
    capacity: int,
    plan: Plan | None = None,
    is_healthy: Callable[[], bool] = lambda: True,
) -> Starlette:
    async def health(request: Request) -> Response:
        if is_healthy():
            return JSONResponse({"status": "ok"})
        # It needs no key, so it names no file or worker.
        message = "The model is not responding, or could not be loaded again. The server's log says why."
        return JSONResponse({"status": "unavailable", **Failure(503, message).for_openai()}, 503)

    routes = [
        Route("/health", health),
        *model_list.routes(model, capacity),
        *codex_catalogue.routes(model, capacity),
        *chat_completions.routes(worker, model),
        *responses.routes(worker, model),
        *messages.routes(worker, model),
        *text_completions.routes(worker, model),
        *tokens.routes(worker.planner),
        *playground.routes(worker, model, capacity, plan),
    ]
    app = Starlette(routes=routes)
    for failure in (EdgeserveError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(failure, error_response)
    for status in (404, 405):
        app.add_exception_handler(status, _no_route)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    error.detail = (
        f"There is no {request.method} {request.scope['path']}. The model answers to POST at "
        "/v1/chat/completions, /v1/responses, /v1/messages and /v1/completions."
    )
    return await error_response(request, error)
