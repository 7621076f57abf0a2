"""Finite state machines, whose edges carry characters, object members or array items."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeGuard, TypeVar

from edgeserve.grammar import budget
from edgeserve.grammar.tree import EMPTY, Concat, Node, Repeat, Rule, choice, concat, optional

Label = TypeVar("Label")
State = TypeVar("State", bound=Hashable)


class TooComplexError(Exception):
    """The grammar cannot enforce this within its limits, so validation has to."""


@dataclass(frozen=True, eq=False, slots=True)
class StateMachine(Generic[Label]):
    """Starts in state 0. Every state leads to an accepting one, so a machine that takes nothing has none."""

    edges: tuple[tuple[tuple[Label, int], ...], ...]
    accepting: frozenset[int]

    def __len__(self) -> int:
        return len(self.edges)


def explore(
    start: State,
    moves: Callable[[State], Iterable[tuple[Label, State]]],
    accepts: Callable[[State], bool],
    limit: int,
) -> StateMachine[Label]:
    """The machine of the states that `start` leads to, numbered breadth first."""
    numbers = {start: 0}
    states = [start]
    edges: list[list[tuple[Label, int]]] = []
    for state in states:
        row = []
        for label, target in moves(state):
            number = numbers.setdefault(target, len(states))
            if number == len(states):
                states.append(target)
            row.append((label, number))
        edges.append(row)
        budget.spend(5 + 3 * len(row))
        if len(states) > limit:
            raise TooComplexError(f"it needs more than {limit:,} states")
    return _without_dead_ends(edges, [number for number, state in enumerate(states) if accepts(state)])


def _without_dead_ends(edges: list[list[tuple[Label, int]]], accepting: list[int]) -> StateMachine[Label]:
    sources: list[list[int]] = [[] for _ in edges]
    for state, row in enumerate(edges):
        for _, target in row:
            sources[target].append(state)
    live = set(accepting)
    waiting = list(accepting)
    while waiting:
        for source in sources[waiting.pop()]:
            if source not in live:
                live.add(source)
                waiting.append(source)
    if len(live) == len(edges):
        return StateMachine(tuple(map(tuple, edges)), frozenset(accepting))
    numbers = {state: number for number, state in enumerate(sorted(live))}
    return StateMachine(
        tuple(tuple((label, numbers[to]) for label, to in edges[state] if to in live) for state in numbers),
        frozenset(numbers[state] for state in accepting),
    )


def to_node(machine: StateMachine[Label], spell: Callable[[Label], Node], name: str) -> Node:
    """A right-linear grammar, which the engine follows without its stack growing.

    Only a state that several edges lead to becomes a rule. No label may be spelled as empty text.
    """
    entries = Counter(to for state, row in enumerate(machine.edges) for _, to in row if to != state)
    entries[0] += 1
    rules = {state: Rule(name) for state, count in entries.items() if count > 1 and machine.edges[state]}
    nodes: dict[int, Node] = {state: EMPTY for state, row in enumerate(machine.edges) if not row}
    nodes.update(rules)
    # Backwards, because a state with one way in is numbered after the state that leads to it.
    for state in reversed(range(len(machine))):
        loops = [spell(label) for label, to in machine.edges[state] if to == state]
        exits = [_followed_by(spell(label), nodes[to]) for label, to in machine.edges[state] if to != state]
        body = choice(*exits) if exits else EMPTY
        if exits and state in machine.accepting:
            body = Repeat(body.item, 0, body.most) if _is_one_or_more(body) else optional(body)
        if loops:
            body = concat(Repeat(choice(*loops)), body)
        if state in rules:
            rules[state].body = body
        else:
            nodes[state] = body
    return nodes[0]


def _followed_by(first: Node, rest: Node) -> Node:
    """Folds a run of one node into a count."""
    if rest is first:
        return Repeat(first, 2, 2)
    if isinstance(rest, Repeat) and rest.item is first:
        return Repeat(first, rest.least + 1, None if rest.most is None else rest.most + 1)
    return first if rest is EMPTY else Concat((first, rest))


def _is_one_or_more(node: Node) -> TypeGuard[Repeat]:
    return isinstance(node, Repeat) and node.least == 1
