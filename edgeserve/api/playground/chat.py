"""A streamed chat completion that also says where each token came from."""

import asyncio
import codecs
from collections.abc import Iterator
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgeserve.api.body import read_body
from edgeserve.api.chat_request import ChatRequest
from edgeserve.api.chat_response import ChatResponse
from edgeserve.api.delivery import Frame, deliver
from edgeserve.chat import Service
from edgeserve.events import Event, Token


class _WithTokens(ChatResponse):
    def __init__(self, model: str, request: ChatRequest) -> None:
        super().__init__(model, request)
        # A character that spans tokens goes to the last of them.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def frames(self, event: Event) -> Iterator[Frame]:
        if isinstance(event, Token):
            yield {"token": {"text": self._decoder.decode(event.piece), "source": event.source}}
        else:
            yield from super().frames(event)


def routes(worker: Service, model: str) -> list[Route]:
    async def complete(request: Request) -> Response:
        chat = await read_body(request, ChatRequest)
        choices = await asyncio.to_thread(chat.choices)
        submissions = (worker.submit(replace(choice, shows_tokens=True)) for choice in choices)
        first = await next(submissions)
        return await deliver(
            request, _WithTokens(model, chat), first, True, submissions, chat.hides_reasoning
        )

    return [Route("/playground/chat", complete, methods=["POST"])]
