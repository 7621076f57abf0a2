"""The flags of `serve` that have no bearing on how the model is loaded."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import typer


def _a_key(key: str | None) -> str | None:
    if key is not None and not re.fullmatch("[!-~]+", key):
        raise typer.BadParameter("Use one or more ASCII letters, digits or signs, without spaces.")
    return key


def _names(hosts: list[str] | None) -> list[str] | None:
    for host in hosts or ():
        if not re.fullmatch(r"\*|[\w.:\[\]-]+", host):
            raise typer.BadParameter(f"{host!r} is not a host name, such as host.docker.internal.")
    return hosts


def _origins(origins: list[str] | None) -> list[str] | None:
    for origin in origins or ():
        if not re.fullmatch(r"\*|null|[\w+.-]+://[^/*\s]+/?", origin):
            raise typer.BadParameter(f"{origin!r} is not an origin, such as http://localhost:3000.")
    return origins


def _setting(*names: str, least: float, most: float, help: str) -> Any:
    return typer.Option(*names, min=least, max=most, metavar="N", help=help)


@dataclass(frozen=True)
class AccessFlags:
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", callback=_a_key, help="Clients must send it.")
    ] = None
    allow_keyless: Annotated[
        bool, typer.Option("--allow-keyless", help="Admit other machines or any web page without a key.")
    ] = False
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", callback=_names, help="Another name for this server. Repeatable."),
    ] = None
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", callback=_origins, help="A web origin that may use it. Repeatable."),
    ] = None


@dataclass(frozen=True)
class SamplingFlags:
    """Named as the fields of `decode.Sampling`, and spelled as in llama-server."""

    temperature: Annotated[
        float | None, _setting("--temp", "--temperature", least=0, most=100, help="Default temperature.")
    ] = None
    top_k: Annotated[int | None, _setting(least=0, most=2**31 - 1, help="Default top-k; 0 is off.")] = None
    top_p: Annotated[float | None, _setting(least=0, most=1, help="Default top-p.")] = None
    min_p: Annotated[float | None, _setting(least=0, most=1, help="Default min-p.")] = None
    presence_penalty: Annotated[float | None, _setting(least=-2, most=2, help="Default; 0 is off.")] = None
    frequency_penalty: Annotated[float | None, _setting(least=-2, most=2, help="Default; 0 is off.")] = None
    repeat_penalty: Annotated[float | None, _setting(least=0.01, most=100, help="Default; 1 is off.")] = None
    seed: Annotated[int | None, _setting(least=-1, most=2**32 - 1, help="Default seed; -1 is random.")] = None

    def given(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.seed == -1:
            del given["seed"]
        return given


ReasoningBudgetOption = Annotated[
    int, typer.Option(min=-1, metavar="N", help="Default limit on reasoning tokens; -1 is none.")
]
IdleUnloadOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="SECONDS", help="Free the model's memory after so long without a request."),
]
LogPromptsOption = Annotated[bool, typer.Option("--log-prompts", help="Write every prompt to the log.")]
