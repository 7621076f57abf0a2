"""Libraries that each finish a tool loop over HTTP, against a scripted model."""

import asyncio

import pytest
from anthropic import Anthropic, beta_tool
from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.actor import acting, in_order, turn

QUESTION = "Is it warmer in Oslo or in Tromsø?"
CALLS = turn("", *(("temperature", {"city": city}) for city in ("Oslo", "Tromsø")), reasoning="Ask twice.")


def temperature(city: str) -> str:
    """The temperature in a city."""
    return {"Oslo": "12 degrees", "Tromsø": "3 degrees"}[city]


def saw_the_first_turn(prompt):
    return all(text in prompt for text in (QUESTION, '"Oslo"}', "12 degrees", "3 degrees"))


class Temperature(BaseModel):
    city: str


@pytest.mark.parametrize("stream", [False, True])
def test_openais_chat_completions(tokenizer, stream):
    tools = [pydantic_function_tool(Temperature, name="temperature")]
    messages = [{"role": "user", "content": QUESTION}]

    def ask(completions):
        if not stream:
            return completions.parse(model="any", messages=messages, tools=tools)
        with completions.stream(model="any", messages=messages, tools=tools) as events:
            return events.get_final_completion()

    with acting(tokenizer, in_order(CALLS, turn("In Oslo."))) as actor:
        completions = OpenAI(base_url=f"{actor.url}/v1", api_key="none").chat.completions
        while (message := ask(completions).choices[0].message).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                result = temperature(call.function.parsed_arguments.city)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert message.content == "In Oslo." and saw_the_first_turn(actor.prompts[-1])


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_tool_runner(tokenizer, stream):
    with acting(tokenizer, in_order(CALLS, turn("In Oslo."))) as actor:
        runner = Anthropic(base_url=actor.url, api_key="none").beta.messages.tool_runner(
            model="any",
            max_tokens=2000,
            thinking={"type": "enabled", "budget_tokens": 1024},
            tools=[beta_tool(temperature)],
            messages=[{"role": "user", "content": QUESTION}],
            stream=stream,
        )
        message = runner.until_done()
    assert (message.content[-1].text, message.stop_reason) == ("In Oslo.", "end_turn")
    assert saw_the_first_turn(actor.prompts[-1])


class Verdict(BaseModel):
    warmer: str
    by: int


MODELS = {
    "chat": lambda url: OpenAIChatModel("any", provider=OpenAIProvider(f"{url}/v1", "none")),
    "responses": lambda url: OpenAIResponsesModel("any", provider=OpenAIProvider(f"{url}/v1", "none")),
    "messages": lambda url: AnthropicModel("any", provider=AnthropicProvider(base_url=url, api_key="none")),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", MODELS)
def test_a_pydantic_ai_agent(tokenizer, protocol, stream):
    async def answer(agent):
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    verdict = turn("", ("final_result", {"warmer": "Oslo", "by": 9}))
    with acting(tokenizer, in_order(CALLS, verdict)) as actor:
        agent = Agent(MODELS[protocol](actor.url), tools=[temperature], output_type=Verdict)
        assert asyncio.run(answer(agent)) == Verdict(warmer="Oslo", by=9)
    assert saw_the_first_turn(actor.prompts[-1])
