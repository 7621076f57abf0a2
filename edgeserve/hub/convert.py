"""A Llama or SmolLM3 checkpoint in BF16 safetensors, rewritten as GGUF."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, TokenType
from huggingface_hub import try_to_load_from_cache
from numpy.typing import NDArray

from edgeserve import runtime
from edgeserve.errors import ModelError
from edgeserve.hub.cache import converted_path
from edgeserve.hub.catalogue import Entry, Safetensors
from edgeserve.hub.remote import list_files
from edgeserve.hub.transfer import download, locked, require_room
from edgeserve.progress import progress

Bf16 = NDArray[np.uint16]  # numpy has no such type, so we carry the bits


def prepare(entry: Entry, checkpoint: Safetensors) -> Path:
    """The converted and quantized file, which has its final name only once it is whole."""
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
                _convert(sources, unquantized, checkpoint.repository, checkpoint.pre_tokenizer, report)
            with progress(f"Quantizing {entry.name} to {quantization}") as report:
                runtime.quantize(unquantized, quantized, quantization, report)
            with quantized.open("r+b") as file:
                os.fsync(file.fileno())
            return quantized.replace(path)
        finally:
            unquantized.unlink(missing_ok=True)
            quantized.unlink(missing_ok=True)


def _checkpoint_files(checkpoint: Safetensors) -> dict[str, Path]:
    repository, names = checkpoint.repository, checkpoint.files
    cached = {name: try_to_load_from_cache(repository, name) for name in names}
    if all(isinstance(path, str) for path in cached.values()):
        return {name: Path(str(path)) for name, path in cached.items()}
    listed = list_files(repository)
    if missing := [name for name in names if name not in listed]:
        raise ModelError(f"{repository} no longer has {missing[0]}. Upgrade edgeserve.")
    paths = download([listed[name] for name in names], repository)
    return dict(zip(names, paths, strict=True))


def _convert(
    checkpoint: Mapping[str, Path],
    target: Path,
    name: str,
    pre_tokenizer: str,
    on_progress: Callable[[float], None],
) -> None:
    files = "config.json", "tokenizer.json", "tokenizer_config.json"
    config, tokenizer, tokenizer_config = (json.loads(checkpoint[file].read_bytes()) for file in files)
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_name(name)
    _add_shape(writer, config)
    _add_tokenizer(writer, tokenizer, config)
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_chat_template(
        tokenizer_config.get("chat_template") or checkpoint["chat_template.jinja"].read_text(encoding="utf-8")
    )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {
        names.get_name(source, try_suffixes=[".weight"]) or source: tensor
        for file, path in checkpoint.items()
        if file.endswith(".safetensors")
        for source, tensor in _read_safetensors(path).items()
    }
    for key, tensor in tensors.items():
        if tensor.ndim == 1:
            writer.add_tensor_info(key, tensor.shape, np.dtype(np.float32), tensor.size * 4)
        else:
            writer.add_tensor_info(key, tensor.shape, tensor.dtype, tensor.nbytes, GGMLQuantizationType.BF16)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, (key, tensor) in enumerate(tensors.items(), 1):
            writer.write_tensor_data(_as_llama_cpp_wants(key, tensor, config))
            on_progress(done / len(tensors))
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    model, added = tokenizer["model"], tokenizer["added_tokens"]
    ids = model["vocab"] | {each["content"]: each["id"] for each in added}
    types = {
        each["content"]: TokenType.CONTROL if each["special"] else TokenType.USER_DEFINED for each in added
    }
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _read_safetensors(path: Path) -> dict[str, Bf16]:
    """Map the file: an 8-byte length, a JSON index of that length, then the tensors."""
    file = np.memmap(path, np.uint8, "r")
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    index = json.loads(file[8:data_start].tobytes())
    index.pop("__metadata__", None)
    tensors: dict[str, Bf16] = {}
    for name, entry in index.items():
        begin, end = (data_start + offset for offset in entry["data_offsets"])
        if entry["dtype"] != "BF16" or end > len(file):
            raise ModelError(f"{path} is cut short or is not BF16. Delete it and run this again.")
        tensors[name] = file[begin:end].view(np.uint16).reshape(entry["shape"])
    return tensors


def _as_llama_cpp_wants(name: str, tensor: Bf16, config: Mapping[str, Any]) -> NDArray[Any]:
    if tensor.ndim == 1:  # norms are F32, whose upper half BF16 is
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return tensor.reshape(-1, 2, half, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    return tensor
