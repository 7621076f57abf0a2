"""Markdown's code fences: where a copy is likely to begin, and where it ends."""

import re

from edgeserve.decode.text_index import TextIndex

FENCE = b"```"
_LINE = re.compile(FENCE + rb"[\w+#-]*(?=\n)")
_JUST_WRITTEN = re.compile(_LINE.pattern + rb"\n\Z")
_FURTHEST = 2**16  # bytes


def block_before(index: TextIndex) -> int | None:
    """If the text has just opened a block, where the last block's code starts: it may be written again."""
    if not _JUST_WRITTEN.search(index.tail()):
        return None
    start = max(0, len(index) - _FURTHEST)
    ends = [start + line.end() + 1 for line in _LINE.finditer(index.excerpt(start, _FURTHEST))]
    return ends[-3] if len(ends) >= 3 and len(ends) % 2 else None


def outside(text: bytes) -> bytes:
    return b"".join(text.split(FENCE)[::2])


def from_last(tail: bytes) -> bytes:
    """That a block was copied says nothing of what comes after it."""
    return tail[max(0, tail.rfind(FENCE)) :]


def up_to_one(tail: bytes, following: bytes) -> bytes:
    """A copy of a block ends with the block. A space marks the cut, as the start of one more token."""
    before = tail[-len(FENCE) :]
    at = (before + following).find(FENCE)
    return following if at < 0 else following[: at + len(FENCE) - len(before)] + b" "
