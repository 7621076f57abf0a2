"""Snapshots in files, so that a restart does not read a long prompt again.

A file is a line of JSON (format, key, extent and the sizes of the parts), the parts (the state, then
each checkpoint's), and a CRC-32 of all that. One that is damaged, or not ours, is ignored.
"""

import json
import logging
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeserve.decode.checkpoints import Checkpoint
from edgeserve.decode.snapshot import Extent, Snapshot

_FORMAT = 1
_CHUNK = 2**24
_LONGEST_HEADER = 2**26
_SPARE_DISK = 2**30  # bytes that we leave free
_AGE_SECONDS = 60  # longer than a save takes
_ABANDONED_SECONDS = 600
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RecursionError)
_log = logging.getLogger(__name__)


def cache_files(folder: Path) -> list[Path]:
    """Those of every model, and any that are half written."""
    return [*folder.glob("*.state"), *folder.glob("*.part")]


class DiskCache:
    def __init__(self, folder: Path, key: str, budget: int) -> None:
        """`key` names the model and its settings. `budget` is in bytes, for all models together."""
        self._folder, self._key, self.budget = folder, key, budget
        self.extents: dict[Path, Extent] = {}
        for path in folder.glob(f"{key}-*.state"):
            with suppress(*_DAMAGE), path.open("rb") as file:
                self.extents[path] = self._extent(json.loads(file.readline(_LONGEST_HEADER)))

    def load(self, path: Path) -> Snapshot | None:
        try:
            snapshot = self._read(path)
            path.touch()  # it is now the last to be evicted
        except _DAMAGE as error:
            _log.warning("Ignoring the saved prompt %s: %r", path.name, error)
            self._remove(path)
            return None
        return snapshot

    def store(self, snapshot: Snapshot, cancelled: Callable[[], bool], age: int = 0) -> None:
        """Of the snapshots stored together, that with the highest `age` is evicted first."""
        path = self._folder / f"{self._key}-{secrets.token_hex(8)}.state"
        partial = path.with_suffix(".part")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < snapshot.size + _SPARE_DISK:
                raise OSError("the disk is nearly full")
            # No fsync: a file that a power cut left incomplete fails its checksum.
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                for chunk in self._chunks(snapshot):
                    if cancelled():
                        return
                    file.write(chunk)
            partial.replace(path)
            os.utime(path, (used := time.time() - age * _AGE_SECONDS, used))
            for older, extent in list(self.extents.items()):
                if snapshot.extent.supersedes(extent):
                    self._remove(older)
            self.extents[path] = snapshot.extent
            self._trim()
        except OSError as error:
            _log.warning(
                "Could not save a prompt in %s: %s. --cache-disk 0 turns this off.", self._folder, error
            )
        finally:
            self._remove(partial)

    def _chunks(self, snapshot: Snapshot) -> Iterator[bytes | memoryview]:
        parts = [snapshot.state, *(checkpoint.state for checkpoint in snapshot.checkpoints)]
        header = {
            "format": _FORMAT,
            "key": self._key,
            **vars(snapshot.extent),
            "sizes": list(map(len, parts)),
        }
        checksum = 0
        for part in [bytearray(json.dumps(header) + "\n", "ascii"), *parts]:
            for start in range(0, len(part), _CHUNK):
                checksum = zlib.crc32(chunk := memoryview(part)[start : start + _CHUNK], checksum)
                yield chunk
        yield checksum.to_bytes(4)

    def _read(self, path: Path) -> Snapshot:
        with path.open("rb") as file:
            line = file.readline(_LONGEST_HEADER)
            header, checksum = json.loads(line), zlib.crc32(line)
            sizes = header["sizes"]
            if min(sizes) < 0 or len(line) + sum(sizes) + 4 != os.fstat(file.fileno()).st_size:
                raise ValueError("its length is wrong")
            state, *saved = parts = [bytearray(size) for size in sizes]
            for part in parts:
                file.readinto(part)
                checksum = zlib.crc32(part, checksum)
            if file.read() != checksum.to_bytes(4):
                raise ValueError("its checksum is wrong")
        extent = self._extent(header)
        return Snapshot(
            extent, state, [Checkpoint(*pair) for pair in zip(extent.stops or (), saved, strict=True)]
        )

    def _extent(self, header: Any) -> Extent:
        if (header["format"], header["key"]) != (_FORMAT, self._key):
            raise ValueError("it is of another format or model")
        stops = None if header["stops"] is None else tuple(map(int, header["stops"]))
        return Extent(list(map(int, header["tokens"])), int(header["prompt_length"]), stops)

    def _trim(self) -> None:
        """Evict the files that were used longest ago, and what killed servers left half written."""
        for partial in self._folder.glob("*.part"):
            if partial.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                self._remove(partial)
        room = self.budget
        for path in sorted(self._folder.glob("*.state"), key=lambda path: -path.stat().st_mtime_ns):
            room -= path.stat().st_size
            if room < 0:
                self._remove(path)

    def _remove(self, path: Path) -> None:
        self.extents.pop(path, None)
        with suppress(OSError):
            path.unlink()
