"""From a config and the machine to a search, and from its plan to contexts."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edgeserve.child import apart
from edgeserve.config import Config
from edgeserve.errors import EdgeserveError, ModelError
from edgeserve.fit import (
    GIB,
    Budget,
    MemoryPlan,
    Overrides,
    Search,
    Setup,
    size_of,
    warnings_about,
    what_would_fit,
)
from edgeserve.hub import Memory, entry_for
from edgeserve.progress import progress
from edgeserve.runtime import AllocationError, Device, DryRun, LlamaContext, Model, devices, worker_devices

_MOST_GPUS = 15  # ggml's scheduler takes 16 devices
_STEP_DOWN = 0.85
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    target: LlamaContext
    draft: LlamaContext | None
    plan: MemoryPlan
    spare_ram: int


def load_fitted(target: Path, draft: Path | None, config: Config) -> Fitted:
    budget = budget_for(config)
    search = Search(DryRun(target), DryRun(draft) if draft else None, budget, overrides_for(config, budget))
    while True:
        plan = plan_for(search)
        try:
            contexts = _open(target, plan.target), _open(draft, plan.draft) if draft and plan.draft else None
            return Fitted(*contexts, plan, search.budget.less(plan.totals).room[0])
        except AllocationError as error:
            search = _stepped_down(search, plan, error.buffer)


def plan_for(search: Search) -> MemoryPlan:
    if not (plan := search.best()):
        raise ModelError(what_would_fit(search))
    for sacrifice in warnings_about(search, plan):
        _log.warning("%s", sacrifice)
    return plan


def draft_of(model: str, config: Config) -> str | None:
    if config.draft is None and (entry := entry_for(model)):
        return entry.draft
    return None if config.draft == "none" else config.draft


def memory_for(config: Config) -> Memory:
    """What to choose a quantization for. This process is left holding no VRAM and no worker."""
    if not (config.vram or config.ram or config.rpc):
        return Memory.here()
    return apart(partial(_memory, config))


def budget_for(config: Config, may_imagine: bool = False) -> Budget:
    cpu, *local = devices()
    # Workers go first, so that the output layer, whose logits are large, stays on this machine.
    gpus = [*worker_devices(workers_of(config)), *local]
    if len(gpus) > _MOST_GPUS:
        raise EdgeserveError(
            f"llama.cpp can use {_MOST_GPUS} GPUs, not {len(gpus)}. Give --rpc fewer workers."
        )
    if config.ram:
        cpu = _sized(cpu, round(float(config.ram) * GIB))
    if config.vram:
        sizes = [round(size * GIB) for size in _numbers(config.vram)]
        if not any(sizes):
            gpus = []
        elif may_imagine and len(sizes) != len(gpus):
            gpus = [Device("gpu", "GPU", size, size) for size in sizes]
        else:
            _require_one_each("--vram", len(sizes), gpus)
            gpus = [_sized(gpu, size) for gpu, size in zip(gpus, sizes, strict=True)]
    return Budget.of([cpu, *gpus])


def overrides_for(config: Config, budget: Budget) -> Overrides:
    split = _numbers(config.tensor_split) if config.tensor_split else ()
    if split:
        _require_one_each("--tensor-split", len(split), list(budget.devices[1:]))
    return Overrides(
        n_ctx=config.ctx,
        gpu_layers=config.gpu_layers,
        cpu_moe=config.n_cpu_moe,
        tensor_split=split if any(split) else None,
        batch_size=config.ubatch_size,
        key_type=config.cache_type_k and str(config.cache_type_k),
        value_type=config.cache_type_v and str(config.cache_type_v),
        draft_gpu_layers=config.gpu_layers_draft,
        flash_attention=str(config.flash_attn),
        threads=config.threads,
    )


def _memory(config: Config) -> Memory:
    return Memory.of(budget_for(config).devices)


def _open(path: Path, setup: Setup) -> LlamaContext:
    with progress(f"Loading {path.name}") as report:
        model = Model(path, setup.placement, report)
    if 0 < model.trained_context < setup.n_ctx:
        _log.warning("The model was trained on %d tokens: it may ramble beyond them.", model.trained_context)
    return LlamaContext(model, setup.n_ctx, setup.settings)


def _stepped_down(search: Search, plan: MemoryPlan, failed_buffer: str) -> Search:
    budget = search.budget
    owners = (setup.placement.owner(failed_buffer) for setup in (plan.target, plan.draft) if setup)
    index = max(owners)
    asked = plan.totals[index] if index else budget.ram_for(plan.totals)
    room = int(asked * _STEP_DOWN)
    name = budget.devices[index].name if index else "RAM"
    _log.warning("%s had no room for %s after all. Stepping down to %s.", name, size_of(asked), size_of(room))
    return replace(search, budget=budget.with_room(index, room))


def _sized(device: Device, size: int) -> Device:
    return replace(device, free=size, total=size)


def _require_one_each(flag: str, count: int, gpus: list[Device]) -> None:
    if count != len(gpus):
        found = ", ".join(gpu.name for gpu in gpus) or "there is none (see `edgeserve doctor`)"
        raise EdgeserveError(f"{flag} needs one number for each GPU, and has {count}. The GPUs: {found}.")


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def workers_of(config: Config) -> list[tuple[str, int]]:
    addresses = [each.strip().partition(":") for each in config.rpc.split(",")] if config.rpc else []
    return [(host, int(port)) for host, _, port in addresses]
