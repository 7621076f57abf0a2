"""GGUF files that are split, or damaged."""

import numpy as np
import pytest

from edgeserve.errors import ModelError
from edgeserve.runtime import DryRun, LlamaContext, LlamaTokenizer, Model
from tests.toys import write_toy

DAMAGE = {
    "empty": (lambda data: b"", "is truncated"),
    "cut in the header": (lambda data: data[:1000], "is truncated"),
    "cut in the weights": (lambda data: data[:-100], "is truncated"),
    "a web page": (lambda data: b"<html>", "is not a GGUF file"),
    "from the future": (lambda data: data.replace(b"qwen3", b"qwen9"), "unknown architecture, 'qwen9'"),
}


@pytest.mark.parametrize("opening", [LlamaTokenizer.load, DryRun, Model])
@pytest.mark.parametrize("damage", DAMAGE)
def test_each_kind_of_damage_is_named(damage, opening, tmp_path):
    change, words = DAMAGE[damage]
    path = write_toy("qwen3", tmp_path / "toy.gguf", small=True)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelError, match=words):
        opening(path)


def test_a_split_model_loads_from_any_part_and_needs_them_all(tmp_path):
    whole = write_toy("qwen3", tmp_path / "whole.gguf", small=True)
    write_toy("qwen3", tmp_path / "split.gguf", small=True, tensors_a_file=10)
    parts = sorted(tmp_path.glob("split-*"))
    assert len(parts) == 3 and DryRun(parts[0]).weights == DryRun(whole).weights
    first, second = (LlamaContext(Model(path), 512) for path in (whole, parts[1]))
    np.testing.assert_array_equal(first.decode([30, 40], 0, 2), second.decode([30, 40], 0, 2))
    write_toy("qwen3", tmp_path / "other.gguf", small=True, tensors_a_file=10)
    (tmp_path / "other-00003-of-00003.gguf").unlink()
    with pytest.raises(ModelError, match=r"other-00003-of-00003\.gguf is missing"):
        Model(tmp_path / "other-00001-of-00003.gguf")
