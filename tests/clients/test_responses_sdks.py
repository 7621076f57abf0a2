"""OpenAI's own packages, each through a tool loop on /v1/responses."""

import asyncio

import agents
import openai
import pytest
from pydantic import BaseModel

from tests.actor import acting, in_order, turn
from tests.responses import AN_EDIT, EDIT


class Weather(BaseModel):
    city: str


class Advice(BaseModel):
    umbrella: bool


SCRIPT = in_order(
    turn("", ("weather", {"city": "Oslo"}), reasoning="Ask first."),
    turn("", ("edit", {"input": AN_EDIT})),
    turn('{"umbrella": true}'),
)


@pytest.fixture
def actor(tokenizer):
    with acting(tokenizer, SCRIPT, n_ctx=8192) as actor:
        actor.settings = {"base_url": f"{actor.url}/v1", "api_key": "none", "max_retries": 0}
        yield actor


def check_history(actor):
    assert len(actor.prompts) == 3
    assert all(text in actor.prompts[-1] for text in ("Rain in Oslo", "Edited"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("store", [False, True])
def test_openai(actor, stream, store):
    tools = [openai.pydantic_function_tool(Weather, name="weather"), EDIT]
    items, previous = [{"role": "user", "content": "Will I get wet?"}], None

    def ask(client):
        request = {"input": items, "previous_response_id": previous, "store": store}
        request |= {"model": "any", "tools": tools, "text_format": Advice}
        if not stream:
            return client.responses.parse(**request)
        with client.responses.stream(**request) as events:
            return events.get_final_response()

    def result_of(call):
        if call.type == "custom_tool_call":
            assert call.input == AN_EDIT
        output = f"Rain in {call.parsed_arguments.city}" if call.type == "function_call" else "Edited"
        return {"type": f"{call.type}_output", "call_id": call.call_id, "output": output}

    with openai.OpenAI(**actor.settings) as client:
        for _ in range(2):
            response = ask(client)
            results = [result_of(item) for item in response.output if item.type.endswith("_call")]
            items, previous = (
                (results, response.id) if store else ([*items, *response.output, *results], None)
            )
        assert ask(client).output_parsed == Advice(umbrella=True)
    check_history(actor)


def test_openai_raises_at_an_overflow_in_a_stream(actor):
    with openai.OpenAI(**actor.settings) as client, pytest.raises(openai.APIError) as raised:
        list(client.responses.create(model="any", input="x " * 9000, stream=True))
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("chained", [False, True])
def test_openai_agents(actor, stream, chained):
    agents.set_tracing_disabled(True)
    edits = []

    @agents.function_tool
    def weather(city: str) -> str:
        return f"Rain in {city}"

    def edit(context, text):
        edits.append(text)
        return "Edited"

    async def run():
        async with openai.AsyncOpenAI(**actor.settings) as client:
            tools = [weather, agents.CustomTool("edit", "Edits files.", edit, EDIT["format"])]
            model = agents.OpenAIResponsesModel("any", client)
            agent = agents.Agent("adviser", model=model, tools=tools, output_type=Advice)
            if not stream:
                return await agents.Runner.run(agent, "Will I get wet?", auto_previous_response_id=chained)
            result = agents.Runner.run_streamed(agent, "Will I get wet?", auto_previous_response_id=chained)
            async for _ in result.stream_events():
                pass
            return result

    assert (asyncio.run(run()).final_output, edits) == (Advice(umbrella=True), [AN_EDIT])
    check_history(actor)
