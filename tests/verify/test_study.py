from dataclasses import replace

from benchmarks.accuracy import tables
from benchmarks.accuracy.sample import forbidden_cases
from edgeserve.verify.result import Result
from tests.verify.samples import completion


def test_each_bent_call_is_counted_once_under_its_cause():
    case = next(case for case in forbidden_cases() if case.name == "bound/timer")

    def arm(*responses):
        return [Result(replace(case, name=f"bound/{n}"), each, 1, "") for n, each in enumerate(responses)]

    asked, cut, capped = (completion(("timer", {"minutes": minutes})) for minutes in (90, 9, 60))
    retried = capped | {"timings": {"retries": [{"kind": "value", "message": "Over 60"}]}}
    results = {
        "ours-off": arm(asked, asked, capped, asked, asked),
        "ours": arm(cut, retried, capped, {"error": "422: Over 60"}, completion(text="I cannot.")),
    }
    totals, kinds, listed = tables.bent(results, {"ours": "ours-off"})
    assert totals.splitlines()[2:] == [
        "| ours-off | 1 of 5 | 1 | 0 | 0 | 0 | 0 | 4 | 0 | 0 |",
        "| ours | 3 of 5 | 1 | 1 | 1 | 0 | 1 | 0 | 1 | 0 |",
    ]
    assert "| ours | 3 of 5 |" in kinds
    assert '| ours | bound/0 | Bent by the server | `timer {"minutes": 9}` |' in listed
