"""A GGUF file's header, from a stream: the start of a download tells what the rest would be.

The `gguf` package needs the whole file, and takes seconds over a vocabulary.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from edgeserve.errors import ModelError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_LONGEST_VALUE = 2**26
_ALIGNMENT = 32


@dataclass(frozen=True)
class Header:
    #: An array of strings, such as the vocabulary, is given as a `range` of its length.
    metadata: dict[str, Any]
    offsets: dict[str, int]  # of each tensor in the file

    def tensor_sizes(self, file_size: int) -> dict[str, int]:
        starts = sorted((offset, name) for name, offset in self.offsets.items())
        return {name: max(0, end - start) for (start, name), (end, _) in pairwise([*starts, (file_size, "")])}


def read_header(chunks: Iterable[bytes], source: str) -> Header:
    stream = _Stream(chunks)
    try:
        if stream.take(4) != b"GGUF":
            raise ModelError(f"{source} is not a GGUF file, despite its name. Choose another.")
        _version, tensors, keys = stream.unpack("IQQ")
        metadata = {stream.value(_STRING): stream.value(*stream.unpack("I")) for _ in range(keys)}
        offsets = dict(stream.tensor() for _ in range(tensors))
        start = stream.position + -stream.position % metadata.get("general.alignment", _ALIGNMENT)
    except (EOFError, KeyError, TypeError, ZeroDivisionError, struct.error) as error:
        raise ModelError(
            f"The header of {source} is cut short: the file is truncated or damaged. Download it again."
        ) from error
    return Header(metadata, {name: start + offset for name, offset in offsets.items()})


def read_file_header(path: Path) -> Header:
    with path.open("rb") as file:
        return read_header(iter(lambda: file.read(2**20), b""), str(path))


class _Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._buffer = iter(chunks), bytearray()
        self.position = 0

    def take(self, count: int) -> bytearray:
        self._require(self.position + count)
        self.position += count
        return self._buffer[self.position - count : self.position]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.take(*self.unpack("Q")).decode(errors="replace")
        if kind != _ARRAY:
            return self.unpack(_NUMBERS[kind])[0]
        kind, count = self.unpack("IQ")
        if kind != _STRING:
            return list(self.unpack(f"{count}{_NUMBERS[kind]}"))
        for _ in range(count):
            self._require(self.position + _LENGTH.size)
            self.position += _LENGTH.size + _LENGTH.unpack_from(self._buffer, self.position)[0]
        return range(count)

    def tensor(self) -> tuple[str, int]:
        name, (dimensions,) = self.value(_STRING), self.unpack("I")
        return name, self.unpack(f"{dimensions}QIQ")[-1]

    def _require(self, length: int) -> None:
        while len(self._buffer) < length:
            if length - len(self._buffer) > _LONGEST_VALUE or (chunk := next(self._chunks, None)) is None:
                raise EOFError
            self._buffer += chunk
