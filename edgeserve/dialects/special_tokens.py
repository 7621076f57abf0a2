"""The parts of a shape's markup that are special tokens in a vocabulary. The rest is plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping

from edgeserve.dialects.shape import Shape

# Decoded text never holds a surrogate, so one can stand for a token. The parser can then tell the
# real special token from a model that spells it out, as the grammar does.
_FIRST_SYMBOL = 0xD800


class SpecialTokens:
    def __init__(self, shape: Shape, special_tokens: Mapping[str, int]) -> None:
        literals = list(shape.literals())
        self.tokens = {
            text: token
            for text, token in special_tokens.items()
            if len(text.strip()) > 2 and any(text in literal for literal in literals)
        }
        #: The one character that stands for each special token in a parser's text.
        self.symbols = {token: chr(_FIRST_SYMBOL + n) for n, token in enumerate(self.tokens.values())}
        self._texts = {ord(self.symbols[token]): text for text, token in self.tokens.items()}
        longest_first = sorted(self.tokens, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def split(self, literal: str) -> list[str]:
        """`literal` as special tokens' texts and the plain runs between them."""
        return [run for run in self._pattern.split(literal) if run]

    def tokens_in(self, literal: str) -> list[int]:
        return [self.tokens[text] for text in self._pattern.findall(literal)]

    def symbolize(self, literal: str) -> str:
        return self._pattern.sub(lambda found: self.symbols[self.tokens[found[0]]], literal)

    def restore(self, text: str) -> str:
        return text.translate(self._texts)
