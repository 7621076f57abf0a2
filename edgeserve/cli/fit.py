"""`edgeserve fit`."""

from typing import Annotated

from edgeserve.cli.options import Flags, ModelArgument
from edgeserve.config import Config


def fit(model: ModelArgument, config: Annotated[Config, Flags("fit")]) -> None:
    """Show how a model would be laid out in memory, without loading or downloading its weights."""
    from edgeserve.fit import OnImaginedGpus, Profile, RoughProfile, Search, describe
    from edgeserve.fit.fitting import budget_for, draft_of, overrides_for, plan_for
    from edgeserve.hub import Memory, estimate_for, find, shown
    from edgeserve.runtime import DryRun

    budget = budget_for(config, may_imagine=True)
    imagined = any(device.handle is None for device in budget.devices)

    def profile(title: str, name: str, memory: Memory) -> Profile:
        if path := find(name, lambda: memory):
            print(f"{title:8}{shown(name)}{' (the GPU is imagined: an estimate)' if imagined else ''}")
            return OnImaginedGpus(DryRun(path)) if imagined else DryRun(path)
        estimate = estimate_for(name, memory)
        print(f"{title:8}{shown(name)} in {estimate.quantization} (not downloaded: a rough estimate)")
        return OnImaginedGpus(RoughProfile(estimate))

    memory = Memory.of(budget.devices)
    target, draft_name = profile("Model", model, memory), draft_of(model, config)
    for_draft = memory if config.draft else Memory(0, 0)  # the catalogue's draft comes in its smallest size
    draft = profile("Draft", draft_name, for_draft) if draft_name else None
    print(f"Device  {describe(plan_for(Search(target, draft, budget, overrides_for(config, budget))))}")
