"""The model must see what the client sent. The cases are model-written."""

import json
from pathlib import Path

import numpy as np
import pytest

from edgeserve.chat import Engine, Planner
from edgeserve.decode import Decoder
from edgeserve.runtime import Vocabulary
from tests.scripted import ScriptedContext
from tests.servers import serving
from tests.toys import write_toy

CASES = json.loads((Path(__file__).parents[1] / "cases" / "client-requests.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_client_requests(case, vocabulary, tmp_path):
    """The model has the family's template, and would end its answer at once."""
    if case["model"].startswith("toy-"):
        family = case["model"].removeprefix("toy-")
        vocabulary = Vocabulary.load(write_toy(family, tmp_path / "toy.gguf", small=True))
    model = ScriptedContext(vocabulary, lambda tokens: 9.0 * (np.arange(vocabulary.size) == vocabulary.eos))
    engine, prompts = Engine(Planner(vocabulary, model.capacity), Decoder(model)), []
    run = engine.run
    engine.run = lambda job, *rest: prompts.append(job.task.prompt) or run(job, *rest)
    with serving(engine) as client:
        response = client.post(case["path"], json=case["request"])

    expect, prompt = case["expect"], vocabulary.spell(prompts[0]).decode() if prompts else ""
    assert response.status_code == expect["status"], response.text
    assert all(text in prompt for text in expect.get("prompt_has", [])), prompt
    assert not any(text in prompt for text in expect.get("prompt_lacks", [])), prompt
    assert prompt.endswith(expect.get("prompt_ends", ""))
    places = [prompt.index(text) for text in expect.get("prompt_order", [])]
    assert places == sorted(places), prompt
    if "least_tokens" in expect:
        assert response.json()["usage"]["completion_tokens"] >= expect["least_tokens"]
