"""A custom tool's raw text, held to its Lark grammar in every family's format."""

from itertools import takewhile

import pytest

from edgeserve.server.protocols.responses.request import ResponsesRequest
from edgeserve.server.protocols.responses.store import Store
from edgeserve.server.protocols.responses.tools import RawText
from edgeserve.types import Arguments
from tests.dialects.formats import every_family
from tests.dialects.reading import Refused, read_job
from tests.dialects.references import calling
from tests.responses import AN_EDIT, EDIT


def written_raw(planner, family, text):
    request = ResponsesRequest.model_validate(
        {"input": "Hi", "tools": [EDIT], "reasoning": {"effort": "none"}}
    )
    job = planner.prepare(request.conversation(request.history(Store())))
    assert not job.turn.constraints.tools["edit"].unenforced
    writer = "qwen2.5" if planner.dialect.name == "plain" else family  # whose templates write no calls
    turn, raw = read_job(planner, job, calling(writer, "edit", {"input": text})), RawText()
    first_call = takewhile(lambda event: isinstance(event, Arguments), turn.events[1:])
    return "".join(raw.add(event.text) for event in first_call)


@every_family
def test_a_valid_text_comes_back_untouched(planner, family):
    assert written_raw(planner, family, AN_EDIT) == AN_EDIT


@every_family
@pytest.mark.parametrize(
    "text", [AN_EDIT.removesuffix("END\n"), AN_EDIT.replace("\n+\n", "\n?\n")], ids=["cut", "stray"]
)
def test_an_invalid_text_cannot_be_written(planner, family, text):
    with pytest.raises(Refused):
        written_raw(planner, family, text)
