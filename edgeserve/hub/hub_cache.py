"""huggingface-hub's cache, which other programs share: what it holds, where a file goes, and removal."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from edgeserve.errors import ModelError
from edgeserve.hub.weights import Weights, gather, gather_on_disk

_RECORD = "edgeserve-fetched.txt"  # in a repository's folder, with a line for each file


def cache_folder() -> Path:
    return Path(constants.HF_HUB_CACHE)


def folder_of(repository: str) -> Path:
    return cache_folder() / f"models--{repository.replace('/', '--')}"


def repositories() -> list[str]:
    folders = sorted(cache_folder().glob("models--*--*"))
    return [folder.name.removeprefix("models--").replace("--", "/") for folder in folders]


def cached_weights(repository: str) -> list[Weights]:
    """From every revision, whole or not."""
    return gather_on_disk(folder_of(repository).glob("snapshots/*/**/*"))


def unfinished_path(repository: str, name: str, sha256: str) -> Path:
    """Named for the file, so that `rm` can tell its quantization, and for the content that it is part of."""
    return folder_of(repository) / "blobs" / f"{sha256[:16]}.{Path(name).name}.incomplete"


def unfinished(repository: str, quantization: str | None = None) -> list[Path]:
    """Ours only: huggingface-hub begins the names of its own with a whole hash."""
    return [
        path
        for path in folder_of(repository).glob(f"blobs/{'?' * 16}.*.incomplete")
        if not quantization or any(each.goes_by(quantization) for each in gather({path.stem: 0}))
    ]


def record_fetched(path: Path) -> None:
    """Note that edgeserve, and no other program, downloaded this file of a snapshot."""
    with _record_for(path).open("a", encoding="utf-8") as record:
        print(_stamp(path), file=record)


def was_fetched(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return _stamp(path) in _record_for(path).read_text("utf-8").splitlines()
    return False


def _record_for(path: Path) -> Path:
    return cache_folder() / path.relative_to(cache_folder()).parts[0] / _RECORD


def _stamp(path: Path) -> str:
    """It changes if the file is deleted and another program downloads it again."""
    return f"{path.resolve().name} {path.stat().st_size} {path.stat().st_mtime_ns}"


def delete(paths: Collection[Path]) -> int:
    """Remove these files of snapshots, with the blobs that no other file uses. Return the bytes freed."""
    from huggingface_hub import scan_cache_dir

    if not paths:
        return 0
    cache, wanted = scan_cache_dir(cache_folder()), {path.parent.resolve() / path.name for path in paths}
    files = (file for repo in cache.repos for revision in repo.revisions for file in revision.files)
    deletion = cache.delete_files(*(file for file in files if file.file_path in wanted))
    deletion.execute()
    if left := [path for path in paths if path.exists()]:  # the scan passes over a damaged repository
        raise ModelError(f"{left[0]} could not be removed. Delete its models-- folder by hand.")
    return deletion.expected_freed_size
