"""How the files of a split GGUF are named."""

import re
from pathlib import Path

_PART = re.compile(r"(?P<stem>.*?)(-\d{5}-of-(?P<count>\d{5}))?\.gguf", re.IGNORECASE | re.DOTALL)


def parts(file: str) -> list[str]:
    """Every file of the model that `file` belongs to."""
    match = _PART.fullmatch(file)
    if not match or not int(match["count"] or 0):
        return [file]
    count = int(match["count"])
    return [f"{match['stem']}-{part:05}-of-{count:05}{file[-5:]}" for part in range(1, count + 1)]


def stem(file: str) -> str:
    match = _PART.fullmatch(Path(file).name)
    return match["stem"] if match else Path(file).stem
