"""Finds the schemas in a file: a schema, tools in any client's spelling, a request, or an MCP tool list."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeserve.errors import EdgeserveError
from edgeserve.json_values import at

if TYPE_CHECKING:
    from edgeserve.grammar import CompiledSchema

SchemaFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        allow_dash=True,
        help="A JSON Schema, a list of tools, a request or an MCP tools/list result; - reads standard input.",
    ),
]

_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema")
_ANSWER_PATHS = (("response_format", "json_schema"), ("text", "format"), ("output_config", "format"))
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


@dataclass(frozen=True)
class SchemaEntry:
    name: str
    schema: Any
    #: Where the schema is in the file.
    pointer: str
    is_tool: bool
    strict: bool = False

    def compile(self) -> CompiledSchema:
        """As the server would."""
        from edgeserve.grammar import LenientSchema, compile_arguments, compile_output, compile_schema

        if self.is_tool:
            return compile_arguments(self.schema if self.strict else LenientSchema(self.schema))
        return compile_output(self.schema) if self.pointer else compile_schema(self.schema)


def read_entries(path: Path) -> list[SchemaEntry]:
    return entries_in(read_json(path), path)


def entries_in(document: Any, path: Path) -> list[SchemaEntry]:
    entries = list(_entries(document, ""))
    if not entries:
        raise EdgeserveError(f"{path} holds no tools and no schema. Pass a file that has one.")
    return entries


def read_json(path: Path) -> Any:
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return json.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise EdgeserveError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise EdgeserveError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise EdgeserveError(f"{path} is not JSON: {error.msg} ({place}). Correct it there.") from None
    except (RecursionError, ValueError):
        raise EdgeserveError(f"{path} nests too deeply or holds too long a number. Simplify it.") from None


def _entries(document: Any, pointer: str) -> Iterator[SchemaEntry]:
    if isinstance(document, list):
        for index, tool in enumerate(document):
            yield from _tool(tool, f"{pointer}/{index}")
    elif not isinstance(document, dict):
        yield SchemaEntry("schema", document, pointer, is_tool=False)
    elif "jsonrpc" in document or isinstance(at(document, "result", "tools"), list):
        yield from _entries(at(document, "result", "tools") or [], "/result/tools")
    elif "function" in document or document.get("type") == "function" or _schema_field(document):
        yield from _tool(document, pointer)
    elif not document.keys().isdisjoint(("tools", "functions", "messages", "input", "response_format")):
        for field in ("tools", "functions"):
            if document.get(field) is not None:
                yield from _tools(document[field], f"{pointer}/{field}")
        for path in _ANSWER_PATHS:
            if (schema := at(document, *path, "schema")) is not None:
                yield SchemaEntry(path[0], schema, "/".join([pointer, *path, "schema"]), is_tool=False)
    else:
        yield SchemaEntry("schema", document, pointer, is_tool=False)


def _tools(tools: Any, pointer: str) -> Iterator[SchemaEntry]:
    if not isinstance(tools, list):
        raise EdgeserveError(f"#{pointer} is not a list. Put the tools in [ ].")
    return _entries(tools, pointer)


def _tool(tool: Any, pointer: str) -> Iterator[SchemaEntry]:
    if isinstance(at(tool, "function"), dict):
        tool, pointer = tool["function"], f"{pointer}/function"
    kind, strict = at(tool, "type"), at(tool, "strict") is True
    if kind == "namespace":
        yield from _tools(tool.get("tools"), f"{pointer}/tools")
    elif field := _schema_field(tool):
        yield SchemaEntry(tool["name"], tool[field], f"{pointer}/{field}", is_tool=True, strict=strict)
    elif kind in (None, "function"):  # any other kind is run by its provider, and has no schema
        if not isinstance(at(tool, "name"), str):
            raise EdgeserveError(f"The tool at #{pointer} has no name. Give it one.")
        yield SchemaEntry(tool["name"], _NO_ARGUMENTS, pointer, is_tool=True, strict=strict)


def _schema_field(tool: Any) -> str | None:
    if not isinstance(at(tool, "name"), str):
        return None
    return next((field for field in _SCHEMA_FIELDS if tool.get(field) is not None), None)
