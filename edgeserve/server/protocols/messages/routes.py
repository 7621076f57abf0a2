"""Anthropic's Messages."""

import asyncio

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from edgeserve.scheduler.queue import Service
from edgeserve.server.protocols.body import read_body
from edgeserve.server.protocols.messages.request import MessagesRequest
from edgeserve.server.protocols.messages.response import MessagesResponse
from edgeserve.server.streaming import deliver


def routes(service: Service, model: str) -> list[Route]:
    async def create(request: Request) -> Response:
        asked = await read_body(request, MessagesRequest)
        conversation = await asyncio.to_thread(asked.conversation)
        reply = await service.submit(conversation)
        response = MessagesResponse(model, conversation, reply.prompt_tokens)
        return await deliver(request, response, reply, asked.stream, hides_reasoning=asked.hides_reasoning)

    async def count_tokens(request: Request) -> Response:
        asked = await read_body(request, MessagesRequest)
        count = await asyncio.to_thread(lambda: service.planner.count_tokens(asked.conversation()))
        return JSONResponse({"input_tokens": count})

    return [
        Route("/v1/messages", create, methods=["POST"]),
        Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
    ]
