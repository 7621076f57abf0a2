import pytest

from edgeserve.chat.planner import Planner
from edgeserve.chat.responder import LocalChat
from tests.scripted import ScriptedContext, babbling, engine_for
from tests.toys import write_toy


@pytest.fixture
def model(tokenizer):
    return ScriptedContext(tokenizer, babbling(tokenizer))


@pytest.fixture
def engine(model):
    return LocalChat(Planner(model.tokenizer, model.n_ctx), engine_for(model))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    write_toy("deepseek-coder-v2-lite", path := tmp_path_factory.mktemp("toy") / "toy.gguf")
    return path
