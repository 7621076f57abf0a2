"""Finding the way back into a text that is being copied with changes."""

import pytest

from edgeserve.speculation.copies import Revision
from edgeserve.speculation.text_index import TextIndex

SOURCE = b"for name, amount in rows: total += amount  # at most 3 times"


def following(written, revision=None):
    index = TextIndex(lambda token: bytes([token]))
    index.replace(0, list(SOURCE))
    match = (revision or Revision()).rejoin(index, 0, written)
    return match and match.following[:18]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (b"for name, quantity", b" in rows: total +="),
        (b"for name, n in rows: total += n", b"  # at most 3 time"),
        (b"for name, amounts", b" in rows: total +="),
        (b"for name, amount, price in", b" rows: total += am"),
        (b"for name in rows", b": total += amount "),
        (b"for name, " + b"something else entirely " * 3, None),
    ],
)
def test_a_copy_is_taken_up_again_after_a_change(written, expected):
    assert following(written) == expected


@pytest.mark.parametrize(
    ("request_text", "doubted"),
    [
        (b"Rename `amount`.", [b"amount", b"amount"]),
        (b"Try 5 times, not 3.", [b"3 time"]),
        (b"```\n" + SOURCE + b"\n```\nMake the total clearer.", []),
        (b"1 2 3 4 5 6 7 8 9", []),
    ],
)
def test_what_a_request_names_is_in_doubt(request_text, doubted):
    assert [SOURCE[at : at + 6] for at in sorted(Revision(request_text).doubts(SOURCE))] == doubted


def test_a_word_is_renamed_only_once_the_copy_has_gone_on_after_it():
    revision = Revision()
    following(b"for name, quant", revision)
    assert revision.revise(b"amount") == b"amount"
    following(b"for name, quantity in", revision)
    assert revision.revise(b"amount + amounts") == b"quantity + amounts"
