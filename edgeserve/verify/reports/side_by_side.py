"""Two runs, for the terminal."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix

from edgeserve.printable import printable
from edgeserve.verify.comparison import Pair, task_change, valid_turns_kept
from edgeserve.verify.estimates import share
from edgeserve.verify.reports.layout import WIDTH, clipped, score_lines
from edgeserve.verify.reports.wording import answer, counts, percent, points
from edgeserve.verify.scores import score


def side_by_side(pairs: Sequence[Pair]) -> str:
    return "\n".join(map(printable, [*_figures(pairs), *_changes(pairs)]))


def _figures(pairs: Sequence[Pair]) -> Iterator[str]:
    runs = {"A": score([pair.a for pair in pairs]), "B": score([pair.b for pair in pairs])}
    yield from (*score_lines(runs), "")
    for side, scores in runs.items():
        yield f"Finish reasons in {side}: {counts(scores.finish_reasons.items())}"
        for key, kinds in scores.corrections.items():
            if kinds:
                yield f"{key.capitalize()} in {side}: {counts(kinds.most_common())}"
    if change := task_change(pairs):
        yield f"Task accuracy from A to B: {points(change)}"
    if same := share(pair.same for pair in pairs):
        yield f"The same in B: {percent(same.value)} of all {same.cases} turns"
    if kept := valid_turns_kept(pairs):
        yield f"The same in B: {percent(kept.value)} of the {kept.cases} in which A's calls were valid"


def _changes(pairs: Sequence[Pair]) -> Iterator[str]:
    groups = {
        "Broken in B": [pair for pair in pairs if pair.broken],
        "Fixed in B": [pair for pair in pairs if pair.fixed],
        "Otherwise changed": [pair for pair in pairs if not (pair.same or pair.broken or pair.fixed)],
    }
    for heading, group in groups.items():
        if group:
            yield from ("", f"{heading}: {len(group)}")
        for pair in group:
            yield from _change(pair)


def _change(pair: Pair) -> Iterator[str]:
    yield f"  {pair.a.result.case.name}: {pair.a.outcome} -> {pair.b.outcome}"
    answers = [answer(verdict.result).replace("\n", " ") for verdict in (pair.a, pair.b)]
    shared = len(commonprefix(answers))  # noqa: RUF071 (these are not paths)
    skipped = shared - WIDTH // 3 if shared > WIDTH * 2 // 3 else 0  # so that the difference is in view
    for side, text in zip("AB", answers, strict=True):
        yield clipped(f"    {side}  {'...' if skipped else ''}{text[skipped:]}")
