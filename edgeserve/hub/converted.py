"""The folder of models converted from safetensors. A file has its final name only once it is whole."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from edgeserve.errors import ModelError
from edgeserve.hub.catalogue import Entry, Safetensors
from edgeserve.progress import progress

# A change to what the converter writes takes a new version, so that no stale file is served.
_FORMAT = "v1"


def converted_path(entry: Entry) -> Path:
    name = f"{entry.name.replace(':', '-')}.{entry.smallest}.gguf"
    return user_cache_path("edgeserve") / "models" / _FORMAT / name


def prepare(entry: Entry, checkpoint: Safetensors) -> Path:
    # These imports are slow, and a start with the model in place needs none of them.
    from edgeserve.hub.convert import convert
    from edgeserve.hub.disk import locked, require_room
    from edgeserve.runtime import quantize

    path, quantization = converted_path(entry), entry.smallest
    with locked(path.with_suffix(".lock"), entry.name):
        if path.exists():
            return path
        sources = _checkpoint_files(checkpoint)
        size = sum(source.stat().st_size for source in sources.values()) + entry.quantizations[quantization]
        require_room(path.parent, size, f"Converting {entry.name}")
        # Fixed names, so that the next run overwrites what a killed one left.
        unquantized, quantized = path.with_suffix(".bf16.part"), path.with_suffix(".part")
        try:
            with progress(f"Converting {entry.name} to GGUF") as report:
                convert(sources, unquantized, checkpoint.repository, checkpoint.pre_tokenizer, report)
            with progress(f"Quantizing {entry.name} to {quantization}") as report:
                quantize(unquantized, quantized, quantization, report)
            with quantized.open("r+b") as file:
                os.fsync(file.fileno())
            return quantized.replace(path)
        finally:
            unquantized.unlink(missing_ok=True)
            quantized.unlink(missing_ok=True)


def _checkpoint_files(checkpoint: Safetensors) -> dict[str, Path]:
    from huggingface_hub import try_to_load_from_cache

    from edgeserve.hub.remote import list_files
    from edgeserve.hub.transfer import download

    repository, names = checkpoint.repository, checkpoint.files
    cached = {name: try_to_load_from_cache(repository, name) for name in names}
    if all(isinstance(path, str) for path in cached.values()):
        return {name: Path(str(path)) for name, path in cached.items()}
    listed = list_files(repository)
    if missing := [name for name in names if name not in listed]:
        raise ModelError(f"{repository} no longer has {missing[0]}. Upgrade edgeserve.")
    paths = download([listed[name] for name in names], repository)
    return dict(zip(names, paths, strict=True))
