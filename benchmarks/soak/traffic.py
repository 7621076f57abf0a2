"""One seeded request of the soak, and what became of it."""

import json
from enum import StrEnum
from random import Random

import httpx2
import jsonschema

from benchmarks.soak.protocols import PROTOCOLS, Calls, Json, Protocol

_CANCELLED_SHARE, _MALFORMED_SHARE, _CALLING_SHARE = 0.2, 0.1, 0.2
_PLACES = ["Oslo", "Lima", "Accra", "Hanoi", "São Paulo", "北京"]
_WISHES = ["Sit in {}.", "Book {}.", "Describe {}.", "Is {} far?"]


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


_DAYS = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 2, "uniqueItems": True}
_TOOLS = {
    "sit": _object(seat={"type": "string", "pattern": "^[A-C][0-9]$"}),
    "book": _object(days=_DAYS),
}


class Outcome(StrEnum):
    ANSWERED = "Answered without a finished call"
    CALLED = "Answered with a valid call"
    CANCELLED = "Cancelled"
    REFUSED = "Malformed, and refused with 400"
    INVALID = "Invalid calls"
    FAILED = "5xx, errors in a stream, and other wrong statuses"


def send(client: httpx2.Client, seed: int) -> Outcome:
    random = Random(seed)
    protocol, streams = random.choice(PROTOCOLS), random.random() < 0.5
    words = random.choice(_WISHES).format(random.choice(_PLACES))
    tools, limit = (_TOOLS, 48) if random.random() < _CALLING_SHARE else ({}, random.randint(1, 4))
    request = {**protocol.request(words, tools, limit), "stream": streams, "temperature": random.random()}

    lot = random.random()
    if lot < _MALFORMED_SHARE:
        status = client.post(protocol.route, content=_spoiled(request, random)).status_code
        return Outcome.REFUSED if status == 400 else Outcome.FAILED
    if lot < _MALFORMED_SHARE + _CANCELLED_SHARE:
        return _abandon(client, protocol, request, random)
    return _judge(client.post(protocol.route, json=request), protocol, streams)


def _spoiled(request: Json, random: Random) -> bytes:
    whole = json.dumps(request).encode()
    wrong = [{"temperature": "warm"}, {"tools": [7]}, {"messages": 7, "input": 7}, {"tool_choice": "often"}]
    bodies = [whole[: random.randrange(len(whole))], random.randbytes(99), b"[" * 9999]
    return random.choice([*bodies, *(json.dumps(request | change).encode() for change in wrong)])


def _abandon(client: httpx2.Client, protocol: Protocol, request: Json, random: Random) -> Outcome:
    """Leave after some lines of a stream, or after some time: most often, that is in the queue."""
    lines, seconds = (random.randint(1, 12), 300) if request["stream"] else (1, random.uniform(0.01, 2))
    try:
        with client.stream("POST", protocol.route, json=request, timeout=seconds) as response:
            list(zip(range(lines), response.iter_lines(), strict=False))
    except httpx2.TimeoutException:
        return Outcome.CANCELLED
    return Outcome.CANCELLED if response.status_code == 200 else Outcome.FAILED


def _judge(response: httpx2.Response, protocol: Protocol, streams: bool) -> Outcome:
    events = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
    failed = any(event.get("error") or event.get("type") in ("error", "response.failed") for event in events)
    if response.status_code != 200 or failed:
        return Outcome.FAILED
    calls = protocol.streamed(events) if streams else protocol.whole(response.json())
    if not calls:
        return Outcome.ANSWERED
    return Outcome.CALLED if _are_valid(calls) else Outcome.INVALID


def _are_valid(calls: Calls) -> bool:
    try:
        for name, arguments in calls:
            jsonschema.validate(json.loads(arguments), _TOOLS[name])
    except (ValueError, KeyError, jsonschema.ValidationError):
        return False
    return True
