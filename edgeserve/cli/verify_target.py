"""What `verify` tests: a model in this process, or a server."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import typer

from edgeserve.cli.load_flags import LoadFlags, Switch
from edgeserve.cli.verify_flags import RepeatableFlags, RequestFlags, ServerFlags
from edgeserve.errors import EdgeserveError
from edgeserve.verify.case import Json
from edgeserve.verify.remote import RemoteModel
from edgeserve.verify.runner import Model


@dataclass(frozen=True)
class Target:
    setup: Json  # what decides its answers; a run resumes only if this is the same
    load: Callable[[], Model]


def target_for(model: str | None, server: ServerFlags, flags: LoadFlags, requests: RequestFlags) -> Target:
    defaults, extra_body, asking = vars(RepeatableFlags()), requests.extra(), requests.given()
    loading = {key: str(value) for key, value in vars(flags).items() if value != defaults[key]}
    if server.base_url is not None:
        for flag in (key.replace("_", "-") for key in loading):
            # Not an error, as it may come from a variable that is meant for `serve`.
            typer.echo(f"Ignoring --{flag}, which only the server itself can take.", err=True)
        remote = RemoteModel(server.base_url, server.api_key, server.timeout, extra_body)
        setup = {"model": model or remote.only_model(), "base_url": remote.address, **asking}
        return Target(setup, lambda: remote)
    if model is None:
        raise EdgeserveError("There is nothing to test. Give --model smollm2, or a server's --base-url.")
    if server.concurrency > 1:
        raise EdgeserveError("A model in this process takes one request at a time. Leave out --concurrency.")
    if flags.draft not in (None, "none") and flags.speculate is Switch.OFF:
        typer.echo("Ignoring --draft, which needs --speculate on.", err=True)
    return Target({"model": model, **loading, **asking}, partial(_load, model, flags, extra_body))


def _load(model: str, flags: LoadFlags, extra_body: Json) -> Model:
    from edgeserve.cli.loading import load  # llama.cpp, which testing a server does not need
    from edgeserve.verify.local import LocalModel

    loaded = load(model, flags)
    return LocalModel(loaded.engine, loaded.name, extra_body)
