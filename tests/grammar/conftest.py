import pytest

from edgeserve.grammar import to_gbnf
from tests.grammar.engine import Language


@pytest.fixture(scope="session")
def language(tokenizer):
    """The language of GBNF text, of a grammar tree, or of a compiled schema."""

    def of(grammar):
        gbnf = grammar if isinstance(grammar, str) else getattr(grammar, "gbnf", None) or to_gbnf(grammar)
        return Language(tokenizer, gbnf)

    return of
