"""Taking a model off the disk."""

from collections.abc import Collection
from pathlib import Path

from edgeserve.errors import ModelError
from edgeserve.hub.converted import converted_path
from edgeserve.hub.hub_cache import cache_folder, delete, folder_of, unfinished, was_fetched
from edgeserve.hub.names import Name
from edgeserve.hub.store import on_disk


def files_of(name: Name) -> tuple[list[Path], list[Path]]:
    """Of the named quantization or else all: the files that edgeserve fetched or made, and the others."""
    files = [Path(file) for weights in on_disk(name) for file in weights.files]
    own = unfinished(name.repository, name.quantization) if name.repository else []
    if (entry := name.entry) and entry.checkpoint and name.allows(entry.smallest):
        source = entry.checkpoint.repository
        own += [*unfinished(source), *(path for path in files if path == converted_path(entry))]
        snapshots = sorted(folder_of(source).glob("snapshots/*/*"))
        files += [path for path in snapshots if path.name in entry.checkpoint.files and path.is_file()]
    own += [path for path in files if path not in own and was_fetched(path)]
    if not (files or own):
        raise ModelError(f"{name} is not installed. `edgeserve models` shows what is.")
    return own, [path for path in files if path not in own]


def remove(name: Name, files: Collection[Path]) -> int:
    """Return the bytes freed."""
    cached = [path for path in files if path.is_relative_to(cache_folder()) and path.suffix != ".incomplete"]
    try:
        return sum(_unlink(path) for path in files if path not in cached) + delete(cached)
    except OSError as error:
        raise ModelError(f"Could not remove {name}: {error}. Stop any server that is using it.") from error


def _unlink(path: Path) -> int:
    size = path.stat().st_size
    path.unlink()
    return size
