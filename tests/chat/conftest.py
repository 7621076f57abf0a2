import pytest

from edgeserve.chat.planner import Planner
from edgeserve.dialects import DIALECTS


@pytest.fixture(scope="session")
def smollm2(tokenizer):
    return Planner(tokenizer, 4096, dialect=DIALECTS["smollm2"])


@pytest.fixture(scope="session")
def plain(tokenizer):
    return Planner(tokenizer, 4096)
