"""Our greedy drafts against llama-server's, on the same files. Set EDGESERVE_LLAMA_SERVER to its path."""

import os
import re

import httpx2
import pytest

from benchmarks.speed.servers import started
from tests.heads.drafting import context_for, drafting, finish, request, some
from tests.toys.heads import PAIRS, write_pair

PEER = os.environ.get("EDGESERVE_LLAMA_SERVER")
PASSES = 12
pytestmark = pytest.mark.skipif(not PEER, reason="needs the path of llama-server in EDGESERVE_LLAMA_SERVER")


@pytest.mark.parametrize("apt", [False, True], ids=["random", "apt"])
@pytest.mark.parametrize("pair", PAIRS)
def test_greedy_drafts_equal_llama_servers(pair, apt, tmp_path):
    model, head = write_pair(pair, tmp_path, apt=apt)
    context, prompt, log = context_for(model, flash_attn="off"), some(600, seed=1), tmp_path / "log"
    engine, ours = drafting(context)
    output = finish(engine.start(request(prompt, max_tokens=100))).output

    command = [
        PEER,
        "--model",
        model,
        "--ctx-size",
        1024,
        "--threads",
        1,
        "--flash-attn",
        "off",
        "--parallel",
        1,
    ]
    command += ["--spec-type", f"draft-{context.head.name}", "--spec-draft-n-max", ours.length]
    command += ["--no-jinja", "--chat-template", "chatml"]  # it cannot parse some of the toys' templates
    command += ["--verbose", "--log-file", log, *([] if head == model else ["--model-draft", head])]
    body = {"prompt": prompt, "n_predict": 100, "temperature": 0, "return_tokens": True}
    with started(command, cache_folder=tmp_path) as server, server.awake():
        url = server.base_url.removesuffix("v1") + "completion"
        theirs = httpx2.post(url, json=body, trust_env=False, timeout=120).raise_for_status().json()
    drafted = re.findall(rb"draft candidate +0, pos +\d+: +(\d+)", log.read_bytes())

    assert theirs["tokens"] == output[: max(len(theirs["tokens"]), 50)]  # it stops at an end token
    # It drafts only once it has sampled a token, so we start from there too.
    finish(engine.start(request([*prompt, output[0]], max_tokens=99, cache_prompt=False)))
    expected = [token for draft in ours.drafts[:PASSES] for token in draft]
    assert len(expected) == PASSES * ours.length
    assert list(map(int, drafted[: len(expected)])) == expected
