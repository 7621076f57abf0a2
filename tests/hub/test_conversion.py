"""Preparing a model, from a tiny checkpoint of our own in place of the hub's."""

import json

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

import edgeserve.runtime
from edgeserve.hub import catalogue, find, resolve
from edgeserve.runtime import LlamaContext, Model

WIDTH, HEADS, TOKENS = 64, 2, [*bytes_to_unicode().values(), "ab", "<|im_end|>"]
CONFIG = {
    "model_type": "llama",
    "vocab_size": len(TOKENS),
    "max_position_embeddings": 512,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "bos_token_id": len(TOKENS) - 1,
    "eos_token_id": len(TOKENS) - 1,
}
LAYER = "model.layers.0."
MATRICES = [
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
]
SHAPES = {
    "model.embed_tokens": (len(TOKENS), WIDTH),
    **dict.fromkeys(["model.norm", LAYER + "input_layernorm", LAYER + "post_attention_layernorm"], (WIDTH,)),
    **{LAYER + name: (WIDTH, WIDTH) for name in MATRICES},
}
_random = np.random.default_rng(0)
BITS = {
    name: (_random.normal(len(shape) == 1, 0.15, shape).astype(np.float32).view(np.uint32) >> 16).astype(
        np.uint16
    )
    for name, shape in SHAPES.items()
}


def reference_logits(tokens):
    """The Llama architecture, on the weights as the checkpoint lays them out."""
    weights = {
        name.removeprefix(LAYER): (bits.astype(np.uint32) << 16).view(np.float32)
        for name, bits in BITS.items()
    }

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def rotate(x):
        half = x.shape[-1] // 2
        angles = np.outer(range(len(tokens)), CONFIG["rope_theta"] ** (-np.arange(half) / half))[:, None]
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens"][tokens]
    q, k, v = (
        (norm(x, "input_layernorm") @ weights[name].T).reshape(len(x), HEADS, -1) for name in MATRICES[:3]
    )
    attention = np.exp(np.einsum("hd,thd->th", rotate(q)[-1], rotate(k)) / np.sqrt(WIDTH / HEADS))
    x = x[-1] + weights["self_attn.o_proj"] @ np.einsum("th,thd->hd", attention / attention.sum(0), v).ravel()
    gate, up = (weights[name] @ norm(x, "post_attention_layernorm") for name in MATRICES[4:6])
    x = x + weights["mlp.down_proj"] @ (gate / (1 + np.exp(-gate)) * up)
    return weights["model.embed_tokens"] @ norm(x, "model.norm")


def safetensors(tensors):
    index, offset = {}, 0
    for name, bits in tensors.items():
        index[f"{name}.weight"] = {
            "dtype": "BF16",
            "shape": bits.shape,
            "data_offsets": [offset, offset + bits.nbytes],
        }
        offset += bits.nbytes
    header = json.dumps(index).encode()
    return b"".join([len(header).to_bytes(8, "little"), header, *map(np.ndarray.tobytes, tensors.values())])


@pytest.fixture
def cache(tmp_path, hub):
    tokenizer = {
        "model": {"vocab": {token: id for id, token in enumerate(TOKENS)}, "merges": ["a b"]},
        "added_tokens": [{"id": len(TOKENS) - 1, "content": TOKENS[-1], "special": True}],
    }
    files = {
        "config.json": json.dumps(CONFIG).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b'{"chat_template": "SmolLM"}',
        "model.safetensors": safetensors(BITS),
    }
    for name in ("smollm2", "smollm2:360m", "smollm2:135m"):
        hub.repositories[catalogue()[name].checkpoint.repository] = files
    return tmp_path / "cache"


def test_a_converted_model_computes_what_its_checkpoint_does(cache, capsys):
    model, tokens = Model(resolve("smollm2:360m")), [5, 80, 200, 17, 99, 3]
    context = LlamaContext(model, 64)
    np.testing.assert_allclose(context.decode(tokens, 0, 1)[0], reference_logits(tokens), atol=0.15)
    assert model.tokenizer.encode("ab<|im_end|>") == [256, 257]
    assert "Quantizing smollm2:360m to Q8_0: 100%" in capsys.readouterr().err


def test_smollm3_comes_in_shards_with_its_markers_and_template_apart(cache, hub):
    checkpoint, tensors = catalogue()["smollm3"].checkpoint, list(BITS.items())
    tokenizer = {
        "model": {"vocab": {token: id for id, token in enumerate(TOKENS[:-1])}, "merges": [["a", "b"]]},
        "added_tokens": [{"id": len(TOKENS) - 1, "content": "<think>", "special": False}],
    }
    shards = [name for name in checkpoint.files if name.endswith(".safetensors")]
    hub.repositories[checkpoint.repository] = {
        "config.json": json.dumps(CONFIG | {"model_type": "smollm3"}).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b"{}",
        "chat_template.jinja": "Frage ─".encode(),
        **{name: safetensors(dict(tensors[at :: len(shards)])) for at, name in enumerate(shards)},
    }
    model, tokens = Model(resolve("smollm3")), [5, 80, 200, 17, 99, 3]
    context = LlamaContext(model, 64)
    logits = context.decode(tokens, 0, 1)[0]
    assert np.corrcoef(logits, reference_logits(tokens))[0, 1] > 0.95  # it has about five bits a weight
    assert model.tokenizer.encode("ab<think>") == [256, 257]
    assert model.tokenizer.metadata("tokenizer.chat_template") == "Frage ─"


def test_the_next_start_needs_no_hub(cache, hub):
    path = resolve("smollm2:360m")
    hub.requests.clear()
    assert resolve("smollm2:360m") == resolve("smollm2:360m:q8_0") == path
    path.unlink()
    assert resolve("smollm2:360m:Q8_0").exists()
    assert not [path for path, _ in hub.requests if "GGUF" not in path]


def test_an_interrupted_step_leaves_nothing_that_looks_finished(cache, monkeypatch):
    def interrupted(source, target, *_):
        target.write_bytes(b"GGUF, in part")
        assert not list(cache.rglob("*.gguf"))  # as a kill would leave it
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(edgeserve.runtime, "quantize", interrupted)
        resolve("smollm2:135m")
    assert not [*cache.rglob("*.gguf"), *cache.rglob("*.part")]
    assert Model(resolve("smollm2:135m")).trained_context == 512


def test_a_ready_made_gguf_is_preferred(cache, hub, toy):
    hub.repositories[catalogue()["smollm2"].repository] = {"smollm2-1.7b-instruct-q4_k_m.gguf": toy}
    assert resolve("smollm2").name == "smollm2-1.7b-instruct-q4_k_m.gguf"


def test_rm_takes_the_converted_file_and_its_checkpoint(cache, edgeserve, tmp_path):
    edgeserve("pull", "smollm2")
    edgeserve("rm", "smollm2")
    assert find("smollm2") is None
    assert find("smollm2:135m")
    assert not list(tmp_path.glob("hub/*1.7B*/blobs/*"))
