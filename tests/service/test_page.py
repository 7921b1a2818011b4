"""The served pages in Chromium. With SERVE_PICTURE set, the first test saves its picture there."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from serving import JOB, KEY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 960, "height": 584}, {"width": 340, "height": 740}
PATIENCE = 60_000  # milliseconds
FLIGHT = "My flight got cancelled again."
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no policy and ask nothing of another host."""
    page, faults = browser.new_page(viewport=DESKTOP), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda x: "Content Security Policy" in x.text and faults.append(x.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda x: x.url.startswith(local) or faults.append(x.url))
    yield page
    page.close()
    assert not faults


def send(page, text):
    page.locator("#text").fill(text)
    page.keyboard.press("Enter")


def shows(page, model, turn, **flags):
    replies = model.respond([turn], nbest=3, varied=True, **flags)
    expect(page.locator(".text")).to_have_text([reply.text for reply in replies])
    return replies


def test_a_conversation_on_a_desktop(page, server, model):
    assert "default-src 'none'" in page.goto(server.url).headers["content-security-policy"]
    send(page, JOB)
    picked = shows(page, model, JOB)[1].text
    page.locator(".suggestion").nth(1).click()
    send(page, FLIGHT)
    replies = shows(page, model, FLIGHT)
    expect(page.locator("#turns p")).to_have_text([JOB, picked, FLIGHT])
    for term, part in (("forward", "forward"), ("backward", "gain")):
        values = [f"{reply.parts[part]:+.1f}".replace("-", "−") for reply in replies]
        expect(page.locator(f".{term} .value")).to_have_text(values)
    expect(page.locator("#note")).to_contain_text(model.translate(FLIGHT, mmi_lambda=0))
    if path := os.environ.get("SERVE_PICTURE"):
        page.mouse.move(0, 0)
        page.screenshot(path=path)
    page.get_by_role("slider").press("Home")
    assert shows(page, model, FLIGHT, mmi_lambda=0)[0].text != replies[0].text
    page.get_by_text("Start again").click()
    expect(page.locator("#turns p, .suggestion")).to_have_count(0)


def test_a_key_and_only_the_keyboard_on_a_dark_phone(page, locked, model):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(locked.url)
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(f"{KEY}\n")
    expect(page.locator("#text")).to_be_focused()
    marked_up = f"<b>{'Hi' * 30}</b>"
    page.keyboard.insert_text(marked_up)
    page.keyboard.press("Enter")
    best = shows(page, model, marked_up)[0].text
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    for key in ("Tab", "Tab", "Tab", "Enter"):  # past Send and the slider
        page.keyboard.press(key)
    expect(page.locator("#turns p")).to_have_text([marked_up, best])
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")


def open_with_the_clock_stopped(page, server):
    """The page's timers then fire only when the test says so, on a machine of any speed."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(server.url)


def test_the_page_starts_without_a_timer_that_would_ask_again(page, server):
    open_with_the_clock_stopped(page, server)
    expect(page.locator("#note")).to_contain_text("Send a message")


def test_the_keyboard_keeps_its_place_when_suggestions_are_redrawn(page, server, model):
    open_with_the_clock_stopped(page, server)
    send(page, FLIGHT)
    shows(page, model, FLIGHT)
    page.get_by_role("slider").press("Home")
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    page.clock.run_for(1000)
    second = shows(page, model, FLIGHT, mmi_lambda=0)[1].text
    page.keyboard.press("Enter")
    expect(page.locator("#turns p")).to_have_text([FLIGHT, second])


def test_a_reply_with_blanks_is_edited_before_it_is_sent(page, server, model, monkeypatch):
    text = "<i>At</i> [TIME], by [PLACE]?"
    reply = replace(model.respond([JOB])[0], text=text, placeholders=("[TIME]", "[PLACE]"))
    monkeypatch.setattr(model, "replies", lambda *_, **__: [[reply]])
    page.goto(server.url)
    send(page, "When?")
    expect(page.locator(".text")).to_have_text(text)
    expect(page.locator("mark")).to_have_text(["[TIME]", "[PLACE]"])
    page.locator(".suggestion").click()
    expect(page.locator("#text")).to_have_value(text)
    page.keyboard.type("six\nthe door\n")  # the first Enter only selects the next blank
    expect(page.locator("#turns p")).to_have_text(["When?", "<i>At</i> six, by the door?"])
    expect(page.locator(".sent")).to_have_count(1)


# Holds back the answers about one turn, as if they had arrived just before they were cancelled.
HOLD_BACK = """turn => {
  const fetchNow = window.fetch;
  const held = new Promise((release) => (window.release = release));
  let read = 0;
  const count = () => (document.body.dataset.read = ++read);
  window.fetch = async (path, request) => {
    if (!request.body?.includes(turn)) return fetchNow(path, request);
    const answer = await (await fetchNow(path, { ...request, signal: null })).json();
    await held;
    return { ok: true, json: async () => (setTimeout(count), answer) };
  };
}"""


def test_a_late_answer_does_not_replace_a_newer_one(page, server, model):
    page.goto(server.url)
    expect(page.locator("#note")).to_contain_text("Send a message")
    page.evaluate(HOLD_BACK, JOB)
    send(page, JOB)
    send(page, FLIGHT)
    replies = shows(page, model, FLIGHT)
    page.evaluate("release()")
    expect(page.locator("body")).to_have_attribute("data-read", "2")  # for λ, and for 0
    assert page.locator(".text").all_text_contents() == [reply.text for reply in replies]


def test_the_api_page_draws_itself_from_this_server_alone(page, locked):
    page.goto(f"{locked.url}/docs")
    expect(page.get_by_text("/v1/chat/completions", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
