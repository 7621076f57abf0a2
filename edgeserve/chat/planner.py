"""Everything that can be settled before the model runs, so that a bad request never waits in the queue."""

import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property

from edgeserve.chat.offer import plan_turn
from edgeserve.chat.only_calls import must_use_words, words_gbnf
from edgeserve.chat.outbox import Sent
from edgeserve.chat.prompt import Prompt, Prompter, TooLongError, check_tokens
from edgeserve.conversation import Conversation, Strictness
from edgeserve.decode import Outline, Sampling, Task
from edgeserve.dialects import Dialect, Markers, Plan, Start, turn_gbnf
from edgeserve.dialects.shape import Calls, Shape
from edgeserve.errors import ContextOverflowError, RequestError
from edgeserve.grammar import GbnfError, check_gbnf
from edgeserve.runtime import Vocabulary

#: Reasoning tokens for each effort, where a family has no way to be told.
_EFFORT_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}
_MOST_COUNTED = 2**18  # tokens
#: What follows a raw prompt is all text, markers included.
_NO_MARKUP = Shape(Calls(head="", tail=""))


@dataclass(frozen=True)
class Job:
    conversation: Conversation
    shape: Shape
    markers: Markers
    plan: Plan
    task: Task
    gbnf: str | None  # what the task's matcher was made from
    reasoning_budget: int | None = None
    #: Whether the turn's own grammar runs. With none, or the client's, the output stands as written.
    recovers: bool = False
    is_retry: bool = False
    sent: Sent = field(default_factory=Sent)  # by the attempts before this one

    @cached_property
    def call_tokens(self) -> frozenset[int]:
        """The special tokens of the markup after the reasoning."""
        after_reasoning = replace(self.shape, reasoning=None)
        return frozenset(self.markers.tokens_in(" ".join(after_reasoning.literals())))


