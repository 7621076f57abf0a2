"""What to generate."""

from collections.abc import Callable
from dataclasses import dataclass, field

from edgeserve.decode.outline import Outline
from edgeserve.decode.protocols import Matcher
from edgeserve.decode.sampling import Sampling


@dataclass(frozen=True)
class Task:
    prompt: list[int]
    limit: int  # on the output
    sampling: Sampling
    end_tokens: frozenset[int]
    #: The grammar at the start of the output. Decoding leaves it unmoved.
    matcher: Matcher | None = None
    outline: Outline = field(default_factory=Outline)
    speculate: bool = True
    cache_prompt: bool = True
    #: Asked between passes.
    cancelled: Callable[[], bool] = lambda: False
