"""Cuts in text that keep llama.cpp's pre-tokenizers from overflowing the stack.

They split text with std::regex, which recurses once for each character of a match.
"""

import re
from collections.abc import Collection, Iterator

_LONGEST_RUN = 2048
#: Whatever a pre-tokenizer's regex repeats over lies within one of these classes.
_CLASSES = (
    r"[\s/]",  # GPT-4o and Tekken take slashes with line breaks
    r"[^ \t\n\r]",  # not \S: Python takes some control characters for spaces, and llama.cpp does not
    r"[^\n!-@]",  # EXAONE takes words with the spaces between them
)
_LONG_RUNS = [re.compile(f"(?<!{each}){each}{{{_LONGEST_RUN + 1},}}") for each in _CLASSES]
# Pre-tokenizers split after a word anyway, so a cut there changes no token.
_TO_LAST_WORD_END = re.compile(r"(?s).*(?:[^\W_](?=[ !-&(-/:-@\[-^{-~\u3001\u3002\uff0c])|[A-Za-z](?=[0-9]))")


def cut_long_runs(text: str, special_tokens: Collection[str]) -> list[str]:
    """`text` in parts that have no long run. No special token is cut."""
    parts = [text]
    if len(text) > _LONGEST_RUN:
        for long_run in _LONG_RUNS:
            parts = [short for part in parts for short in _cut(part, long_run, special_tokens)]
    return parts


def _cut(text: str, long_run: re.Pattern[str], special_tokens: Collection[str]) -> Iterator[str]:
    done = 0
    for run in long_run.finditer(text):
        at = run.start()
        while run.end() - at > _LONGEST_RUN:
            at = _best_cut(text, at + _LONGEST_RUN // 2, at + _LONGEST_RUN, special_tokens)
            yield text[done:at]
            done = at
    yield text[done:]


def _best_cut(text: str, earliest: int, latest: int, special_tokens: Collection[str]) -> int:
    words = _TO_LAST_WORD_END.match(text, earliest, latest + 1)
    at = words.end() if words else latest
    starts = (text.find(token, at - len(token) + 1, at + len(token) - 1) for token in special_tokens)
    return min((start for start in starts if start > earliest - _LONGEST_RUN // 2), default=at)
