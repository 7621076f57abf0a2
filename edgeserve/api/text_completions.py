"""OpenAI's text completions."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgeserve.api.body import read_body
from edgeserve.api.delivery import deliver
from edgeserve.api.text_request import TextRequest
from edgeserve.api.text_response import TextResponse
from edgeserve.chat import Service
from edgeserve.conversation import Conversation


def routes(worker: Service, model: str) -> list[Route]:
    planner = worker.planner

    def checked_choices(text: TextRequest) -> list[Conversation]:
        """Later prompts are submitted only in their turn, which is too late for a 400."""
        choices = text.choices()
        for choice in choices[text.n :: text.n]:
            planner.prepare(choice)
        return choices

    async def complete(request: Request) -> Response:
        text = await read_body(request, TextRequest)
        submissions = map(worker.submit, await asyncio.to_thread(checked_choices, text))
        first = await next(submissions)
        response = TextResponse(model, text, planner.vocabulary)
        return await deliver(request, response, first, text.stream, submissions)

    return [Route("/v1/completions", complete, methods=["POST"])]
