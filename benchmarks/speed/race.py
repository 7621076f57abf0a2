"""Speed beside llama-server: each request goes to every server in turn, in a rotating order."""

from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.speed.servers import OURS, Server, started
from benchmarks.speed.workloads import Request


@dataclass(frozen=True)
class Result:
    speeds: dict[str, list[float]]  # tokens a second, by server and request

    def ratios(self, peer: str) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.speeds[OURS], self.speeds[peer], strict=True)]

    @property
    def best_peer(self) -> str:
        """The setting that we compare worst with."""
        return min(self.speeds.keys() - {OURS}, key=lambda peer: median(self.ratios(peer)))


def race(commands: dict[str, list[Any]], requests: list[Request], rounds: int) -> Result:
    """Servers start afresh each round, so whatever ours must learn about the job, it learns on the clock."""
    speeds: dict[str, list[float]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(rounds):
        with ExitStack() as stack:
            servers = {name: stack.enter_context(started(command)) for name, command in commands.items()}
            for request in requests:
                for name in order:
                    with servers[name].awake():
                        speeds[name].append(_speed(servers[name], request))
                order = [*order[1:], order[0]]
    return Result(speeds)


def _speed(server: Server, request: Request) -> float:
    """By the client's clock. A first request for one token reads the prompt; a second then only writes."""
    response, seconds = server.ask({**request, "max_tokens": 1})
    if request["max_tokens"] == 1:
        return float(response["timings"]["prompt_n"] / seconds)
    response, seconds = server.ask(request)
    return float(response["usage"]["completion_tokens"] / seconds)
