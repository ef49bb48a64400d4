"""The chat app on a real Temporal server, in a real browser."""

import asyncio
import socket
import uuid

import httpx
import pytest
import uvicorn
from chat import Chat, Model
from chat_app.app import app
from hosts import eventually
from paced_model import PacedModel

from flowpost.dev.browser import headless_firefox

MARKUP = '<b>bold</b> <img src="x"> &amp; "ünï" 😀'


@pytest.fixture
def model():
    return PacedModel()


@pytest.fixture
async def address(temporal, server, model, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    temporal.task_queue = "flowpost"
    await temporal.deploy(Chat, dependencies={Model: model})
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(web.serve([listener]))
        await eventually(lambda: web.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        web.should_exit = True
        await serving


class Page:
    """Selenium blocks, and the app and the worker need the event loop, so each call goes to a thread."""

    def __init__(self, browser):
        self.browser = browser

    async def click(self, selector):
        await asyncio.to_thread(lambda: self.browser.find_element("css selector", selector).click())

    async def say(self, text):
        await asyncio.to_thread(lambda: self.browser.find_element("id", "text").send_keys(text))
        await self.click("#send")

    async def shows(self, selector, *texts):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => !e.hidden).map(e => e.textContent)"
        await eventually(lambda: asyncio.to_thread(self.browser.execute_script, script, selector), list(texts))


@pytest.fixture
async def page(address):
    with await asyncio.to_thread(headless_firefox) as browser:
        await asyncio.to_thread(browser.get, address)
        page = Page(browser)
        await page.shows("#connection", "Live")
        yield page


async def test_a_user_queues_deletes_and_interrupts_and_sees_tokens_as_text(page, model, tmp_path):
    await page.say(MARKUP)
    await page.shows("#draft", f"Echo: {MARKUP}")
    await page.say("second")
    await page.shows("#pending span", "second")
    await page.say("<i>third</i>")
    await page.shows("#pending span", "second", "<i>third</i>")
    await page.shows("#lines li", MARKUP)
    await page.shows("b, i, img")
    await asyncio.to_thread(page.browser.save_screenshot, tmp_path / "queued.png")

    await page.click("#pending button")
    await page.shows("#pending span", "<i>third</i>")
    await page.click("#interrupt")
    await page.shows("#draft", "Echo: <i>third</i>")
    await eventually(lambda: model.abandoned, 1)

    model.fail()
    await eventually(lambda: model.asked, [MARKUP, "<i>third</i>", "<i>third</i>"])
    await page.say("fourth")
    await page.shows("#pending span", "fourth")
    await page.shows("#draft", "Echo: <i>third</i>")  # and not the words of both attempts

    model.finish()
    model.finish()
    lines = MARKUP, "Interrupted.", "<i>third</i>", "Echo: <i>third</i> Done.", "fourth", "Echo: fourth Done."
    await page.shows("#lines li", *lines)
    await page.shows("#draft, #pending li, b, i, img")
    await asyncio.to_thread(page.browser.refresh)
    await page.shows("#lines li", *lines)
    await page.shows("#error", "")
    await asyncio.to_thread(page.browser.save_screenshot, tmp_path / "answered.png")


async def test_bad_requests_get_a_status_that_says_why(address):
    chat = f"/chats/{uuid.uuid4()}"
    async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=60) as http:
        assert (await http.post(f"{chat}/messages", json={"text": "hi"})).status_code == 404
        assert (await http.get("/chats/order-1/events")).status_code == 422
        async with http.stream("GET", f"{chat}/events") as events:
            assert await anext(events.aiter_lines()) == "event: state"
        assert (await http.post(f"{chat}/messages", json={"text": " "})).status_code == 422
        assert (await http.delete(f"{chat}/messages/unknown")).status_code == 404
        assert (await http.delete(f"{chat}/messages/{'x' * 300}")).status_code == 422
