import numpy as np
import pytest

from edgeserve.errors import RequestError


def token_of(tokenizer, piece):
    return tokenizer.pieces.index(piece)


def allowed(tokenizer, matcher):
    return {tokenizer.pieces[token] for token in np.flatnonzero(matcher.allows(np.arange(tokenizer.size)))}


def test_a_clone_moves_alone(tokenizer):
    matcher = tokenizer.matcher('root ::= "o" "n"?')
    clone = matcher.clone()
    clone.accept(token_of(tokenizer, b"o"))
    assert (allowed(tokenizer, matcher), matcher.can_end) == ({b"o", b"on"}, False)
    assert (allowed(tokenizer, clone), clone.can_end) == ({b"n", b"<|im_end|>"}, True)


@pytest.mark.parametrize("piece", [b"x", b"<|im_end|>"])
def test_an_illegal_token_raises_where_the_engine_would_abort(tokenizer, piece):
    with pytest.raises(ValueError, match="does not allow"):
        tokenizer.matcher('root ::= "a"').accept(token_of(tokenizer, piece))


@pytest.mark.parametrize("gbnf", ["", "root ::= (", 'root ::= root "a"', 'other ::= "a"'])
def test_a_bad_grammar_is_refused(tokenizer, gbnf):
    with pytest.raises(RequestError, match="refused the grammar"):
        tokenizer.matcher(gbnf)


@pytest.mark.parametrize(
    ("lead", "first", "last"),
    [(0xE0, 0xA0, 0xBF), (0xED, 0x80, 0x9F), (0xF0, 0x90, 0xBF), (0xF4, 0x80, 0x8F)],
)
def test_only_well_formed_utf8_is_allowed(tokenizer, lead, first, last):
    matcher = tokenizer.matcher("root ::= .")
    matcher.accept(token_of(tokenizer, bytes([lead])))
    assert allowed(tokenizer, matcher) == {bytes([byte]) for byte in range(first, last + 1)}


def test_a_grammar_whose_readings_multiply_is_given_up(tokenizer):
    matcher = tokenizer.matcher('root ::= "a" root "b" | "a" root "c" | ""')
    with pytest.raises(RequestError, match="too many ways"):
        for _ in range(18):
            matcher.accept(token_of(tokenizer, b"a"))
