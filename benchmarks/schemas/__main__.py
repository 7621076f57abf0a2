"""python -m benchmarks.schemas [coverage|speed] [--every N]. It needs the `bench` extra and ../shared."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.schemas import coverage, speed
from benchmarks.schemas.compilers import BINDINGS, GUIDANCE, NAMES, OURS, Compilers
from edgeserve.hub import resolve
from edgeserve.runtime import LlamaTokenizer
from tests.grammar.corpora import maskbench, standard_suite, tool_schemas

_TOOL_SOURCES = ("BFCL", "Glaive", "MCP")
_TIMED_EVERY = 20


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.schemas")
    parser.add_argument("part", nargs="?", choices=["coverage", "speed"], help="run only this part")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one MaskBench schema in N")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[3] / "shared", metavar="FOLDER")
    options = parser.parse_args()
    if not (options.shared / "corpora").is_dir():
        parser.error(f"there are no corpora in {options.shared}; name their parent folder with --shared")
    compilers = Compilers(LlamaTokenizer.load(resolve("smollm2:135m")))
    if options.part != "coverage":
        _print_speed(compilers, options.shared, options.every)
    if options.part != "speed":
        _print_coverage(compilers, options.shared, options.every)


def _print_coverage(compilers: Compilers, shared: Path, every: int) -> None:
    corpora = {
        "MaskBench": lambda: maskbench(shared, every),
        "The standard's suite": lambda: standard_suite(shared),
        "Tool schemas": tool_schemas,
    }
    for title, cases in corpora.items():
        _print_heading(title, "share", *coverage.OUTCOMES)
        for name in NAMES:
            counts = coverage.tally(compilers, name, cases())
            share = f"{counts[coverage.PASS] / counts.total():.1%}"
            _print_row([name, share, *(f"{counts[outcome]:,}" for outcome in coverage.OUTCOMES)])


def _print_speed(compilers: Compilers, shared: Path, every: int) -> None:
    schemas = [case.schema for case in maskbench(shared, every) if case.name.startswith(_TOOL_SOURCES)]
    hundred = schemas[:: max(1, len(schemas) // 100)][:100]
    first, again = speed.tools_time(hundred), speed.tools_time(hundred)
    print(f"One grammar for {len(hundred)} tools: {first:.0f} ms, and {again:.0f} ms once they are cached")
    _print_heading("ms", "count", "median", "mean", "99th percentile")
    _print_times("compiling a BFCL, Glaive or MCP schema", speed.compile_times(schemas))
    times = speed.token_times(compilers, maskbench(shared, every * _TIMED_EVERY))
    _print_times(f"a token: {OURS}, {speed.CANDIDATES} candidates", times[OURS])
    for name in (BINDINGS, GUIDANCE):
        _print_times(f"a token: {name}, whole vocabulary", times[name])


def _print_times(label: str, times: list[float]) -> None:
    figures = np.median(times), np.mean(times), np.percentile(times, 99)
    _print_row([label, f"{len(times):,}", *(f"{figure:.2f}" for figure in figures)])


def _print_heading(*cells: str) -> None:
    print()
    _print_row(cells)
    _print_row(["---"] * len(cells))


def _print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


main()
