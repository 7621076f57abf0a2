"""Which schemas pass: the grammar alone takes every valid instance and no invalid one."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection

from benchmarks.schemas.compilers import OURS, Compilers
from edgeserve.errors import RequestError
from edgeserve.grammar import SchemaError
from tests.grammar.corpora import Case, as_text

OUTCOMES = PASS, REFUSED, TOO_TIGHT, REPORTED, SILENT, BROKEN = (
    "pass",
    "schema refused",
    "valid refused",
    "invalid taken, with a warning",
    "invalid taken silently",
    "crash, hang or bad GBNF",
)
_SECONDS_A_SCHEMA = 20


def tally(compilers: Compilers, name: str, cases: Iterable[Case]) -> Counter[str]:
    """Each schema counts once, under the worst thing that happened to it."""
    return Counter(_outcomes(compilers, name, iter(cases)))


def _outcomes(compilers: Compilers, name: str, cases: Iterator[Case]) -> Iterator[str]:
    """Judges in a child process, and in a new one whenever an engine aborts or stalls."""
    while True:
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=_serve, args=(compilers, name, theirs))
        child.start()
        theirs.close()
        try:
            for case in cases:
                ours.send(case)
                if not ours.poll(_SECONDS_A_SCHEMA):
                    raise TimeoutError
                yield ours.recv()
            return
        except (EOFError, OSError):
            yield BROKEN
        finally:
            child.kill()
            child.join()


def _serve(compilers: Compilers, name: str, connection: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # llama.cpp prints each grammar it refuses
    while True:
        connection.send(_judge(compilers, name, connection.recv()))


def _judge(compilers: Compilers, name: str, case: Case) -> str:
    try:
        grammar = compilers.by_name[name](case.schema)
    except RequestError:
        return BROKEN
    except Exception as error:  # the peers refuse with whatever exception comes to hand
        return BROKEN if name == OURS and not isinstance(error, SchemaError) else REFUSED

    def takes(value: object) -> bool:
        return grammar.takes(compilers.tokenizer.encode(as_text(value)))

    if any(map(takes, case.invalid)):
        return REPORTED if grammar.has_warnings else SILENT
    return PASS if all(map(takes, case.valid)) else TOO_TIGHT
