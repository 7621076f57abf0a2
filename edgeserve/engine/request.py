"""What the engine is asked to generate. It is plain data, and can cross to another process."""

from dataclasses import dataclass

from edgeserve.engine.sampler import SamplingParams


@dataclass(frozen=True)
class GrammarHints:
    """What a grammar's text usually looks like where the grammar leaves a choice, for drafters."""

    names: tuple[str, ...] = ()  # of tools and keys, in declared order
    special_tokens: tuple[int, ...] = ()  # those that the grammar names
    opener: str = ""  # text that leads from free text into markup
    # Characters that stand next to a name:
    before_name: str = '"'
    after_name: str = '":'
    before_raw_string: str = ""  # the markup after which a string stands without quotes


@dataclass(frozen=True)
class GenerationRequest:
    prompt: list[int]
    max_tokens: int
    sampling: SamplingParams
    end_tokens: frozenset[int]
    gbnf: str | None = None
    hints: GrammarHints = GrammarHints()
    speculate: bool = True
    cache_prompt: bool = True
    #: Places in the prompt at which another conversation may well differ, the likeliest first.
    boundaries: tuple[int, ...] = ()
