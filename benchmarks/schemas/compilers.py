"""The compilers under comparison, each behind the engine that enforces its output."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Protocol

import llguidance
from llama_cpp.llama_grammar import json_schema_to_gbnf

from edgeserve.grammar import compile_schema
from edgeserve.runtime import LlamaTokenizer

OURS, BINDINGS, GUIDANCE, LENIENT = NAMES = (
    "edgeserve",
    "llama-cpp-python",
    "llguidance",
    "llguidance, lenient",
)


class Grammar(Protocol):
    #: Whether the compiler said that it left something out.
    has_warnings: bool

    def takes(self, tokens: list[int]) -> bool: ...


class Gbnf:
    def __init__(self, tokenizer: LlamaTokenizer, text: str, has_warnings: bool) -> None:
        self.start = tokenizer.matcher(text)
        self.has_warnings = has_warnings

    def takes(self, tokens: list[int]) -> bool:
        matcher = self.start.clone()
        try:
            for token in tokens:
                matcher.accept(token)
        except ValueError:
            return False
        return matcher.can_end


class Guidance:
    def __init__(self, tokenizer: llguidance.LLTokenizer, schema: Any, lenient: bool) -> None:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(
            json.dumps(schema), overrides={"lenient": lenient}
        )
        self.start = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        if self.start.is_error():
            raise ValueError(self.start.get_error())
        self.has_warnings = bool(self.start.get_grammar_warnings())

    def takes(self, tokens: list[int]) -> bool:
        matcher = self.start.deep_copy()
        return matcher.consume_tokens(tokens) and matcher.is_accepting()


class Compilers:
    def __init__(self, tokenizer: LlamaTokenizer) -> None:
        self.tokenizer = tokenizer
        self._tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Tokenizer(tokenizer)))
        self.by_name: dict[str, Callable[[Any], Grammar]] = {
            OURS: self.ours,
            BINDINGS: self.bindings,
            GUIDANCE: self.guidance,
            LENIENT: lambda schema: self.guidance(schema, lenient=True),
        }

    def ours(self, schema: Any) -> Gbnf:
        compiled = compile_schema(schema)
        return Gbnf(self.tokenizer, compiled.gbnf, bool(compiled.unenforced))

    def bindings(self, schema: Any) -> Gbnf:
        return Gbnf(self.tokenizer, json_schema_to_gbnf(json.dumps(schema)), has_warnings=False)

    def guidance(self, schema: Any, lenient: bool = False) -> Guidance:
        return Guidance(self._tokenizer, schema, lenient)


class _Tokenizer:
    """The same vocabulary, in the form that llguidance asks for."""

    def __init__(self, tokenizer: LlamaTokenizer) -> None:
        self._tokenizer = tokenizer
        self.tokens = tokenizer.pieces
        self.eos_token_id, self.bos_token_id = tokenizer.eos, tokenizer.bos
        self.special_token_ids = sorted(tokenizer.control_tokens)

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode(text.decode(errors="replace"))
