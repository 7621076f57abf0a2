"""The models that edgeserve knows by name. docs/catalogue.md describes the fields."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from edgeserve.hub.estimate import Estimate, Memory, ModelShape, best, estimate
from edgeserve.hub.weights import GB

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Safetensors:
    """Safetensors to convert where no GGUF can be had."""

    repository: str
    pre_tokenizer: str
    files: Sequence[str] = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


@dataclass(frozen=True)
class Entry:
    name: str
    quantizations: Mapping[str, int]  # with their bytes
    shape: ModelShape
    dialect: str
    checked: bool
    repository: str | None = None
    checkpoint: Safetensors | None = None
    draft: str | None = None
    rank: int = 0

    @property
    def smallest(self) -> str:
        return min(self.quantizations, key=self.quantizations.__getitem__)

    @property
    def draft_bytes(self) -> int:
        if self.draft is None:
            return 0
        draft = catalogue()[self.draft]
        return draft.quantizations[draft.smallest] + draft.shape.cache_bytes

    def estimate(self, memory: Memory, among: Sequence[str] = ()) -> Estimate:
        """For the best of these quantizations, or of all."""
        sizes, draft = self.quantizations, self.draft_bytes
        return best([estimate(name, sizes[name], self.shape, memory, draft) for name in among or sizes])


@cache
def catalogue() -> dict[str, Entry]:
    # The wheel carries the folder inside the package; a checkout has it alongside.
    folder = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
    return {
        name: _entry(name, **fields)
        for path in sorted(folder.glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    }


def _entry(name: str, quantizations: Any, shape: Any, checkpoint: Any = None, **fields: Any) -> Entry:
    sizes = {quantization: round(size * GB) for quantization, size in quantizations.items()}
    return Entry(
        name, sizes, ModelShape(**shape), checkpoint=checkpoint and Safetensors(**checkpoint), **fields
    )
