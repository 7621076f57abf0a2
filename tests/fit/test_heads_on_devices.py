"""A head on a device that is not the CPU, or on another than the tensors that it borrows."""

import numpy as np
import pytest

from tests.fit.test_offload import TOLERANCE
from tests.heads.drafting import context_for, some
from tests.toys.heads import write_pair


def predicted(model, **flags):
    context = context_for(model, **{name: value for name, value in flags.items() if value is not None})
    context.decode(some(100), 0, 1)
    return np.array(context.head.predict([30, 31]))


@pytest.mark.parametrize(
    ("pair", "flags"),
    [
        ("dspark-v4", {}),
        ("dspark-v4", {"gpu_layers_draft": 0}),
        ("mtp-v3-inside", {}),
        ("eagle3-qwen3", {"gpu_layers": 1}),
    ],
)
def test_a_head_predicts_the_same_wherever_it_lies(pair, flags, on_devices, tmp_path):
    model, _ = write_pair(pair, tmp_path)
    placed = predicted(model, **on_devices(2), **flags)
    np.testing.assert_allclose(placed, predicted(model, gpu_layers=0), atol=10 * TOLERANCE)
