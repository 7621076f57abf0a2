"""Passing a finished turn through the grammar and the parser, without a model."""

import numpy as np

from edgeserve.chat.transcript import Transcript
from tests.turns import Turn, conversation


class Refused(AssertionError):
    pass


def read(planner, script, is_cut=False, **request):
    return read_job(planner, planner.prepare(conversation(**request)), script, is_cut)


def read_job(planner, job, script, is_cut=False):
    """The turn that `script`, text or tokens, amounts to. Every token must be allowed."""
    vocabulary = planner.vocabulary
    tokens = vocabulary.encode(script) if isinstance(script, str) else script
    transcript, matcher, events = Transcript(planner, job), job.task.matcher, []
    for at, token in enumerate([*tokens, *([] if is_cut else [vocabulary.eos])]):
        if token in job.task.sampling.suppressed or not matcher.allows(np.array([token]))[0]:
            before = b"".join(vocabulary.pieces[token] for token in tokens[:at])
            raise Refused(f"{vocabulary.pieces[token]!r} after {before[-120:].decode(errors='replace')!r}")
        matcher.accept(token)
        events += transcript.add(token)
    return Turn([*events, *transcript.finish()])


def allows(planner, script, **request):
    try:
        read(planner, script, **request)
    except Refused:
        return False
    return True
