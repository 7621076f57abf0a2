"""The list of models, in OpenAI's and Anthropic's fields together, and in Codex's own format."""

from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

# An entry must bring its own instructions. These teach the patch format, which our models may not know.
_INSTRUCTIONS = """\
You are a coding agent, working in the user's project from their terminal.

Carry each task through to its end. Read the code before you change it, and keep to its conventions and to \
any AGENTS.md that covers it. Change no more than the task needs, and check the result with the project's \
tests where it has any. Do not commit, undo the user's changes or delete their files unless they ask. When \
you have finished, say briefly what you changed, how you checked it, and what is left.

Use exec_command to search, read and run things. Use apply_patch to add, edit and delete files:

*** Begin Patch
*** Update File: shop/basket.py
@@ def total(items):
     prices = [item.price for item in items]
-    return max(prices)
+    return sum(prices)
*** Add File: NEWS.txt
+Totals now add up.
*** Delete File: shop/unused.py
*** End Patch

Paths are relative. Each change begins with @@, after which may come an earlier line that helps to find it. \
A line that stays begins with a space, one that goes with -, and a new one with +. Copy the old lines \
exactly, and enough of them to fit in only one place."""
_EFFORTS = [
    {"effort": "none", "description": "Answer at once"},
    {"effort": "low", "description": "Reason briefly"},
    {"effort": "high", "description": "Reason at length"},
]


def routes(model: str, n_ctx: int) -> list[Route]:
    now = datetime.now(UTC).replace(microsecond=0)
    card = {
        "id": model,
        "object": "model",
        "created": int(now.timestamp()),
        "owned_by": "edgeserve",
        "max_model_len": n_ctx,
        "type": "model",
        "display_name": model,
        "created_at": now.isoformat(),
        "max_input_tokens": n_ctx,
    }

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card], "has_more": False})

    async def one_model(request: Request) -> Response:
        return JSONResponse(card)

    return [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        *_codex_routes(model, n_ctx),
    ]


def _codex_routes(model: str, n_ctx: int) -> list[Route]:
    entry = {
        "slug": model,
        "display_name": model,
        "visibility": "list",
        "priority": 0,
        "supported_in_api": True,
        "base_instructions": _INSTRUCTIONS,
        "context_window": n_ctx,
        "input_modalities": ["text"],
        "supported_reasoning_levels": _EFFORTS,
        "support_verbosity": False,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "tokens", "limit": min(n_ctx // 8, 10_000)},  # of one tool's output
    }

    async def catalogue(request: Request) -> Response:
        return JSONResponse({"models": [entry]})

    return [Route("/v1/codex/models", catalogue)]
