"""OpenAI's text completions."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgeserve.scheduler.queue import Service
from edgeserve.server.protocols.body import read_body
from edgeserve.server.protocols.completions.request import TextRequest
from edgeserve.server.protocols.completions.response import TextResponse
from edgeserve.server.streaming import deliver
from edgeserve.types import Conversation


def routes(service: Service, model: str) -> list[Route]:
    planner = service.planner

    def checked_choices(text: TextRequest) -> list[Conversation]:
        """Later prompts are submitted only in their turn, which is too late for a 400."""
        choices = text.choices()
        for choice in choices[text.n :: text.n]:
            planner.prepare(choice)
        return choices

    async def complete(request: Request) -> Response:
        text = await read_body(request, TextRequest)
        submissions = map(service.submit, await asyncio.to_thread(checked_choices, text))
        first = await next(submissions)
        response = TextResponse(model, text, planner.tokenizer)
        return await deliver(request, response, first, text.stream, submissions)

    return [Route("/v1/completions", complete, methods=["POST"])]
