"""A request's attempts. A rejected call goes back to the model as a tool's error, and it tries again."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from edgeserve.chat.only_calls import unless_declined
from edgeserve.chat.planner import Job, Planner
from edgeserve.chat.repair import Rejection
from edgeserve.chat.turn import Rejected
from edgeserve.conversation import Conversation, Message
from edgeserve.errors import ContextOverflowError, InvalidOutputError
from edgeserve.events import Event, Finish, IgnoredKeyword, Recovery, Text, Usage

Generate: TypeAlias = Callable[[Job], Iterator[Event | Rejected]]

_RETRIES = 2
_LONGEST_QUOTE = 300
_ACCEPTED = "Accepted. It will run after this turn, so do not write it again."
_CALL_FAILED = "Error: this call was not run, because {reason}."
_CALL_OR_SAY = (
    " Call again only if a valid call still does what was asked. Otherwise say what cannot be done."
)
_ANSWER_FAILED = "Error: that answer does not fit the schema: {reason}. Write it again so that it does."


def respond(planner: Planner, job: Job, generate: Generate) -> Iterator[Event]:
    """The events of `job`. The client sees only the outcome of any retries."""
    first = job
    failures: list[Rejected] = []
    while True:
        has_text = False
        for event in _attempt(planner, job, generate):
            if isinstance(event, Finish | Rejected):
                break
            has_text = has_text or (isinstance(event, Text) and bool(event.text.strip()))
            yield event
        else:
            return
        if isinstance(event, Finish):
            is_empty = event.reason == "stop" and not has_text
            if failures and is_empty and (first.plan.tools or first.plan.answer):
                raise _insists(failures[-1].rejection)
            yield replace(event, usage=_total(first, failures, event.usage))
            return

        has_insisted = any(event.rejection.call == earlier.rejection.call for earlier in failures)
        failures.append(event)
        has_answered = event.sent.has_text and not (first.plan.tools or first.plan.answer)
        is_last = has_insisted or has_answered or len(failures) > _RETRIES
        if retry := None if is_last else _retry(planner, job, event):
            job = retry
        elif first.plan.tools or first.plan.answer:
            raise _insists(event.rejection)
        else:  # no call was allowed, so the client expects none
            dropped = Recovery("forbidden_call", _wanted(event.rejection))
            usage = replace(event.usage, repairs=(*event.usage.repairs, dropped))
            yield Finish("stop", _total(first, failures[:-1], usage))
            return


def _attempt(planner: Planner, job: Job, generate: Generate) -> Iterator[Event | Rejected]:
    def without_tools() -> Iterator[Event | Rejected]:
        return generate(planner.prepare(replace(job.conversation, tool_choice="none")))

    plan, is_free = job.plan, not (job.sent.calls or job.sent.unfinished)
    if planner.dialect.only_calls and plan.tools and is_free and not (plan.must_call or plan.answer):
        return unless_declined(generate(job), planner.dialect.refusals, without_tools)
    return generate(job)


def _retry(planner: Planner, job: Job, failure: Rejected) -> Job | None:
    """None if there is no room for one."""
    conversation = _with_error(job, failure)
    if conversation.max_tokens is not None:
        conversation = replace(conversation, max_tokens=conversation.max_tokens - failure.usage.output_tokens)
        if not conversation.max_tokens:
            return None
    try:
        retry = planner.prepare(conversation)
    except ContextOverflowError:
        return None
    return replace(retry, sent=failure.sent, is_retry=True, reasoning_budget=job.reasoning_budget)


def _with_error(job: Job, failure: Rejected) -> Conversation:
    conversation, rejection = job.conversation, failure.rejection
    if not rejection.call.name:
        written = replace(failure.message, content=rejection.call.arguments)
        added = [written, Message("user", _ANSWER_FAILED.format(reason=rejection.reason))]
        return replace(conversation, messages=(*conversation.messages, *added))

    accepted = failure.sent.calls[len(job.sent.calls) :]
    calls = [replace(call, id=f"retry_{number}") for number, call in enumerate([*accepted, rejection.call])]
    advice = " Answer in words." if not job.plan.tools else "" if job.plan.must_call else _CALL_OR_SAY
    texts = [_ACCEPTED] * len(accepted) + [_CALL_FAILED.format(reason=rejection.reason) + advice]
    results = (
        Message("tool", text, call_id=call.id, is_retry=True) for call, text in zip(calls, texts, strict=True)
    )
    written = replace(failure.message, calls=tuple(calls))
    return replace(conversation, messages=(*conversation.messages, written, *results))


def _wanted(rejection: Rejection) -> str:
    call = rejection.call
    arguments = call.arguments[:_LONGEST_QUOTE] + "..." * (len(call.arguments) > _LONGEST_QUOTE)
    wish = f"call {call.name}({arguments})" if call.name else f"answer {arguments}"
    return f"The model wanted to {wish}, but {rejection.reason}."


def _insists(rejection: Rejection) -> InvalidOutputError:
    return InvalidOutputError(
        f"{_wanted(rejection)} It wrote nothing valid in its place. Change the request or the schema."
    )


def _total(job: Job, failures: list[Rejected], last: Usage) -> Usage:
    """The first attempt's prompt, and the work of all. A retry's prefill counts as time spent decoding."""
    first, *later = usages = [*(failure.usage for failure in failures), last]
    schemas = {**job.plan.tools, "": job.plan.answer}
    return replace(
        first,
        output_tokens=sum(usage.output_tokens for usage in usages),
        reasoning_tokens=sum(usage.reasoning_tokens for usage in usages),
        output_seconds=first.output_seconds
        + sum(each.prompt_seconds + each.output_seconds for each in later),
        passes=sum(usage.passes for usage in usages),
        drafted=sum((Counter(usage.drafted) for usage in usages), Counter[str]()),
        kept=sum((Counter(usage.kept) for usage in usages), Counter[str]()),
        repairs=tuple(repair for usage in usages for repair in usage.repairs),
        retries=tuple(Recovery(each.rejection.kind, _wanted(each.rejection)) for each in failures),
        ignored=tuple(
            IgnoredKeyword(tool or None, each.pointer, each.keyword, each.reason)
            for tool, schema in schemas.items()
            for each in (schema.ignored if schema else ())
        ),
    )
