"""Each client's configuration for a running server, in the client's own format."""

import json
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ServerInfo:
    url: str  # without /v1
    model: str
    context: int
    key: str

    @property
    def output(self) -> int:
        """Clients keep this much of the context free, and their defaults would take all of a small one."""
        return min(self.context // 4, 32_000)


@dataclass(frozen=True)
class Client:
    configuration: Callable[[ServerInfo], str]
    least_context: int  # for its own prompt, what it keeps free, and some work
    next_step: str


def _opencode(server: ServerInfo) -> str:
    model = {"name": server.model, "limit": {"context": server.context, "output": server.output}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{server.url}/v1", "apiKey": server.key},
        "models": {server.model: model},
    }
    return json.dumps({"model": f"edgeserve/{server.model}", "provider": {"edgeserve": provider}}, indent=2)


def _codex(server: ServerInfo) -> str:
    return f"""\
model = {_quoted(server.model)}
model_provider = "edgeserve"
model_context_window = {server.context}
model_auto_compact_token_limit = {server.context - server.output}
web_search = "disabled"

[model_providers.edgeserve]
name = "edgeserve"
base_url = {_quoted(f"{server.url}/v1")}
model_catalog_url = {_quoted(f"{server.url}/v1/codex/models")}
wire_api = "responses"
experimental_bearer_token = {_quoted(server.key)}"""


def _claude_code(server: ServerInfo) -> str:
    roles = ("", "DEFAULT_OPUS_", "DEFAULT_SONNET_", "DEFAULT_HAIKU_")
    variables = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_AUTH_TOKEN": server.key,
        **{f"ANTHROPIC_{role}MODEL": server.model for role in roles},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(server.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(server.output),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return json.dumps({"env": variables}, indent=2)


def _kimi(server: ServerInfo) -> str:
    return f"""\
default_model = "edgeserve"

[providers.edgeserve]
type = "kimi"
base_url = {_quoted(f"{server.url}/v1")}
api_key = {_quoted(server.key)}

[models.edgeserve]
provider = "edgeserve"
model = {_quoted(server.model)}
max_context_size = {server.context}
capabilities = ["thinking"]

[loop_control]
reserved_context_size = {server.output}"""


def _continue(server: ServerInfo) -> str:
    return f"""\
name: edgeserve
version: 1.0.0
schema: v1
models:
  - name: {_quoted(server.model)}
    provider: openai
    model: {_quoted(server.model)}
    apiBase: {_quoted(f"{server.url}/v1")}
    apiKey: {_quoted(server.key)}
    roles: [chat, edit, apply]
    capabilities: [tool_use]
    defaultCompletionOptions:
      contextLength: {server.context}
      maxTokens: {server.output}"""


def _open_webui(server: ServerInfo) -> str:
    return f"""\
OPENAI_API_BASE_URL={server.url}/v1
OPENAI_API_KEY={server.key}
ENABLE_CONTEXT_COMPACTION=true
CONTEXT_COMPACTION_TOKEN_THRESHOLD={server.context - server.output}"""


def _quoted(text: str) -> str:
    """A JSON string is one in TOML and in YAML too."""
    return json.dumps(text, ensure_ascii=False)


_INTO_TOML = "Put this in {}, with the lines before its first [table] above any of yours."

CLIENTS = {
    "opencode": Client(_opencode, 16_384, "Save this as opencode.json, in a project or ~/.config/opencode."),
    "codex": Client(_codex, 16_384, _INTO_TOML.format("~/.codex/config.toml")),
    "claude-code": Client(_claude_code, 49_152, "Save this as FILE, and run: claude --settings FILE"),
    "kimi": Client(_kimi, 49_152, _INTO_TOML.format("~/.kimi-code/config.toml")),
    "continue": Client(_continue, 8_192, "Save this as ~/.continue/config.yaml, or add its model to yours."),
    "open-webui": Client(_open_webui, 0, "Set these before its first start, or enter them in its settings."),
}
