"""The grammar that a chat request would be held to, and how it holds each tool. No model is needed."""

import asyncio
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from edgeserve.api.body import read_body
from edgeserve.api.chat_request import ChatRequest
from edgeserve.api.delivery import Json
from edgeserve.chat import Planner
from edgeserve.conversation import Conversation
from edgeserve.dialects import Plan


def routes(planner: Planner) -> list[Route]:
    async def explain(request: Request) -> Response:
        chat = await read_body(request, ChatRequest)
        return JSONResponse(await asyncio.to_thread(_explain, chat.conversation(), planner))

    return [Route("/playground/grammar", explain, methods=["POST"])]


def _explain(conversation: Conversation, planner: Planner) -> Json:
    job = planner.prepare(conversation)
    tools = [{"name": name, **_report(name, job.plan)} for name in job.plan.tools]
    return {"gbnf": job.gbnf, "tools": tools}


def _report(name: str, plan: Plan) -> Json:
    if name in plan.loose:
        return {"status": "loose"}
    schema = plan.tools[name]
    return {
        "status": "flawed" if schema.ignored else "checked" if schema.unenforced else "grammar",
        "keywords": list(dict.fromkeys(keyword for keyword, _ in schema.enforced)),
        "gaps": [asdict(gap) for gap in schema.unenforced],
        "ignored": [asdict(flaw) for flaw in schema.ignored],
    }
