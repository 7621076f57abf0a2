"""Prefill, decode and the KV cache. It sees token ids, never messages."""
