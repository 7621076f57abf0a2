"""llama.cpp's architectures, with about one layer of each kind that the real models have."""

from . import layers as parts
from .layers import HEAD, HEADS, INDEX_HEAD, INNER, STREAMS
from .network import WIDTH


def deepseek2(net, *, low_rank=True, depth=2):
    layers = net.begin("deepseek2", depth)
    for layer in layers:
        parts.norms(net, layer)
        parts.latent_attention(net, layer, low_rank=low_rank)
    parts.dense_then_experts(net, layers)


def deepseek2_lite(net):
    deepseek2(net, low_rank=False)


def deepseek32(net):
    layers = net.begin("deepseek32", 2)
    for layer in layers:
        parts.norms(net, layer)
        parts.latent_attention(net, layer)
        parts.indexer(net, layer)
        parts.indexer_keys(net, layer, WIDTH)
        net.constant(f"{layer}.indexer.k_norm.bias", INDEX_HEAD, value=0)
    parts.dense_then_experts(net, layers)


def deepseek4(net):
    _, sparse, coarse = deepseek4_trunk(net, "deepseek4", ratios=[0, 4, 128], hashed_layers=1)
    parts.compressor(net, f"{sparse}.attn_compressor", HEAD, positions=4, overlap=True)
    parts.compressor(net, f"{sparse}.indexer_compressor", INDEX_HEAD, positions=4, overlap=True)
    parts.indexer(net, sparse)
    parts.compressor(net, f"{coarse}.attn_compressor", HEAD, positions=128)
    parts.hyper_connection(net, "output_hc", outputs=STREAMS, scales=1)


def deepseek41(net):
    _, paired, single = deepseek4_trunk(net, "deepseek41", ratios=[0, 2, 1], hashed_layers=0)
    net.settings |= {"attention.kv_source_layers": [1, 2], "attention.indexer.source_layers": [1, 2]}
    for layer in (paired, single):
        parts.compressor(net, f"{layer}.attn_compressor", HEAD, gated=layer == paired)
        parts.indexer(net, layer)
        parts.indexer_keys(net, layer, HEAD)
    parts.engram(net, 1)


def deepseek4_trunk(net, architecture, *, ratios, hashed_layers):
    """A layer for each ratio: how many tokens it compresses into one key, or 0 for the window alone."""
    layers = net.begin(architecture, len(ratios))
    net.settings |= {
        "attention.compress_ratios": ratios,
        "attention.compress_rope_freq_base": 160000.0,
        "hash_layer_count": hashed_layers,
        "swiglu_clamp_exp": 10.0,
    }
    for n, layer in enumerate(layers):
        parts.norms(net, layer)
        parts.window_attention(net, layer)
        parts.deepseek_experts(net, layer, gating=parts.SQRT_SOFTPLUS, hashed=n < hashed_layers)
        parts.hyper_connection(net, f"{layer}.hc_attn")
        parts.hyper_connection(net, f"{layer}.hc_ffn")
    return layers


def kimi_linear(net):
    recurrent, _ = _kimi_hybrid(net, "kimi-linear", low_rank=False)
    net.constant(f"{recurrent}.ssm_a", 1, HEADS, value=-1)
    net.linear(f"{recurrent}.ssm_g_a", WIDTH, HEAD)
    net.linear(f"{recurrent}.ssm_g_b", HEAD, INNER)


def kimi_k3(net):
    recurrent, full = _kimi_hybrid(net, "kimi-k3", low_rank=True)
    net.settings |= {
        "kda.gate_lower_bound": -5.0,
        "attn_res.block_size": 2,
        "activation.situ_beta": 4.0,
        "activation.situ_linear_beta": 25.0,
        "expert_latent_length": WIDTH,
    }
    net.constant(f"{recurrent}.ssm_a", HEADS, value=-1)
    net.linear(f"{recurrent}.ssm_g", WIDTH, INNER)
    net.linear(f"{full}.attn_gate", WIDTH, INNER)
    net.linear(f"{full}.ffn_routed_down", WIDTH, WIDTH)
    net.norm(f"{full}.ffn_routed_norm")
    net.linear(f"{full}.ffn_routed_up", WIDTH, WIDTH, gain=0.5)
    net.linear("output_res_score", WIDTH, gain=0.5)
    for layer in (recurrent, full):
        net.linear(f"{layer}.attn_res_score", WIDTH, gain=0.5)
        net.linear(f"{layer}.ffn_res_score", WIDTH, gain=0.5)


def _kimi_hybrid(net, architecture, *, low_rank):
    recurrent, full = layers = net.begin(architecture, 2)
    for layer in layers:
        parts.norms(net, layer)
    parts.kimi_delta_attention(net, recurrent)
    parts.latent_attention(net, full, low_rank=low_rank)
    parts.dense_then_experts(net, layers)
    net.settings["attention.head_count_kv"] = [0, 1]  # having no KV heads marks a layer as recurrent
    return layers


def qwen2(net):
    for layer in net.begin("qwen2", 2):
        parts.norms(net, layer)
        parts.attention(net, layer, heads=WIDTH // HEAD, normed=False)
        parts.feed_forward(net, layer)


def qwen3(net):
    for layer in net.begin("qwen3", 2):
        parts.norms(net, layer)
        parts.attention(net, layer)
        parts.feed_forward(net, layer)


def qwen3moe(net):
    for layer in net.begin("qwen3moe", 2):
        parts.norms(net, layer)
        parts.attention(net, layer)
        parts.experts(net, layer)


def qwen35(net):
    recurrent, full = layers = net.begin("qwen35", 2)
    net.settings |= {
        "full_attention_interval": 2,
        "rope.dimension_count": HEAD // 2,
        "rope.dimension_sections": [3, 3, 2, 0],
    }
    parts.gated_delta_net(net, recurrent)
    parts.attention(net, full, gated=True)
    for layer in layers:
        net.norm(f"{layer}.attn_norm")
        net.norm(f"{layer}.post_attention_norm")
        parts.feed_forward(net, layer)
