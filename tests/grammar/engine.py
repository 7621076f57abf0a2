"""Asks llama.cpp's own engine what a grammar takes. In the tests' vocabulary, token n is byte n."""

import json

import numpy as np

_BYTES = np.arange(256)
_CLOSERS = b'"}]'


class Language:
    def __init__(self, tokenizer, gbnf):
        self._start = tokenizer.matcher(gbnf)

    def takes(self, text):
        matcher = self._start.clone()
        try:
            for byte in text.encode():
                matcher.accept(byte)
        except ValueError:
            return False
        return matcher.can_end

    def takes_value(self, value):
        return self.takes(json.dumps(value, ensure_ascii=False))

    def sample(self, rng, longest=600):
        """A random text of the language, or None if it ran too long. A dead end fails the test."""
        matcher, text = self._start.clone(), bytearray()
        while len(text) < longest:
            allowed = bytes(_BYTES[matcher.allows(_BYTES)].tolist())
            if matcher.can_end and (not allowed or rng.random() < 0.2):
                return text.decode()
            assert allowed, f"dead end after {bytes(text)!r}"
            # Left to chance, a string would hardly ever end, or spell a key that matters.
            likely = rng.choice([_CLOSERS, _CLOSERS, b"abc019,\\u-.e", allowed])
            text.append(rng.choice([byte for byte in allowed if byte in likely] or allowed))
            matcher.accept(text[-1])
        return None
