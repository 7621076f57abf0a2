"""Qwen and Hermes: each call in its own `<tool_call>` tag, as JSON or, in the later models, as XML."""

import logging
from functools import partial

from edgeserve.dialects import plain
from edgeserve.dialects.dialect import Dialect
from edgeserve.dialects.rendering import render_template
from edgeserve.dialects.shape import SPACED_THINK, Block, Calls, Parameters, Shape
from edgeserve.dialects.template import Template, TemplateError
from edgeserve.types import Conversation

_log = logging.getLogger(__name__)

_XML_CALLS = Calls(
    open="~",
    head="<tool_call>~\n<function=$name>\n",
    parameters=Parameters("<parameter=$key>\n", "\n</parameter>\n"),
    tail="~</function>\n</tool_call>~\n",
)


def _render(conversation: Conversation, template: Template, *, calls: Calls, opens_reasoning: bool) -> str:
    if template.shows_tools:
        try:
            return render_template(conversation, template)
        except TemplateError:  # Hermes's fails on a tool without a description, or a nullable type
            _log.warning("Describing the tools in plain words, as the template failed on this request")
    prompt = plain.render(conversation, template, calls)
    return prompt + "<think>\n" if opens_reasoning and "<think>" not in template.source else prompt


def _dialect(
    name: str, calls: Calls, reasoning: Block | None = None, *, opens_reasoning: bool = False
) -> Dialect:
    return Dialect(
        name,
        Shape(calls, reasoning),
        partial(_render, calls=calls, opens_reasoning=opens_reasoning),
        sampling={"temperature": 0.7, "top_p": 0.8, "top_k": 20},
        reasoning_sampling={"temperature": 0.6, "top_p": 0.95},
    )


HERMES = _dialect("hermes", plain.CALLS)
QWEN3 = _dialect("qwen3", plain.CALLS, SPACED_THINK)
QWEN3_CODER = _dialect("qwen3-coder", _XML_CALLS)
QWEN35 = _dialect("qwen3.5", _XML_CALLS, SPACED_THINK, opens_reasoning=True)
