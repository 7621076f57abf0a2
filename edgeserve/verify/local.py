"""A model in this process, asked just as the server would ask it."""

import json

from edgeserve.api.body import parse_body
from edgeserve.api.chat_request import ChatRequest
from edgeserve.api.chat_response import ChatResponse
from edgeserve.api.errors import describe
from edgeserve.api.stamps import Stamps
from edgeserve.chat import Engine
from edgeserve.errors import InvalidOutputError, RequestError
from edgeserve.verify.case import Json, digest

# Logits depend on where the prefill's batches end, and with a prompt cache that depends on earlier requests.
_REPEATABLE = {"seed": 0, "cache_prompt": False}


class LocalModel:
    def __init__(self, engine: Engine, name: str, extra_body: Json) -> None:
        self._engine, self._name, self._extra_body = engine, name, extra_body

    def __call__(self, request: Json) -> Json:
        try:
            chat = parse_body(json.dumps(_REPEATABLE | request | self._extra_body).encode(), ChatRequest)
            job = self._engine.planner.prepare(chat.conversation())
            with Stamps.seeded(digest(request)).in_use():
                return ChatResponse(self._name, chat).whole(list(self._engine.run(job)))
        except (RequestError, InvalidOutputError) as error:
            return {"error": f"{describe(error).status}: {error}"}
