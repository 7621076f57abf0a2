"""A request from a file, taken as far as it can go without a model's weights."""

import json
import sys
from pathlib import Path
from typing import Any

from edgeserve.api.body import parse_body
from edgeserve.api.chat_request import ChatRequest
from edgeserve.chat import Planner
from edgeserve.chat.offer import plan_turn
from edgeserve.chat.prompt import write_prompt
from edgeserve.cli.load_flags import LoadFlags
from edgeserve.cli.loading import obtain, planner_for
from edgeserve.conversation import Conversation, Strictness
from edgeserve.dialects import CHATML, Dialect, Markers, Template, turn_gbnf
from edgeserve.runtime import Vocabulary


def as_conversation(request: Any) -> Conversation:
    return parse_body(json.dumps(request).encode(), ChatRequest).conversation()


def planner_alone(model: str, dialect: str | None, template: Path | None = None) -> Planner:
    flags = LoadFlags(draft="none", dialect=dialect, chat_template=template)
    return planner_for(model, Vocabulary.load(obtain(model, flags)), sys.maxsize, flags)


def gbnf_for_family(conversation: Conversation, dialect: Dialect) -> str:
    """The turn's grammar with markers as text, which fits any vocabulary."""
    shape, markers = dialect.shape, Markers(dialect.shape, {})
    _, start = write_prompt(conversation, dialect, Template(CHATML))
    strictness = conversation.strictness or Strictness.PARAMETER
    return turn_gbnf(shape, markers, plan_turn(conversation, strictness, shape, markers, start))
