"""`edgeserve prompt`: what the model would read."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from edgeserve.cli.options import Flags, ModelArgument
from edgeserve.cli.schema_files import read_json
from edgeserve.config import Config


def prompt(
    model: ModelArgument,
    request: Annotated[
        Path,
        typer.Argument(
            metavar="REQUEST.json", allow_dash=True, help="A chat completion request; - reads standard input."
        ),
    ],
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="Print one token a line, to tell special tokens from text like them."),
    ] = False,
    *,
    config: Annotated[Config, Flags("dialect", "chat_template")],
) -> None:
    """Print exactly what the model would read for a request. Loads only the vocabulary."""
    from edgeserve.cli.requests import planner_alone
    from edgeserve.server.protocols.chat_completions.request import ChatRequest

    conversation = ChatRequest.from_json(read_json(request)).conversation()
    planner = planner_alone(model, config.dialect, config.chat_template)
    read, tokenizer = planner.prepare(conversation).turn.prompt, planner.tokenizer
    typer.echo(f"{len(read)} tokens, in the {planner.dialect.name} dialect", err=True)
    if tokens:
        lines = (f"{token}\t{json.dumps(tokenizer.text(token), ensure_ascii=False)}\n" for token in read)
        sys.stdout.buffer.write("".join(lines).encode())
    else:
        sys.stdout.buffer.write(b"".join(tokenizer.pieces[token] for token in read))
