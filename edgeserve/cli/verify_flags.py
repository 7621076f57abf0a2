"""The flags of `verify` that say what answers its requests, and what is added to them."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from edgeserve.cli.load_flags import LoadFlags, Switch
from edgeserve.errors import EdgeserveError


@dataclass(frozen=True)
class RepeatableFlags(LoadFlags):
    """Draft lengths follow the clock, and the size of a batch moves its logits."""

    speculate: Annotated[
        Switch,
        typer.Option(envvar="EDGESERVE_SPECULATE", help="Drafting is faster, but two runs may then differ."),
    ] = Switch.OFF


@dataclass(frozen=True)
class ServerFlags:
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Test this OpenAI-compatible server instead.")
    ] = None
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The server's key."),
    ] = None
    concurrency: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Requests at once.")] = 1
    timeout: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="SECONDS", help="How long the server may be silent.")
    ] = 600


@dataclass(frozen=True)
class RequestFlags:
    temperature: Annotated[
        float | None, typer.Option(min=0, max=100, metavar="N", help="For every request.")
    ] = None
    max_tokens: Annotated[int | None, typer.Option(min=1, metavar="N", help="For every request.")] = None
    extra_body: Annotated[str, typer.Option(metavar="JSON", help="More fields for every request.")] = "{}"

    def given(self) -> dict[str, Any]:
        given = vars(self) | {"extra_body": self.extra() or None}
        return {key: value for key, value in given.items() if value is not None}

    def applied_to(self, request: dict[str, Any]) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_completion_tokens" in request else "max_tokens"
        given = {"temperature": self.temperature, limit: self.max_tokens}
        return request | {key: value for key, value in given.items() if value is not None}

    def extra(self) -> dict[str, Any]:
        from edgeserve.verify.json_lines import parse_object

        try:
            return parse_object(self.extra_body)
        except ValueError as error:
            raise EdgeserveError(f"--extra-body is {error}. Give one like '{{\"seed\": 1}}'.") from None
