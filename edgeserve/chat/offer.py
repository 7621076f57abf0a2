"""What a conversation lets the model write: its tools and answer format, checked and compiled."""

import logging
import re
from functools import lru_cache

from edgeserve.conversation import Conversation, Strictness, Tool
from edgeserve.dialects import Markers, Plan, Start, arguments_schema
from edgeserve.dialects.shape import Shape
from edgeserve.errors import RequestError
from edgeserve.grammar import CompiledSchema, Ignored, Lenient, SchemaError, compile_answer
from edgeserve.printable import printable

_log = logging.getLogger(__name__)

# Every call format can spell such a name as it is.
_TOOL_NAME = re.compile(r'(?! )[^\x00-\x1f"\\<>&]{1,256}(?<! )')
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_LONGEST_WARNING = 2_000


def plan_turn(
    conversation: Conversation, strictness: Strictness, shape: Shape, markers: Markers, start: Start
) -> Plan:
    _check_choice(conversation)
    offered = {
        index: tool
        for index, tool in enumerate(conversation.tools)
        if conversation.tool_choice != "none" and conversation.only_tool in (None, tool.name)
    }
    return Plan(
        start,
        tools={tool.name: _arguments(tool, index, shape, markers) for index, tool in offered.items()},
        loose=frozenset(
            tool.name
            for tool in offered.values()
            if strictness is not Strictness.PARAMETER and not tool.strict
        ),
        must_call=conversation.tool_choice == "required",
        parallel=conversation.parallel_calls and conversation.only_tool is None,
        reserves_calls=bool(conversation.tools),
        answer=_answer(conversation),
    )


def _check_choice(conversation: Conversation) -> None:
    names: set[str] = set()
    for index, tool in enumerate(conversation.tools):
        if tool.name in names:
            raise RequestError(f"Two tools are named {tool.name!r}. Rename one.", f"tools[{index}]")
        if not _TOOL_NAME.fullmatch(tool.name):
            raise RequestError(
                f"The tool name {tool.name[:80]!r} cannot be written in a call. Use 1 to 256 characters, "
                'without " \\ < > &, control characters or spaces at its ends.',
                f"tools[{index}]",
            )
        names.add(tool.name)
    if conversation.only_tool is not None and conversation.only_tool not in names:
        raise RequestError(
            f"tool_choice names {conversation.only_tool!r}, which is not in tools. Declare it.",
            "tool_choice",
        )
    if conversation.tool_choice == "required" and not names:
        raise RequestError("tool_choice is 'required', but there are no tools. Declare one.", "tool_choice")
    may_call = names and conversation.tool_choice != "none"
    if conversation.answer_grammar is not None and (may_call or conversation.answer_schema is not None):
        raise RequestError(
            "grammar cannot be combined with tools or response_format. Send one of them.", "grammar"
        )


def _arguments(tool: Tool, index: int, shape: Shape, markers: Markers) -> CompiledSchema:
    schema = tool.narrowed or (_NO_ARGUMENTS if tool.parameters is None else tool.parameters)
    try:
        compiled = arguments_schema(schema if tool.strict else Lenient(schema), shape, markers)
    except SchemaError as error:
        message = f"The {'strict ' * tool.strict}tool {tool.name!r} has an unusable schema: {error}"
        raise RequestError(message, f"tools[{index}]") from error
    if compiled.ignored:
        _warn_once(tool.name, compiled.ignored)
    return compiled


@lru_cache(maxsize=4096)  # a client sends its tools again with every turn
def _warn_once(name: str, ignored: tuple[Ignored, ...]) -> None:
    flaws = printable("; ".join(f"#{flaw.pointer}: {flaw.reason}" for flaw in ignored)[:_LONGEST_WARNING])
    _log.warning(
        "Tool %r has a flawed schema. These keywords are ignored, and the rest is enforced: %s", name, flaws
    )


def _answer(conversation: Conversation) -> CompiledSchema | None:
    if conversation.answer_schema is None:
        return None
    try:
        return compile_answer(conversation.answer_schema)
    except SchemaError as error:
        raise RequestError(f"The answer's schema is unusable: {error}", "response_format") from error
