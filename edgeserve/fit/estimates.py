"""Profiles for when a dry run cannot tell all: the GPU is imagined, or the model is not yet downloaded."""

from functools import cache

from edgeserve.fit.plan import Profile
from edgeserve.hub import Estimate
from edgeserve.runtime import Buffers, Placement, Settings, WeightSizes

_CACHE_BITS = {"f32": 32, "f16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5}
_ACTIVATION_BYTES = 2**19  # for each token of a micro-batch
_MASK_BYTES, _SCORES_BYTES = 2, 32 * 4  # for each such token and each token of context


class OnImaginedGpus:
    """Measures on the CPU alone, and supposes that each GPU would need a compute buffer of that size."""

    def __init__(self, model: Profile) -> None:
        self.weights, self.trained_context = model.weights, model.trained_context
        self._measure = cache(model.measure)

    def measure(self, placement: Placement, n_ctx: int, settings: Settings) -> Buffers:
        on_cpu = Placement(placement.devices[:1], (sum(placement.layers),))
        buffers = self._measure(on_cpu, n_ctx, settings)
        [compute] = buffers.compute
        # In prefill, a GPU fetches the weights in RAM. At most that is half a layer's at a time.
        in_ram = self.weights.layers[: placement.layers[0]] + self.weights.experts[: placement.cpu_moe]
        fetched = max(in_ram, default=0) // 2
        return Buffers(buffers.cache, (compute, *(compute + fetched for _ in placement.devices[1:])))


class RoughProfile:
    """Supposes that all the layers are alike. It measures on the CPU only."""

    def __init__(self, estimate: Estimate) -> None:
        layers, experts = estimate.shape.layers, round(estimate.weights * estimate.expert_share)
        # The embeddings and the output are about as large as two layers each.
        layer = (estimate.weights - experts) // (layers + 4)
        self.weights = WeightSizes(
            2 * layer, (*[layer] * layers, 2 * layer), (*[experts // layers] * layers, 0)
        )
        self.trained_context = estimate.shape.context
        self._shape = estimate.shape

    def measure(self, placement: Placement, n_ctx: int, settings: Settings) -> Buffers:
        shape, bits = self._shape, (_CACHE_BITS[settings.key_type] + _CACHE_BITS[settings.value_type]) / 2
        cache = round(n_ctx * shape.cache_kib * 1024 * bits / 16 / shape.layers)
        a_pair = _SCORES_BYTES if settings.flash_attention == "off" else _MASK_BYTES
        compute = settings.batch_size * (_ACTIVATION_BYTES + n_ctx * a_pair)
        return Buffers((*[cache] * shape.layers, 0), (compute,))
