"""Which text the output is a copy of, so that lookup can take it up again after a change."""

from collections.abc import Sequence
from typing import NamedTuple

from edgeserve.decode import fences
from edgeserve.decode.revision import Revision
from edgeserve.decode.text_index import Match, TextIndex
from edgeserve.decode.tokens import common_prefix
from edgeserve.runtime import Vocabulary

_COPYING_FROM = 16  # bytes in common
_MEMORY = 64  # tokens


class _Copy(NamedTuple):
    """The output from token `start` on began as the text of `source` from `at` on."""

    source: TextIndex
    at: int
    start: int


class Copies:
    def __init__(self, vocabulary: Vocabulary, revision: Revision) -> None:
        self._spell, self._revision = vocabulary.spell, revision
        self._copy: _Copy | None = None
        self._lead: tuple[_Copy, int] | None = None  # what may prove a copy, and the bytes that it lacks

    def note(self, source: TextIndex, match: Match, output: Sequence[int]) -> None:
        """Even a short match counts, since one pass can carry it as far as the first change."""
        if match.length:
            self._lead = _Copy(source, match.at, len(output)), max(0, _COPYING_FROM - match.length)

    def rejoin(self, index: TextIndex, output: Sequence[int]) -> Match | None:
        """Where the source of the latest copy goes on. `index` ends with `output`."""
        if self._lead:
            (lead, lacking), self._lead = self._lead, None
            written = self._spell(output[lead.start :])
            if common_prefix(lead.source.excerpt(lead.at, lacking), written) == lacking:
                self._copy = lead
        if at := fences.block_before(index):
            self._copy = _Copy(index, at, len(output))
        if not self._copy or len(output) - self._copy.start > _MEMORY:
            return None
        source, at, start = self._copy
        written = self._spell(output[start:])
        return None if fences.FENCE in written else self._revision.rejoin(source, at, written)
