"""python -m benchmarks.speed [PART...]: edgeserve beside llama-server. docs/speed.md has the method."""

import argparse
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.speed import agent, overhead, projection, workloads
from benchmarks.speed.chart import chart
from benchmarks.speed.downloads import llama_server
from benchmarks.speed.race import race
from benchmarks.speed.servers import OURS, Contestants, cpu_features
from edgeserve.hub import resolve

_CALLS = 12
_RACES = {
    "calls": ("Tool calls (BFCL)", lambda: workloads.calls(_CALLS)),
    "edits": ("Rewriting code", workloads.edits),
    "edit-calls": ("Rewriting code in a call", workloads.edits_in_calls),
    "prose": ("Prose, temperature 0", lambda: workloads.prose(0)),
    "warm-prose": ("Prose, temperature 0.8", lambda: workloads.prose(0.8)),
    "prompts": ("Reading a cold prompt", lambda: workloads.cold_prompts(3)),
}
_ROUNDS = {"prose": 3, "warm-prose": 3}  # the gap there is smaller than one request's noise
_PARTS = [*_RACES, "agent", "projection", "overhead"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--llama-server", type=Path, metavar="FILE", help="a peer that is already built")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="where to draw the ratios")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(_PARTS)}")
    parts, model, draft = options.parts or _PARTS, resolve("smollm2"), resolve("smollm2:135m")

    if set(parts) & {*_RACES, "agent"}:
        peer = options.llama_server or llama_server(shlex.split(os.environ.get("CMAKE_ARGS", "")))
        print(f"llama-server was built with {cpu_features(peer)}")
        contestants = Contestants(peer, model, draft)
        ratios = _print_races(contestants, [part for part in parts if part in _RACES])
        if options.chart and ratios:
            options.chart.write_text(chart(ratios))
        if "agent" in parts:
            _print_agent(contestants)
    if "projection" in parts:
        _print_projection(model, draft)
    if "overhead" in parts:
        _heading("Output tokens", "ms outside a pass", "Share of a 20 ms pass")
        for length, seconds in overhead.seconds_a_pass([1000, 10_000]).items():
            _row([f"{length:,}", f"{1000 * seconds:.2f}", f"{seconds / overhead.PASS_SECONDS:.1%}"])


def _print_races(contestants: Contestants, parts: list[str]) -> dict[str, list[float]]:
    commands, ratios = contestants.commands(), {}
    if parts:
        _heading("Job", *commands, "Ratio to default", "Ratio to the best")
    for part in parts:
        title, requests = _RACES[part]
        # Drafting cannot make a peer read faster.
        entrants = dict(list(commands.items())[:3]) if part == "prompts" else commands
        result = race(entrants, requests(), _ROUNDS.get(part, 1))
        speeds = (f"{median(result.speeds[name]):.1f}" if name in entrants else "" for name in commands)
        ratios[title] = result.ratios(result.best_peer)
        _row([title, *speeds, _spread(result.ratios("default")), _spread(ratios[title])])
    return ratios


def _print_agent(contestants: Contestants) -> None:
    commands = contestants.commands()
    replays = {name: agent.replay(commands[name]) for name in (OURS, "no flash attention", "draft model")}
    events = (f"Read again after {event}" for event in replays[OURS].summary())
    _heading("Server", "Ten turns, s", "First eight, s", *events, "Peak MB")
    for name, replay in replays.items():
        times = (f"{sum(seconds):.1f}" for seconds in (replay.seconds, replay.seconds[:8]))
        _row([name, *times, *map(str, replay.summary().values()), f"{replay.peak_megabytes:,.0f}"])


def _print_projection(model: Path, draft: Path) -> None:
    drafters = ("grammar", "lookup", "model")
    _heading("Temperature", "Tokens a pass", *(f"{name.capitalize()}: kept of drafted" for name in drafters))
    for temperature, total in projection.flat_curve(model, draft, _CALLS, [0, 0.6, 1]).items():
        shares = (f"{total[f'{name} kept']} of {total[f'{name} drafted']}" for name in drafters)
        _row([str(temperature), f"{total['tokens'] / total['passes']:.1f}", *shares])


def _spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _heading(*titles: str) -> None:
    print()
    _row(titles)
    _row("---" for _ in titles)


def _row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
