"""The page in a real browser, against a scripted model on loopback."""

import json
import re
import threading
from contextlib import contextmanager

import pytest

from edgeserve.speculation.defaults import default_drafters
from tests.actor import Actor, acting, in_order, turn
from tests.servers import serve_command, serving
from tests.toys import write_toy
from tests.turns import tool

expect = pytest.importorskip("playwright.sync_api", reason="needs `pip install playwright`").expect

MARKUP = "<img src=x onerror=alert(1)><b>bold"


def weather(city):
    return "get_weather", {"city": city, "days": 3, "unit": "celsius"}


@contextmanager
def visiting(page, tokenizer, *turns):
    with acting(tokenizer, in_order(*turns), n_ctx=4096) as actor:
        page.goto(actor.url)
        expect(page.locator("#grammar")).to_contain_text("root ::=")
        yield actor


def say(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def test_calls_get_their_results_by_keyboard_and_text_stays_text(page, tokenizer):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    turns = turn("", weather("Oslo"), weather(MARKUP), reasoning=MARKUP), turn(f"Cold. {MARKUP}")
    with visiting(page, tokenizer, *turns) as actor:
        say(page, MARKUP)
        expect(page.get_by_label("Result of get_weather").first).to_be_focused()
        say(page, "-3")
        say(page, "unknown place")
        expect(page.get_by_text("Answered")).to_be_visible()
        expect(page.get_by_label("Message", exact=True)).to_be_focused()

    assert re.search(r"Oslo.*-3.*unknown place", actor.prompts[1], re.DOTALL)
    arguments = [json.loads(text) for text in page.locator(".call pre").all_text_contents()]
    assert arguments == [weather("Oslo")[1], weather(MARKUP)[1]]
    assert page.locator(".said, .reasoning p, .text").all_text_contents() == [
        MARKUP,
        MARKUP,
        f"Cold. {MARKUP}",
    ]
    assert page.locator("#log img, #log b").count() == 0
    assert all(url.startswith(f"{actor.url}/") for url in fetched)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_a_turn_shows_as_it_streams_and_escape_stops_it(page, tokenizer):
    with visiting(page, tokenizer, turn("Never said", reasoning="Let me see. " * 200)) as actor:
        logits_after, resume = actor.context.logits_after, threading.Event()

        def stalling(tokens):
            if tokenizer.detokenize(tokens).endswith(b"see. Let"):
                resume.wait(30)
            return logits_after(tokens)

        actor.context.logits_after = stalling
        say(page, "Think")
        expect(page.locator(".reasoning")).to_contain_text("Let me see.")
        page.keyboard.press("Escape")
        expect(page.locator(".turn")).to_contain_text("Stopped")
        resume.set()
        page.get_by_role("tab", name="Requests").click()
        expect(page.locator("#requests")).to_contain_text("Stopped")
        page.get_by_role("button", name="New chat").click()
        expect(page.get_by_text("Try a tool call")).to_be_visible()


def test_tokens_show_their_source_and_not_by_colour_alone(page, tokenizer):
    words = "the quick brown fox jumps over the lazy dog"
    actor = Actor(tokenizer, in_order(turn(f"🦉 {words}. ", weather("Oslo"))), n_ctx=4096)
    drafters = default_drafters(tokenizer)
    engine = actor.engine(drafters)
    with serving(engine) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#grammar")).to_contain_text("root ::=")
        say(page, f"Repeat: {words}")
        expect(page.get_by_text("Made a call")).to_be_visible()
        drafters = client.get("/playground/requests").json()[0]["timings"]["drafters"]

    expect(page.locator(".tokens pre")).to_contain_text(f"🦉 {words}. <tool_call>")
    strokes = set()
    for source in ("grammar", "lookup", "alone"):
        tokens = page.locator(f"pre [data-source={source}]")
        strokes.add(tokens.first.evaluate("token => getComputedStyle(token).borderBottomStyle"))
        expect(page.locator(f".legend li:has([data-source={source}])")).to_contain_text(str(tokens.count()))
        assert source == "alone" or tokens.count() == drafters[source]["kept"]
    assert len(strokes) == 3


def test_editing_tools_updates_the_report_and_a_fault_can_be_mended(page, tokenizer):
    tools = [
        tool("tag", {"tags": {"type": "array", "uniqueItems": True}}),
        tool("never", {"x": {"$ref": "#/nowhere"}}),
        tool("now"),
    ]
    with visiting(page, tokenizer, turn("Hello")):
        editor, reports = page.get_by_label("Tools, as JSON"), page.locator("#reports li")
        editor.fill("[{")
        expect(page.locator("#tools-problem")).to_contain_text("The tools are not JSON")
        editor.fill(json.dumps([tool("now")] * 2))
        expect(page.locator("#tools-problem")).to_contain_text("Two tools are named 'now'")
        page.locator("#example").click()
        expect(page.locator(".turn")).to_contain_text("Two tools are named 'now'")

        editor.fill(json.dumps(tools))
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".text")).to_have_text("Hello")
        expect(reports).to_contain_text(["#/properties/tags/uniqueItems", "/x/$ref", "held by the grammar"])
        expect(page.locator("#grammar")).to_contain_text("tags")
        page.reload()
        expect(reports).to_have_count(3)


def test_requests_of_other_clients_show_why_the_cache_missed_and_no_text(page, tokenizer):
    with visiting(page, tokenizer) as actor:
        for day in ("Monday", "Tuesday"):
            messages = [{"role": "system", "content": day}, {"role": "user", "content": "Secret " * 20}]
            actor.client.post("/v1/chat/completions", json={"messages": messages})
        page.get_by_role("tab", name="Tools").focus()
        page.keyboard.press("End")
        page.keyboard.press("ArrowLeft")
        rows = page.get_by_role("tabpanel", name="Requests").get_by_role("listitem")
        expect(rows).to_contain_text(["in message 0 (system)", "nothing cached"])
        expect(rows).to_contain_text(["tokens a second"] * 2)
        assert not re.search("Monday|Tuesday|Secret|aside", actor.client.get("/playground/requests").text)


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, tokenizer):
    page.set_viewport_size({"width": 340, "height": 700})
    with visiting(page, tokenizer, turn("", weather("O" * 200))):
        page.locator("#example").click()
        expect(page.get_by_text("Made a call")).to_be_visible()
    assert page.evaluate("[document.documentElement, log].every(box => box.scrollWidth <= 340)")
    for scheme, background in {"light": "rgb(255, 255, 255)", "dark": "rgb(22, 25, 26)"}.items():
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_the_real_command_asks_for_its_key_and_shows_its_memory_plan(page, tmp_path):
    write_toy("deepseek-coder-v2-lite", toy := tmp_path / "toy.gguf")
    with serve_command(toy, "--api-key", "sesame", "--ctx", 4096) as (_, client, banner):
        page.goto(str(client.base_url))
        expect(page.get_by_label("API key", exact=True)).to_be_focused()
        say(page, "sesam")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        say(page, "sesame")
        expect(page.locator("#grammar")).to_contain_text("root ::=")
        page.reload()
        page.get_by_role("tab", name="Memory").click()
        expect(page.locator("#memory")).to_contain_text(re.search(r"layers, (\S+ MiB) of", banner)[1])
        expect(page.locator("#memory")).to_contain_text(re.search(r"--ctx 4096.*", banner)[0])
