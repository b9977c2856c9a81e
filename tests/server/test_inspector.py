"""The inspector's flows, in headless Chromium."""

import re

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from tests.support.agents import Gate, texts
from tests.support.programs import skip_or_fail
from tests.support.serving import chromium, serving
from threadkeep import Agent, Delta, LastTurns, Message, ModelResponse, Text, ToolCall, Usage, tool
from threadkeep.memory import ModelMemory
from threadkeep.server import Caller, create_app

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=1</script>'
expect.set_options(timeout=20_000)


@pytest.fixture
def db_url(sqlite_url):
    return sqlite_url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser or skip_or_fail("Chromium")


@tool(needs_approval=True)
def refund(euros: int) -> str:
    return f"Refunded {euros} euros."


class Script:
    name = "script"

    def __init__(self):
        self.gate = Gate()

    def respond(self, request, on_delta=None):
        part = Text(f"You said: {request.question}")
        if request.messages[-1].role == "tool":
            part = Text(f"Result: {request.messages[-1].text}")
        elif request.question == "refund":
            part = ToolCall("refund", {"euros": 250})
        elif request.question == "slowly":
            on_delta(Delta("text", "You said"))
            self.gate()
        return ModelResponse(Message("assistant", parts=[part]), Usage(400, 20, 300))


@pytest.fixture
def server(serve):
    server = serve(model := Script(), agent={"tools": [refund], "history": LastTurns(1)})
    server.gate = model.gate
    server.say = lambda text, session="s", user="ada": server.admin.post(
        "/api/chat", json={"message": text, "session_id": session, "user": user}
    )
    return server


@pytest.fixture
def page(browser, server):
    """Signed in as an admin. A script error, a broken policy or an outside request fails a test."""
    faults = []
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: re.search("Policy|Trusted", m.text) and faults.append(m.text))
        page.on("request", lambda r: server.url in r.url or faults.append(r.url))
        page.goto(f"/#token={server.secret}")
        expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
        yield page
    assert faults == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def follow(page, name):
    """Follow a link, and wait for the page that it leads to."""
    before = page.locator("main > *").element_handle()
    page.get_by_role("link", name=name, exact=True).first.click()
    before.wait_for_element_state("hidden")


def test_signing_in_needs_a_token_and_a_user_sees_only_their_own(page, server):
    assert server.secret not in page.url
    server.say("hello", "mine")
    server.say("hello", "theirs", "bob")
    press(page, "Sign out")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    page.get_by_label("Token").fill(server.store.tokens.create("ada").secret)
    press(page, "Sign in")
    expect(page.locator("tbody tr")).to_have_text([re.compile("^mine")])
    follow(page, "mine")
    expect(page.get_by_role("log")).to_contain_text("You said: hello")
    expect(page.get_by_role("button", name="Why?")).to_have_count(0)


def test_a_turn_shows_what_was_recalled_and_dropped_and_forks(page, server):
    server.store.knowledge.add_text("Exports time out after sixty seconds.", id="exports.md")
    for text in ("first", "second", "third", "When do exports time out?"):
        server.say(text)
    for name in ("Users", "ada", "s"):
        follow(page, name)
    why = page.get_by_role("complementary")
    expect(why.get_by_role("list", name="Sent")).to_contain_text("sixty seconds")
    expect(why.get_by_role("list", name="Left out")).to_contain_text("outside LastTurns(1)")
    expect(why.get_by_role("img")).to_have_accessible_name(re.compile(r"recall \[\d\]: \d+ tokens"))
    expect(why).to_contain_text("75% of input was cached")
    press(page, "Exact request")
    expect(page.get_by_role("dialog")).to_contain_text("<recalled>")
    page.keyboard.press("Escape")
    why.get_by_role("button", name="#8: 400 in, 300 of them cached").press("ArrowLeft")
    expect(why).to_contain_text("What the model saw for #6")
    second = page.locator("[data-position='2']")
    press(second, "Why?")
    expect(why).to_contain_text("What the model saw for #2")
    expect(why).not_to_contain_text("Left out")
    press(second, "Fork here")
    page.get_by_label("The new session's id").fill("a/b ..")
    press(page, "Fork")
    expect(page.locator("main")).to_contain_text("forked from s at 2")
    expect(page.get_by_role("log").get_by_role("article")).to_have_count(2)
    follow(page, "s")
    expect(page.locator("main")).to_contain_text("fork a/b .. at 2")


def test_a_chat_streams_and_its_call_is_approved_by_keyboard_alone(page, server):
    def tab_to(name, key):
        target = page.get_by_role("button", name=name, exact=True)
        expect(target).to_be_visible()
        for _ in range(10):
            page.keyboard.press(key)
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        return pytest.fail(f"{key} never reached {name}")

    tab_to("New chat", "Tab")
    log, box = page.get_by_role("log"), page.get_by_label("Message", exact=True)
    expect(box).to_be_focused()
    page.keyboard.type("slowly\n")
    expect(log).to_contain_text("You said")
    page.keyboard.type("ref")
    server.gate.open()
    expect(log.locator("[data-position='2']")).to_contain_text("You said: slowly")
    page.keyboard.type("und\n")
    tab_to("Approve", "Shift+Tab")
    expect(log.locator("[data-position='6']")).to_contain_text("Result: Refunded 250 euros.")
    expect(log.locator("[data-position='4']")).to_contain_text('"euros": 250')


