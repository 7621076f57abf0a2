"""How long a schema takes to compile, and its grammar to check a token."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from benchmarks.schemas.compilers import BINDINGS, GUIDANCE, OURS, Compilers, Gbnf, Guidance
from edgeserve.grammar import SchemaError, compile_arguments, compile_schema, one_of, to_gbnf
from tests.grammar.corpora import Case, as_text

CANDIDATES = 64
#: A whole-vocabulary mask is so slow that only one token in this many is timed, the same for all.
STRIDE = 5


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def compile_times(schemas: list[Any]) -> list[float]:
    """From a schema that has not been seen to its GBNF."""

    def to_text(schema: Any) -> None:
        with suppress(SchemaError):
            _ = compile_schema(schema).gbnf

    return [milliseconds(partial(to_text, schema)) for schema in schemas]


def tools_time(schemas: list[Any]) -> float:
    """From tools' schemas to one grammar for them all."""

    def to_text() -> None:
        tools = {}
        for index, schema in enumerate(schemas):
            with suppress(SchemaError):
                tools[f"tool_{index}"] = compile_arguments(schema).root
        to_gbnf(one_of(tools))

    return milliseconds(to_text)


def token_times(compilers: Compilers, cases: Iterable[Case]) -> dict[str, list[float]]:
    """To find what may come next and take one token, over the valid instances that all three take."""
    runs = list(_common_ground(compilers, cases))
    # A model's likely tokens are ones that occur in such text, and those are the costly ones to check.
    pool = np.concatenate([tokens for *_, tokens in runs])
    everything = np.arange(compilers.tokenizer.size)
    rng = np.random.default_rng(0)
    times: dict[str, list[float]] = {OURS: [], BINDINGS: [], GUIDANCE: []}
    for our_grammar, their_grammar, guidance, tokens in runs:
        ours, theirs = our_grammar.start.clone(), their_grammar.start.clone()
        guide = guidance.start.deep_copy()
        for position, token in enumerate(tokens):
            candidates = np.append(rng.choice(pool, CANDIDATES - 1), token)
            steps = {
                OURS: (partial(ours.allows, candidates), ours.accept),
                BINDINGS: (partial(theirs.allows, everything), theirs.accept),
                GUIDANCE: (guide.compute_bitmask, guide.consume_token),
            }
            for name, (check, accept) in steps.items():
                if position % STRIDE == len(tokens) % STRIDE:
                    times[name].append(milliseconds(check) + milliseconds(partial(accept, token)))
                else:
                    accept(token)
    return times


def _common_ground(
    compilers: Compilers, cases: Iterable[Case]
) -> Iterator[tuple[Gbnf, Gbnf, Guidance, list[int]]]:
    for case in cases:
        try:
            grammars = (
                compilers.ours(case.schema),
                compilers.bindings(case.schema),
                compilers.guidance(case.schema),
            )
        except Exception:  # the coverage table counts these
            continue
        for tokens in (compilers.tokenizer.encode(as_text(value)) for value in case.valid):
            if all(grammar.takes(tokens) for grammar in grammars):
                yield *grammars, tokens
