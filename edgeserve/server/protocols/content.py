"""The content of a message or a tool's result, in any protocol's parts, as the text that the model sees."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from edgeserve.errors import RequestError

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_KEYS_OF_TEXT = {"type", "text", "cache_control", "citations", "annotations", "logprobs"}
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
_MEDIA_PARTS = {
    **dict.fromkeys(["image", "image_url", "input_image", "image_pil", "image_embeds"], "image"),
    **dict.fromkeys(["audio", "input_audio", "audio_url"], "audio"),
    **dict.fromkeys(["file", "input_file", "document", "container_upload"], "file"),
    **dict.fromkeys(["video", "input_video", "video_url"], "video"),
}


def content_text(content: Any) -> str:
    return _joined(content, _part_text)


def result_text(content: Any) -> str:
    """A tool's own data may look like parts, as the entries of a folder do with their `"type": "file"`."""
    return _joined(content, lambda entry: _part_text(entry) if _is_only_a_part(entry) else None)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def placeholder(medium: str) -> str:
    """In place of an error, so that one screenshot does not end the conversation."""
    return f"[{medium} omitted: this model reads only text]"


def refuse_new_media(turns: Sequence[tuple[str, Any]], field: str) -> None:
    """The model would invent what the user's latest message asks about. `turns` are roles and contents."""
    at = max((at for at, (role, _) in enumerate(turns) if role == "user"), default=None)
    if at is None:
        return
    parts = content if isinstance(content := turns[at][1], list) else [content]
    # Agents pass on a tool's image in a user message, right after its result.
    if (at and turns[at - 1][0] in ("tool", "function")) or "tool_result" in map(_kind, parts):
        return
    for part in parts:
        if (medium := _MEDIA_PARTS.get(_kind(part))) and _document_text(part) is None:
            raise RequestError(
                f"This model reads only text, and cannot take the {medium} in {field}[{at}]. "
                "Leave it out, or send what it holds as text.",
                f"{field}[{at}].content",
            )


def _joined(content: Any, part_text: Callable[[Any], str | None]) -> str:
    """A list is parts if any of it is one. Otherwise it is data, and is shown as JSON."""
    entries = content if isinstance(content, list) else [content]
    texts = list(map(part_text, entries))
    if entries and all(text is None for text in texts):
        return as_text(content)
    lines = (as_text(entry) if text is None else text for entry, text in zip(entries, texts, strict=True))
    return "\n".join(filter(None, lines))


def _kind(part: Any) -> str:
    if not isinstance(part, dict):
        return ""
    if "type" not in part and len(part) == 1:  # vLLM reads the type off the key
        return next((key for key in ("text", "image_url", "audio_url", "video_url") if key in part), "")
    return kind if isinstance(kind := part.get("type"), str) else ""


def _part_text(part: Any) -> str | None:
    kind = _kind(part)
    if kind in _TEXT_PARTS:
        text = part.get("text", part.get("refusal"))
        return "" if text is None else as_text(text)
    if kind in _MEDIA_PARTS:
        return placeholder(_MEDIA_PARTS[kind]) if (text := _document_text(part)) is None else text
    return "" if kind in _REASONING_PARTS else None


def _document_text(part: dict[str, Any]) -> str | None:
    """Of a document that is text already."""
    if not (isinstance(source := part.get("source"), dict) and source.get("type") in ("text", "content")):
        return None
    pieces = part.get("title"), part.get("context"), source.get("data"), source.get("content")
    return "\n".join(content_text(piece) for piece in pieces if piece)


def _is_only_a_part(entry: Any) -> bool:
    """Whether nothing but a medium's bytes is lost by taking it for one."""
    kind = _kind(entry)
    if kind in _TEXT_PARTS and {"type", "text"} <= entry.keys():
        return {key for key, value in entry.items() if value is not None} <= _KEYS_OF_TEXT
    if kind not in _MEDIA_PARTS or "type" not in entry:
        return False
    source, file = entry.get("source"), entry.get("file")
    return (
        "_" in kind  # only a protocol would say `input_image`
        or (isinstance(source, dict) and source.get("type") in ("base64", "url", "file", "text", "content"))
        or (isinstance(file, dict) and not file.keys().isdisjoint(["file_data", "file_id"]))
        or "base64" in entry
        or ("data" in entry and not entry.keys().isdisjoint(["mimeType", "mime_type", "mediaType"]))
    )
