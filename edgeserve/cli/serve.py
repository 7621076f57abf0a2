"""`edgeserve serve`."""

import json
import logging
import math
import signal
import socket
from ipaddress import ip_address
from typing import Annotated

import typer

from edgeserve.cli.cache import prompt_cache_folder
from edgeserve.cli.load_flags import LoadFlags
from edgeserve.cli.serve_flags import (
    AccessFlags,
    IdleUnloadOption,
    LogPromptsOption,
    ReasoningBudgetOption,
    SamplingFlags,
)
from edgeserve.errors import EdgeserveError

_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_EXAMPLE = {
    "messages": [{"role": "user", "content": "What is the weather in Oslo?"}],
    "tools": [{"type": "function", "function": {"name": "get_weather", "parameters": _CITY}}],
}
_OptionalModel = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODEL]",
        help="A name from `edgeserve models`, owner/repository[:QUANT], or a GGUF file. "
        "[default: offer the best that fits]",
    ),
]


def serve(
    *,
    model: _OptionalModel = None,
    access: AccessFlags,
    flags: LoadFlags,
    sampling: SamplingFlags,
    reasoning_budget: ReasoningBudgetOption = -1,
    idle_unload: IdleUnloadOption = None,
    log_prompts: LogPromptsOption = False,
) -> None:
    """Serve a model behind an OpenAI-compatible endpoint."""
    # Python could not act on Ctrl-C inside a long native call, and no step here minds being killed.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from edgeserve.api import bind, create_app, listen, run
    from edgeserve.api.guard import Access, guarded
    from edgeserve.builds import gpu_warning
    from edgeserve.chat import PROMPT_LOG, Defaults, Worker
    from edgeserve.cli.choosing import choose_model
    from edgeserve.cli.loading import obtain, planner_for
    from edgeserve.cli.model_process import start, start_logging, supervise
    from edgeserve.runtime import IsolatedVocabulary

    start_logging()
    PROMPT_LOG.setLevel(logging.DEBUG if log_prompts else logging.INFO)
    listener = bind(access.host, access.port)  # first, so that a busy port is reported before the model loads
    beyond_loopback = not ip_address(listener.getsockname()[0]).is_loopback
    _require_key_if_open(access, beyond_loopback)

    if warning := gpu_warning():
        logging.getLogger(__name__).warning("%s", warning)
    model = model or choose_model(flags)
    path = obtain(model, flags)
    child = start(model, flags)
    vocabulary = IsolatedVocabulary(path)  # while the child loads
    supervisor, ready = supervise(child, model, flags, path)
    planner = planner_for(model, vocabulary, ready.capacity, flags)

    defaults = Defaults(sampling.given(), None if reasoning_budget < 0 else reasoning_budget)
    worker = Worker(planner, supervisor, defaults, idle_unload or math.inf)
    hosts = [access.host, *(access.allow_host or ())]
    allowed = Access(access.api_key, hosts, access.allow_origin or (), beyond_loopback)
    app = guarded(create_app(worker, ready.name, ready.capacity, ready.plan, supervisor.is_healthy), allowed)
    listen(listener)
    url = _url(listener)
    key = ' -H "Authorization: Bearer $EDGESERVE_API_KEY"' if access.api_key else ""
    print(
        f"\nURL     {url}{' (and from other machines)' if beyond_loopback else ''}",
        f"Model   {ready.name} ({planner.dialect.name} dialect, {ready.capacity} tokens of context)",
        f"Draft   {ready.draft}",
        f"Device  {ready.device}",
        f"Cache   {_disk_cache_notice(flags)}",
        f"\nTry it in a browser at {url.removesuffix('v1')}, or with:",
        f"curl {url}/chat/completions{key} -H 'Content-Type: application/json' -d '{json.dumps(_EXAMPLE)}'\n",
        sep="\n",
        flush=True,
    )
    run(app, listener, on_exit=worker.stop)
    worker.join()


def _require_key_if_open(access: AccessFlags, beyond_loopback: bool) -> None:
    hosts, origins = access.allow_host or (), access.allow_origin or ()
    openings = {
        f"--host {access.host}, anyone who can reach this machine": beyond_loopback,
        "--allow-host '*', any web page": "*" in hosts,
        "--allow-origin '*', any web page": "*" in origins,
        "--allow-origin null, any web page": "null" in origins,  # which is a sandboxed frame's origin
    }
    for opening, is_open in openings.items():
        if is_open and not (access.api_key or access.allow_keyless):
            raise EdgeserveError(
                f"With {opening} could use the model. "
                "Set --api-key (or EDGESERVE_API_KEY), or add --allow-keyless."
            )


def _disk_cache_notice(flags: LoadFlags) -> str:
    if not flags.cache_disk:
        return "no prompts are saved to disk"
    return (
        f"long prompts are saved to disk, in {prompt_cache_folder()}\n"
        "        (--cache-disk 0 turns this off, and `edgeserve cache --clear` deletes them)"
    )


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
