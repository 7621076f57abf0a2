"""The files that make up a model, and what may be wrong with them."""

import re
from pathlib import Path

from edgeserve import split_files
from edgeserve.errors import ModelError

_CUT_SHORT = re.compile(r"not within the file bounds|exceeds remaining file size|failed to (read|seek)")
_ARCHITECTURE = re.compile(r"(?:unknown|unsupported) model architecture: ('.*')")


def parts(path: Path) -> list[Path]:
    """All the files of a split GGUF in order, given any of them; or else the one file."""
    found = [path.parent / name for name in split_files.parts(path.name)]
    for part in found:
        if part != path and not part.exists():
            raise ModelError(f"{part} is missing. Download all {len(found)} parts into the same folder.")
        _require_gguf(part)
    return found


def unreadable(path: Path, reason: str) -> ModelError:
    """The error for a file that llama.cpp refused for `reason`."""
    if _CUT_SHORT.search(reason):
        return _truncated(path)
    if architecture := _ARCHITECTURE.search(reason):
        return ModelError(
            f"{path} has an unknown architecture, {architecture[1]}: this version of llama.cpp cannot run "
            "it. Upgrade edgeserve, or choose another model."
        )
    return ModelError(f"Could not load {path}: {reason}. Download it again, or choose another model.")


def _require_gguf(path: Path) -> None:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ModelError(
            f"Could not read {path}: {error.strerror}. Give the path of a .gguf file."
        ) from error
    if not b"GGUF".startswith(magic):
        raise ModelError(f"{path} is not a GGUF file. Give the path of a .gguf file or a catalogue name.")
    if len(magic) < 4:
        raise _truncated(path)


def _truncated(path: Path) -> ModelError:
    which = f"A part of {path}" if len(split_files.parts(path.name)) > 1 else path
    return ModelError(f"{which} is truncated: the file is cut short. Delete it and download it again.")
