"""A server for the inspector's tests to share, and the ways in which they drive its page."""

import asyncio
import re
from contextlib import contextmanager
from itertools import count

from playwright.sync_api import expect

from tests.support.agents import Gate
from tests.support.serving import serving
from threadkeep import (
    Agent,
    Delta,
    LastTurns,
    Message,
    ModelError,
    ModelResponse,
    Price,
    Recall,
    Store,
    Text,
    ToolCall,
    Usage,
    tool,
)
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}
_loads = count()
expect.set_options(timeout=30_000)


class Script:
    """A model that repeats what it is told, unless that is one of a few commands."""

    def __init__(self, name="script", prefix="You said"):
        self.name, self.prefix, self.gate, self.down = name, prefix, Gate(), False

    def respond(self, request, on_delta=None):
        command, *numbers = request.question.split()
        parts = [Text(f"{self.prefix}: {request.question}")]
        if self.down:
            raise ModelError("The provider is down.")
        if request.messages[-1].role == "tool":
            parts = [Text(f"Result: {request.messages[-1].text}")]
        elif command == "refund":
            parts = [ToolCall("refund", {"order": int(number)}) for number in numbers]
        elif command == "slowly":
            on_delta(Delta("text", "You said"))
            self.gate()
        return ModelResponse(Message("assistant", parts=parts), Usage(400, 20, 300))


class Site:
    """Three agents on one store. Each API request waits `delay` seconds before it is served."""

    def __init__(self, store):
        self.store, self.model, self.paid, self.delay = store, Script(), [], 0

        @tool(needs_approval=True)
        def refund(order: int) -> str:
            self.paid.append(order)
            return f"Refunded {order}."

        self.refund = refund
        self.agent = Agent(self.model, tools=[refund], history=LastTurns(1), store=store)
        self.second = Agent(Script("other", "Second heard"), name="second", store=store)
        refusing = FunctionModel(lambda _: Recall().refusal)
        self.strict = Agent(refusing, name="strict", grounded=True, store=store)
        self._app = create_app([self.agent, self.second, self.strict], grace=1)
        self.secret = store.tokens.create(admin=True).secret

    async def __call__(self, scope, receive, send):
        if self.delay and scope.get("path", "").startswith("/api/"):
            await asyncio.sleep(self.delay)
        await self._app(scope, receive, send)

    def say(self, text, user, session="s", agent=None):
        return (agent or self.agent).run(text, session=self.store.user(user).session(session))

    def reset(self):
        """Leave nothing that waits for the next test, which has users of its own."""
        self.model.gate.open()
        for run in self.store.runs.list(unfinished=True):
            self.store.runs.get(run.id).cancel()
        self.model.gate, self.model.down, self.paid, self.delay = Gate(), False, [], 0


@contextmanager
def site_at(db_url):
    with Store(db_url, embedder=None, prices={"script": Price(input=1000, output=0)}) as store:
        site = Site(store)
        with serving(site) as site.url:
            yield site


@contextmanager
def signed_in(page, site, secret=None, screen=DESKTOP):
    """Load the page. A script error, a broken policy or an outside request fails the test."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda said: re.search("Policy|Trusted", said.text) and faults.append(said.text),
        "request": lambda request: site.url in request.url or faults.append(request.url),
    }
    page.set_viewport_size(screen)
    page.goto(f"{site.url}/?{next(_loads)}#token={secret or site.secret}", wait_until="commit")
    for watcher in watchers.items():
        page.on(*watcher)
    try:
        expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
        yield page
    finally:
        for watcher in watchers.items():
            page.remove_listener(*watcher)
        page.unroute_all(behavior="ignoreErrors")
        site.reset()
    assert faults == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    """Press a button by keyboard, so that it is never taken for the second half of a click."""
    button(scope, name).last.press("Enter")


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


@contextmanager
def new_page(page):
    """Wait until what is done inside has drawn a page."""
    before = page.locator("main > *").element_handle()
    yield
    before.wait_for_element_state("hidden")


def follow(page, name, within=None):
    with new_page(page):
        (within or page).get_by_role("link", name=name, exact=True).first.click()


def visit(page, address):
    with new_page(page):
        page.goto(f"{page.url.partition('#')[0]}#/{address}")


def settled(page):
    expect(page.locator(".progress:not(:empty)")).to_have_count(0)


def rows(page, text=None):
    return page.locator("main tbody tr", has_text=text)


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
