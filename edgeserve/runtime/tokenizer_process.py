"""llama.cpp's tokenizer in a process of its own, so that no text can crash or hang the server."""

from pathlib import Path

from edgeserve.child import Pipe, Sandbox
from edgeserve.errors import EdgeserveError, ModelError, RequestError
from edgeserve.runtime.gguf_file import GgufFile
from edgeserve.runtime.native import llama
from edgeserve.runtime.placement import NO_GPU
from edgeserve.runtime.tokenizer import LlamaTokenizer, tokenize

MOST_SECONDS = 10.0
_SECONDS_A_CHARACTER = 2e-5  # on top of those; some forty times the usual


class IsolatedTokenizer(LlamaTokenizer):
    def __init__(self, path: Path) -> None:
        self._sandbox = Sandbox(__name__, "tokenizer", setup=(path, path.stat().st_mtime_ns))
        self._sandbox.start()  # it loads while this process does
        super().__init__(GgufFile(path, NO_GPU, vocab_only=True))

    def close(self) -> None:
        self._sandbox.close()

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        seconds = MOST_SECONDS + _SECONDS_A_CHARACTER * sum(map(len, texts))
        try:
            tokens: list[list[int]] | EdgeserveError = self._sandbox.call(texts, seconds)
        except EOFError as error:
            raise RequestError(
                f"llama.cpp's tokenizer crashed or hung on this text ({error}). Change or shorten the text."
            ) from None
        if isinstance(tokens, EdgeserveError):
            raise tokens
        return tokens


def main(pipe: Pipe) -> None:
    """Answers each list of texts with their tokens."""
    path, version = pipe.receive()
    try:
        if path.stat().st_mtime_ns != version:
            raise ModelError(f"{path} has changed since the server started.")
        file = GgufFile(path, NO_GPU, vocab_only=True)
    except (OSError, EdgeserveError) as error:
        pipe.receive()
        pipe.send(ModelError(f"Restart the server. Its tokenizer was not loaded again: {error}"))
        return
    handle = llama.llama_model_get_vocab(file.handle)
    while True:
        pipe.send([tokenize(handle, text) for text in pipe.receive()])
