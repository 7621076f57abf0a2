"""OpenAI's chat completions."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgeserve.api.body import read_body
from edgeserve.api.chat_request import ChatRequest
from edgeserve.api.chat_response import ChatResponse
from edgeserve.api.delivery import deliver
from edgeserve.chat import Service


def routes(worker: Service, model: str) -> list[Route]:
    async def complete(request: Request) -> Response:
        chat = await read_body(request, ChatRequest)
        submissions = map(worker.submit, await asyncio.to_thread(chat.choices))
        first = await next(submissions)
        response = ChatResponse(model, chat)
        return await deliver(request, response, first, chat.stream, submissions, chat.hides_reasoning)

    return [Route("/v1/chat/completions", complete, methods=["POST"])]