def test_sending_again_after_a_lost_answer_does_not_double_the_turn(page, server):
    def lose_the_answer(route):
        route.fetch()
        route.fulfill(status=408)

    page.goto("/#/session?id=s")
    page.route("**/api/chat*", lose_the_answer, times=1)
    box = page.get_by_label("Message", exact=True)
    box.fill("once")
    press(page, "Send")
    expect(page.get_by_role("status")).to_contain_text("408")
    expect(box).to_have_value("once")
    press(page, "Send")
    expect(page.locator("[data-position='2']")).to_be_visible()
    assert texts(server.store.session("s")) == ["once", "You said: once"]


def test_a_pending_call_is_denied_from_the_list(page, server):
    run = server.say("refund").json()["run_id"]
    follow(page, "Approvals")
    press(page, "Deny")
    page.get_by_label("What to tell the model").fill("Too much")
    press(page, "Deny the call")
    expect(page.locator("main")).to_contain_text("Nothing is waiting")
    server.admin.get(f"/api/runs/{run}/reply?wait=30")
    assert texts(server.store.user("ada").session("s"))[-1] == "Result: Denied: Too much"


def test_a_fact_is_confirmed_edited_explained_and_forgotten(page, server):
    memory = server.store.user("ada").memory
    ModelMemory(memory).save("Lives in Oslo")
    page.goto("/#/memory?user=ada")
    press(page, "Confirm")
    expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
    press(page, "Edit")
    page.get_by_label("Text").fill("Lives in Bergen")
    press(page, "Save")
    expect(page.get_by_role("table")).to_contain_text("Bergen")
    assert [(fact.text, fact.confirmed) for fact in memory.list()] == [("Lives in Bergen", True)]
    follow(page, "Search")
    page.get_by_label("Query").fill("Bergen")
    press(page, "Search")
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"Bergen.*keywords\+\d"))
    follow(page, "Memory")
    press(page, "Forget")
    assert memory.list()
    press(page.get_by_role("dialog"), "Forget")
    expect(page.locator("main")).to_contain_text("There are no such facts")
    assert memory.list(status=None) == []


def test_documents_upload_even_beside_a_bad_one(page, server):
    follow(page, "Documents")
    files = {"bad.pdf": b"%PDF-1.4 no", "café.md": "Opens at nine.".encode("utf-16")}
    chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    page.get_by_label("files").set_input_files(chosen)
    press(page, "Upload")
    expect(page.get_by_role("status")).to_contain_text(re.compile("bad.pdf.*café.md: added", re.S))
    expect(page.get_by_role("table")).to_be_visible()
    follow(page, "café.md")
    expect(page.locator("main")).to_contain_text("Opens at nine.")


def test_stored_markup_stays_text_and_an_artifact_downloads(page, server):
    user = server.store.user(MARKUP)
    server.say(MARKUP, MARKUP, MARKUP)
    user.memory.add(MARKUP)
    user.knowledge.add_text(MARKUP, id=MARKUP)
    user.artifacts.save(MARKUP, MARKUP, mime_type="text/html")
    for name in ("Users", MARKUP, MARKUP, "Runs", "Memory", "Documents", "Artifacts"):
        follow(page, name)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
    with page.expect_download() as saved:
        press(page, "Download")
    assert saved.value.path().read_text() == MARKUP


def test_a_long_transcript_pages_back(page, server):
    server.store.session("s").append(*(Message("user", f"m{n}") for n in range(130)))
    page.goto("/#/session?id=s")
    press(page, "Show earlier messages")
    expect(page.locator(".log .said")).to_have_text([f"m{n}" for n in range(130)])


def test_it_follows_the_systems_theme_unless_told(page):
    def dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not dark()
    page.emulate_media(color_scheme="dark")
    assert dark()
    press(page, "Theme: system")
    press(page, "Theme: dark")
    page.reload()
    assert not dark()


def test_mounted_behind_a_cookie_it_works_and_another_site_cannot_use_it(browser, store):
    def authenticate(request):
        return Caller(user) if (user := request.cookies.get("user")) else None

    host, other = FastAPI(), FastAPI()
    host.mount("/bot", create_app(Agent(Script(), store=store), authenticate=authenticate))
    other.get("/")(lambda: HTMLResponse(f'<iframe src="{url}/bot/"></iframe>'))
    upload = """url => fetch(url, {
        method: "POST", body: "x", mode: "no-cors", credentials: "include"
    }).then(() => {}, () => {})"""
    with serving(host) as url, serving(other) as elsewhere, browser.new_context() as context:
        context.add_cookies([{"name": "user", "value": "ada", "url": url}])
        page = context.new_page()
        page.goto(elsewhere)  # Only its port differs, so the browser sends the cookie.
        assert page.frames[1].locator("#top").count() == 0
        page.evaluate(upload, f"{url}/bot/api/artifacts?name=theirs")
        page.goto(f"{url}/bot")
        expect(page.locator("main")).to_contain_text("The conversations of ada")
        page.evaluate(upload, f"{url}/bot/api/artifacts?name=ours")
    assert [file.name for file in store.user("ada").artifacts.list()] == ["ours"]
