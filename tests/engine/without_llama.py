"""A whole turn with llama.cpp made unimportable. test_without_llama.py runs it."""
# ruff: noqa: E402

import sys

sys.modules["llama_cpp"] = None

from edgeserve.chat.planner import Planner
from edgeserve.chat.responder import LocalChat
from edgeserve.speculation.lookup import LookupDrafter
from edgeserve.types import Conversation, Message, Strictness, Tool, add_up
from tests.scripted import ScriptedContext, engine_for, reciting


class Bytes:
    size, bos, eos, wants_bos = 257, None, 256, False
    control_tokens = end_tokens = frozenset([eos])

    def __init__(self):
        self.pieces = [*(bytes([byte]) for byte in range(256)), b"<|im_end|>"]
        self.special_tokens = {"<|im_end|>": self.eos}

    def metadata(self, key):
        return None

    def text(self, token):
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def detokenize(self, tokens):
        return b"".join(self.pieces[token] for token in tokens)

    def encode_continuation(self, text):
        return list(text.encode())

    def encode_parts(self, parts):
        return list("".join(parts).encode())


tokenizer = Bytes()
planner = Planner(tokenizer, 4096, Strictness.OFF)
prepared = planner.prepare(Conversation((Message("user", "Time?"),), (Tool("now"),)))
script = b'<tool_call>{"name": "now", "arguments": {}}</tool_call>'
context = ScriptedContext(tokenizer, reciting(tokenizer, prepared.turn.prompt, script))
print(add_up(LocalChat(planner, engine_for(context, [LookupDrafter(tokenizer)])).run(prepared)).calls[0].name)
