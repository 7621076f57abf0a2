"""What is kept of a request that the model has worked on. It holds none of the client's text."""

import time
from dataclasses import dataclass, field
from typing import Literal

from edgeserve.events import FinishReason, Usage


@dataclass(frozen=True)
class Served:
    outcome: FinishReason | Literal["cancelled", "failed"]
    waited: float  # seconds in the queue
    usage: Usage | None = None
    ended: float = field(default_factory=time.time)

    def __str__(self) -> str:
        opening = f"{self.outcome}: waited {self.waited:.1f} s"
        if not (usage := self.usage):
            return opening
        recoveries = {"repairs": usage.repairs, "retries": usage.retries}
        kinds = (
            f"; {name}: {', '.join(each.kind for each in found)}"
            for name, found in recoveries.items()
            if found
        )
        return (
            f"{opening}, read {usage.prompt_tokens} tokens ({usage.cached_tokens} cached) "
            f"in {usage.prompt_seconds:.1f} s, wrote {usage.output_tokens} in {usage.passes} passes "
            f"at {usage.output_tokens / max(usage.output_seconds, 1e-9):.1f} a second{''.join(kinds)}"
        )
