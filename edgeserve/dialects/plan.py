"""What one turn may hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from edgeserve.grammar import CompiledSchema


class Start(Enum):
    """Where in the turn the prompt leaves off."""

    BEFORE_REASONING = auto()  # which the model may skip
    IN_REASONING = auto()
    BEFORE_TEXT = auto()
    IN_TEXT = auto()


@dataclass(frozen=True)
class Plan:
    start: Start
    #: The tools that may be called, each with the schema of its arguments.
    tools: Mapping[str, CompiledSchema] = field(default_factory=dict)
    #: Those that are not held to it, and take any object.
    loose: frozenset[str] = frozenset()
    must_call: bool = False
    parallel: bool = True
    #: Whether call markup is kept out of the text. Without tools in the request it is plain text.
    reserves_calls: bool = False
    answer: CompiledSchema | None = None
    #: The names of all the request's tools, whether or not they may be called.
    declared: frozenset[str] = frozenset()

    @property
    def is_forced(self) -> bool:
        """Whether the turn cannot be free text."""
        return self.must_call or self.answer is not None

    def keys_of(self, tool: str) -> tuple[str, ...]:
        return self.tools[tool].declared_keys(()) if tool in self.tools else ()
