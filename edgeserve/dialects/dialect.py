"""What a model family's module provides, and what it is given to render."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from edgeserve.conversation import Conversation
from edgeserve.dialects.shape import Shape
from edgeserve.dialects.template import Template


@dataclass(frozen=True)
class Dialect:
    name: str
    shape: Shape
    #: The prompt up to the assistant's turn. The conversation is tidy (see `chat.history`), and its
    #: text is guarded: it holds no marker, whatever is done with it.
    render: Callable[[Conversation, Template], str]
    #: The maker's values, as fields of `decode.Sampling`.
    sampling: Mapping[str, float] = field(default_factory=dict)
    #: Those that replace them while the model reasons.
    reasoning_sampling: Mapping[str, float] = field(default_factory=dict)
    #: Whether `render` tells the model its effort. If not, a low effort becomes a token budget.
    states_effort: bool = False
    #: Whether the model writes nothing but calls while it sees tools. A turn without one is then
    #: asked for again, without them.
    only_calls: bool = False
    #: What such a model writes, besides an empty list of calls, when it makes none.
    refusals: tuple[str, ...] = ()
    #: Whether tool results stand inside the assistant's turn, so that no empty reasoning follows them.
    resumes_after_results: bool = False
    #: Whether `render` shows a system message's tools where it stands. If not, it is given no such message.
    has_late_tools: bool = False
    #: The token that ends a turn, if llama.cpp may not know it for one.
    end_marker: str = ""
    #: Markers that `render` writes, besides the template's and the shape's.
    prompt_markers: tuple[str, ...] = ()
