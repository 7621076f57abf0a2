from hypothesis import given, settings
from hypothesis import strategies as st

from edgeserve.speculation.text_index import TextIndex

PIECES = [b"a", b"b", b"ab", b"bab", b"aaaaaaa"]
TOKENS = st.lists(st.integers(0, len(PIECES) - 1), max_size=40)


@settings(derandomize=True, deadline=None)
@given(TOKENS, TOKENS, TOKENS)
def test_text_that_was_dropped_leaves_no_trace(kept, dropped, added):
    edited, fresh = TextIndex(PIECES.__getitem__), TextIndex(PIECES.__getitem__)
    edited.replace(0, kept + dropped)
    edited.replace(len(kept), added)
    fresh.replace(0, kept + added)
    text = b"".join(PIECES[token] for token in kept + dropped + added)
    for end in range(len(text)):
        assert edited.find(text[:end]) == fresh.find(text[:end])
