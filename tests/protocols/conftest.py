import pytest

from edgeserve.chat.planner import Planner
from edgeserve.chat.responder import LocalChat
from tests.scripted import ScriptedContext, babbling, engine_for
from tests.servers import serving


@pytest.fixture
def model(tokenizer):
    return ScriptedContext(tokenizer, babbling(tokenizer))


@pytest.fixture
def client(model):
    with serving(LocalChat(Planner(model.tokenizer, model.n_ctx), engine_for(model))) as client:
        yield client
