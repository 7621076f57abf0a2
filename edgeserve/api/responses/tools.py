"""The tools of a Responses request: functions, custom tools, and namespaces of both."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from edgeserve.api.body import Lenient
from edgeserve.api.responses import raw_text
from edgeserve.api.tool_definition import ToolDefinition
from edgeserve.conversation import Tool
from edgeserve.dialects.rendering import paragraphs
from edgeserve.errors import RequestError
from edgeserve.grammar.lark import lark_pattern, regex_pattern
from edgeserve.grammar.regular.syntax import PatternError

#: OpenAI runs these tools itself. Codex offers them unasked, so they and their items are left out.
HOSTED = ("web_search", "image_generation", "tool_search")

_RAW = "The tool's input as plain text, with nothing around it."
_RULED = {"lark": "It must follow this Lark grammar:", "regex": "It must match this regular expression:"}


def flat_name(namespace: str, name: str) -> str:
    """What the model calls a tool, since no family knows namespaces."""
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class Function(ToolDefinition):
    type: Literal["function"]


class _FreeText(Lenient):
    type: Literal["text"] = "text"


class _Grammar(Lenient):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str = Field(max_length=2**15)


class Custom(Lenient):
    type: Literal["custom"]
    name: str
    description: str | None = None
    format: _FreeText | _Grammar = Field(default=_FreeText(), discriminator="type")

    def as_tool(self, name: str) -> Tool:
        if isinstance(self.format, _FreeText):
            return Tool(name, self.description, raw_text.schema(description=_RAW), strict=True)
        syntax, definition = self.format.syntax, self.format.definition
        try:
            pattern = lark_pattern(definition) if syntax == "lark" else regex_pattern(definition)
        except PatternError as error:
            message = f"The grammar of the tool {name[:80]!r} is unusable: {error}. Change or drop it."
            raise RequestError(message, "tools") from error
        shown = raw_text.schema(description=f"{_RAW} {_RULED[syntax]}\n{definition}")
        return Tool(name, self.description, shown, strict=True, narrowed=raw_text.schema(pattern=pattern))


class Namespace(Lenient):
    type: Literal["namespace"]
    name: str = Field(max_length=256)  # each member repeats it
    description: str = ""
    tools: list[Annotated[Function | Custom, Field(discriminator="type")]]


class Hosted(Lenient):
    type: Literal["hosted"]


def _sorted_by_type(tool: Any) -> Any:
    if not isinstance(tool, dict) or tool.get("type") in ("custom", "namespace"):
        return tool
    if str(tool.get("type")).startswith(HOSTED):
        return {"type": "hosted"}
    if tool.get("type") != "function":
        raise ValueError("only function, custom and namespace tools can be served, so leave this one out")
    if "function" in tool and "name" not in tool:
        raise ValueError("this API has no `function` object, so move its fields up beside `type`")
    return tool


Declared: TypeAlias = Annotated[
    Function | Custom | Namespace | Hosted, Field(discriminator="type"), BeforeValidator(_sorted_by_type)
]


@dataclass(frozen=True)
class Member:
    """A tool that can be called, and the namespace that it is in."""

    tool: Function | Custom
    namespace: str = ""

    @property
    def flat_name(self) -> str:
        return flat_name(self.namespace, self.tool.name)


def members(declared: Declared) -> Iterator[Member]:
    if isinstance(declared, Function | Custom):
        yield Member(declared)
    elif isinstance(declared, Namespace):
        for at, tool in enumerate(declared.tools):
            if at == 0 and declared.description:  # once, since it may be long
                about = f"About all {flat_name(declared.name, '*')} tools: {declared.description}"
                tool = tool.model_copy(update={"description": paragraphs([tool.description or "", about])})
            yield Member(tool, declared.name)
