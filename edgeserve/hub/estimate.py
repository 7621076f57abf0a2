"""A rough fit, from sizes alone: enough to choose what to download. `fit/` plans from the file itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from edgeserve.child import apart
from edgeserve.hub.weights import GB, bits

if TYPE_CHECKING:
    from edgeserve.runtime import Device

AGENT_CONTEXT = 32768
_EIGHT_BIT_CACHE = 8.5 / 16
_DENSE_SHARE = 0.07  # of a typical mixture of experts
_BUFFERS = 0.6 * GB
_FOR_THE_DISPLAY = 2**30
_FOR_OTHER_PROGRAMS = 4 * GB


@dataclass(frozen=True)
class Memory:
    """Whole sizes in bytes, not what is free: a download outlasts the programs that are open now."""

    vram: int
    ram: int

    @staticmethod
    def here() -> "Memory":
        return apart(_measure)

    @staticmethod
    def of(devices: Sequence["Device"]) -> "Memory":
        cpu, *gpus = devices
        borrowed = min(cpu.total, sum(gpu.total for gpu in gpus if gpu.kind == "integrated"))
        dedicated = sum(gpu.total for gpu in gpus if gpu.kind != "integrated")
        return Memory(dedicated + borrowed, cpu.total - borrowed)

    def __str__(self) -> str:
        vram = f"{self.vram / 2**30:.0f} GB of GPU memory" if self.vram else "no GPU"
        return f"{vram} and {self.ram / 2**30:.0f} GB of RAM"


#: Measuring takes a process, so it is put off until there is a choice to make.
Measure = Callable[[], Memory]


def _measure() -> Memory:
    from edgeserve.runtime import devices

    return Memory.of(devices())


@dataclass(frozen=True)
class ModelShape:
    layers: int
    context: int  # tokens that it was trained on
    cache_kib: float  # of F16 KV cache for a token
    dense_gb: float | None = None  # in a mixture of experts, the weights that are not routed experts

    @property
    def cache_bytes(self) -> int:
        return round(min(self.context, AGENT_CONTEXT) * self.cache_kib * 1024 * _EIGHT_BIT_CACHE)

    def expert_bytes(self, weights: int) -> float:
        return max(0, weights - self.dense_gb * GB) if self.dense_gb else 0


class Residence(StrEnum):
    GPU = "on the GPU"
    DRAFT_IN_RAM = "on the GPU, draft in RAM"
    EXPERTS_IN_RAM = "experts in RAM"
    LAYERS_IN_RAM = "layers in RAM"
    CPU = "on the CPU"
    NOWHERE = "too large"


@dataclass(frozen=True)
class Estimate:
    quantization: str
    shape: ModelShape
    placement: Residence
    # In bytes:
    weights: int
    total: int

    @property
    def fits(self) -> bool:
        return self.placement is not Residence.NOWHERE

    @property
    def expert_share(self) -> float:
        return self.shape.expert_bytes(self.weights) / self.weights


def estimate(quantization: str, weights: int, shape: ModelShape, memory: Memory, draft: int = 0) -> Estimate:
    vram = max(0, memory.vram - _FOR_THE_DISPLAY)
    ram = memory.ram - min(_FOR_OTHER_PROGRAMS, memory.ram / 4)
    needed = round(weights + shape.cache_bytes + draft + _BUFFERS)
    if needed <= vram:
        placement = Residence.GPU
    elif needed > vram + ram:
        placement = Residence.NOWHERE
    elif needed - draft <= vram:
        placement = Residence.DRAFT_IN_RAM
    elif needed - draft - shape.expert_bytes(weights) <= vram:
        placement = Residence.EXPERTS_IN_RAM
    else:
        placement = Residence.LAYERS_IN_RAM if vram else Residence.CPU
    return Estimate(quantization, shape, placement, weights, needed)


def best(estimates: Sequence[Estimate]) -> Estimate:
    """The largest in the first class that has one, or else the smallest, which may not fit.

    Past 8 bits a model gains nothing. Past 4 it gains little, and in RAM each bit costs speed. So does a
    dense layer in RAM, to the point that 3 bits on the GPU serve better.
    """
    fine = [each for each in estimates if (4 if each.shape.dense_gb else 3) <= bits(each.quantization) <= 8]
    classes = (
        [each for each in fine if each.placement is Residence.GPU],
        [each for each in fine if each.placement is Residence.DRAFT_IN_RAM],
        [each for each in estimates if each.fits and bits(each.quantization) <= 4],
        [min(estimates, key=lambda each: each.weights)],
    )
    return max(next(filter(None, classes)), key=lambda each: each.weights)


def shape_of(metadata: dict[str, Any], size: int) -> ModelShape:
    """`size` is that of the weights."""

    def numbers(key: str) -> list[int]:
        value = metadata.get(f"{metadata.get('general.architecture')}.{key}")
        return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int)]

    def number(key: str) -> int:
        return max(numbers(key), default=0)

    # A hybrid lists its heads by layer, with none in the recurrent ones.
    heads = numbers("attention.head_count_kv") or numbers("attention.head_count")
    all_heads = sum(heads) if len(heads) > 1 else sum(heads) * number("block_count")
    head_width = number("embedding_length") // (number("attention.head_count") or 1)
    key = number("attention.key_length") or head_width
    value = 0 if number("attention.key_length_mla") else number("attention.value_length") or key
    dense_gb = size * _DENSE_SHARE / GB if number("expert_count") else None
    cache_kib = all_heads * (key + value) * 2 / 1024
    return ModelShape(number("block_count"), number("context_length"), cache_kib, dense_gb)