class Planner:
    """Needs only the vocabulary and keeps no state, so it may run beside the model on any thread."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        capacity: int,
        strictness: Strictness = Strictness.PARAMETER,
        dialect: Dialect | None = None,
        template: str | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.prompter = Prompter(vocabulary, dialect, template)
        self.dialect = self.prompter.dialect
        self.shape = self.dialect.shape
        self.capacity, self._strictness = capacity, strictness
        self._end_tokens = vocabulary.end_tokens
        end_marker = vocabulary.markers.get(self.dialect.end_marker)
        if end_marker is not None and end_marker not in self._end_tokens:
            self._end_tokens |= {end_marker}
            self.shape = replace(self.shape, end=self.dialect.end_marker)
        self.markers = Markers(self.shape, vocabulary.markers)

    def prepare(self, conversation: Conversation) -> Job:
        prompt = self._prompt(conversation, self.capacity)
        if len(prompt.tokens) >= self.capacity:
            raise overflow(len(prompt.tokens), self.capacity, _prompt_param(conversation))
        room = self.capacity - len(prompt.tokens)
        limit = min(conversation.max_tokens or room, room)
        sampling = self._sampling(conversation, prompt.start)
        task = Task(prompt.tokens, limit, sampling, self._end_tokens, cache_prompt=conversation.cache_prompt)
        if conversation.raw_prompt is None:
            return self._turn(conversation, prompt.start, task)
        if (gbnf := conversation.answer_grammar) is not None:
            task = replace(task, matcher=self.vocabulary.matcher(_vetted(gbnf)))
        return Job(conversation, _NO_MARKUP, Markers(_NO_MARKUP, {}), Plan(prompt.start), task, gbnf)

    def count_tokens(self, conversation: Conversation) -> int:
        """The length of its prompt, even if that does not fit, up to a limit."""
        return len(self._prompt(conversation, max(2 * self.capacity, _MOST_COUNTED)).tokens)

    def _turn(self, conversation: Conversation, start: Start, task: Task) -> Job:
        """`task`, held to the shape of the assistant's turn."""
        strictness = conversation.strictness or self._strictness
        plan = plan_turn(conversation, strictness, self.shape, self.markers, start)
        plan = replace(plan, declared=frozenset(tool.name for tool in conversation.tools))
        words_only = self.dialect.only_calls and must_use_words(conversation, strictness)
        if words_only:
            plan = replace(plan, tools={}, loose=frozenset())
        if conversation.answer_grammar is not None:
            gbnf = _vetted(conversation.answer_grammar)
        elif words_only and not plan.answer:
            gbnf = words_gbnf(self.shape.calls.trigger)
        else:
            gbnf = turn_gbnf(self.shape, self.markers, plan)
        all_loose = plan.tools and plan.loose == plan.tools.keys()
        unconstrained = strictness is Strictness.OFF and all_loose and not (plan.must_call or plan.answer)

        markers = [token for token in self.markers.symbols if f"<[{token}]>" in gbnf]
        task = replace(
            task,
            sampling=self._without_stray_markers(task.sampling, usable=markers),
            matcher=None if unconstrained else self.vocabulary.matcher(gbnf),
            outline=self._outline(plan, markers),
        )
        thinking = conversation.thinking
        implied = None if self.dialect.states_effort else _EFFORT_BUDGETS.get(thinking.effort or "")
        budget = implied if thinking.budget is None else thinking.budget
        recovers = (
            not unconstrained and conversation.answer_grammar is None and not (words_only and not plan.answer)
        )
        return Job(
            conversation,
            self.shape,
            self.markers,
            plan,
            task,
            None if unconstrained else gbnf,
            budget,
            recovers,
        )

    def _prompt(self, conversation: Conversation, most_tokens: int) -> Prompt:
        try:
            return self.prompter.prompt(conversation, most_tokens)
        except TooLongError as error:
            raise overflow(
                error.fewest_tokens, self.capacity, _prompt_param(conversation), "at least "
            ) from None

    def _sampling(self, conversation: Conversation, start: Start) -> Sampling:
        reasons = start in (Start.BEFORE_REASONING, Start.IN_REASONING)
        defaults = {**self.dialect.sampling, **(self.dialect.reasoning_sampling if reasons else {})}
        sampling = Sampling(**{"seed": secrets.randbits(63), **defaults, **conversation.sampling})
        check_tokens(sampling.logit_bias, self.vocabulary, "logit_bias")
        return replace(sampling, seed=sampling.seed + conversation.choice_index)

    def _without_stray_markers(self, sampling: Sampling, usable: list[int]) -> Sampling:
        """To the grammar, a marker that it does not name is just text: it would leak into the answer."""
        markers = {*self.vocabulary.control_tokens, *self.markers.symbols}
        stray = markers.difference(self._end_tokens, usable)
        closers = self.markers.tokens_in(self.shape.text.close)[:1]  # for K3, the first step towards the end
        return replace(sampling, suppressed=frozenset(stray), closers=frozenset(closers))

    def _outline(self, plan: Plan, markers: list[int]) -> Outline:
        names = [name for tool, schema in plan.tools.items() for name in (tool, *schema.keys)]
        names += plan.answer.keys if plan.answer else ()
        trigger = self.shape.calls.trigger
        return Outline(names, markers, trigger if plan.tools and not self.markers.tokens_in(trigger) else "")


def overflow(prompt_tokens: int, capacity: int, param: str = "messages", qualifier: str = "") -> RequestError:
    """Clients recognise an overflow by these phrases, and then compact their history."""
    return ContextOverflowError(
        f"The prompt is too long: {qualifier}{prompt_tokens} tokens > {capacity - 1} maximum. "
        f"This model's maximum context length is {capacity} tokens, and the prompt exceeds the "
        "context window. Shorten it, or start the server with a larger --ctx.",
        param,
    )


def _prompt_param(conversation: Conversation) -> str:
    return "messages" if conversation.raw_prompt is None else "prompt"


def _vetted(gbnf: str) -> str:
    try:
        check_gbnf(gbnf)
    except GbnfError as error:
        raise RequestError(f"The grammar is unusable: {error}", "grammar") from error
    return gbnf
