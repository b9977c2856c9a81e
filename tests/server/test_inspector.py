"""The inspector's flows, in headless Chromium. They share a server, and each has its own users."""

import re
from datetime import UTC, datetime
from itertools import count

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from tests.support import postgres
from tests.support.agents import texts
from tests.support.documents import pdf, pptx, xlsx
from tests.support.inspector import (
    PHONE,
    Script,
    button,
    centre,
    confirm,
    follow,
    new_page,
    press,
    rows,
    settled,
    signed_in,
    site_at,
    visit,
)
from tests.support.programs import skip_or_fail, wait_until
from tests.support.serving import chromium, serving
from threadkeep import Agent, Message, ModelError, ModelMemory, Recall, Source
from threadkeep.server import Caller, create_app

MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=1</script>'
SLOW = 0.3
_users = count()
on_both = pytest.mark.parametrize("site", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser or skip_or_fail("Chromium")


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, because a new one costs more than most of them."""
    with browser.new_context(has_touch=True) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def sqlite_site(tmp_path_factory):
    with site_at(tmp_path_factory.mktemp("inspector") / "store.db") as site:
        yield site


@pytest.fixture(scope="module")
def postgres_site(postgres_server_url):
    with postgres.empty_schema(postgres_server_url) as url, site_at(url) as site:
        yield site


@pytest.fixture
def site(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_site")


@pytest.fixture
def page(tab, site):
    with signed_in(tab, site) as page:
        yield page


@pytest.fixture
def phone(tab, site):
    with signed_in(tab, site, screen=PHONE) as page:
        yield page


@pytest.fixture
def ada(site):
    return site.store.user(f"ada{next(_users)}x")


def main(page):
    return page.locator("main")


def cards(page):
    return page.get_by_role("region", name="Pending call")


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, "Send")


def choose_files(page, files, label="Files for"):
    chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    page.get_by_label(label).set_input_files(chosen)


def the_target(page, text):
    target = page.locator("main .target")
    expect(target).to_have_count(1)
    expect(target).to_contain_text(text)
    expect(target).to_be_in_viewport()


# Approvals


@on_both
def test_a_double_click_or_tap_approves_one_call_and_names_it(phone, site, ada):
    for order in range(1, 5):
        site.say(f"refund {order}", ada.id, f"s{order}")
    follow(phone, "Approvals")
    for index, (hit, delay) in enumerate([(phone.mouse.click, 0), (phone.touchscreen.tap, SLOW)]):
        site.delay, card = delay, cards(phone).nth(2 * index)
        place = centre(button(card, "Approve"))
        below = cards(phone).last.bounding_box()
        hit(*place)
        hit(*place)
        expect(card).to_contain_text(f"Approved refund for {ada.id}.")
        hit(*place)  # Nor does a late one find another button there.
        assert cards(phone).last.bounding_box() == below
        expect(card).to_contain_text("The turn has finished.")
    assert site.paid == [1, 3]
    expect(button(phone, "Approve")).to_have_count(2)


@on_both
def test_two_calls_of_one_turn_are_decided_one_by_one_in_their_session(page, site, ada):
    site.say("refund 7 1234567890123456789", ada.id)
    visit(page, f"session?user={ada.id}&id=s")
    first, second = (cards(page).filter(has_text=text) for text in ('": 7', "1234567890123456789"))
    button(second, "Approve").dblclick()
    expect(second).to_contain_text("Approved refund.")
    press(first, "Deny")
    page.get_by_label("What to tell the model").fill("Too much")
    confirm(page, "Deny the call")
    expect(page.get_by_role("log")).to_contain_text(re.compile("Denied: Too much.*Result:", re.S))
    expect(page.locator("[data-position='2']")).to_contain_text('"order": 1234567890123456789')
    assert site.paid == [1234567890123456789]


@on_both
def test_the_approvals_tab_shows_all_that_wait_and_keeps_itself_current(page, site, ada):
    mine = site.say("refund 1", ada.id, "mine")
    site.say("refund 2", f"{ada.id}2")
    follow(page, "Approvals")
    follow(page, "mine")
    the_target(page, '"order": 1')
    follow(page, "Approvals")
    expect(button(page, "Approve")).to_have_count(2)
    button(page, "Approve").last.focus()
    site.say("refund 3", ada.id, "later")
    site.store.runs.get(mine.run_id).cancel()
    expect(cards(page)).to_have_text([re.compile(p, re.S) for p in ("no longer waits", "2", "3")])
    expect(button(cards(page).nth(1), "Approve")).to_be_focused()
    page.get_by_label("User", exact=True).fill("nobody")
    expect(main(page)).to_contain_text("Nothing is waiting for nobody")
    follow(page, "Show everyone's")
    expect(cards(page)).to_have_count(2)


@on_both
def test_an_approval_after_the_instructions_changed_says_so_and_resumes(page, site, ada):
    before = Agent(site.model, instructions="Be curt.", tools=[site.refund], store=site.store)
    site.say("refund 5", ada.id, agent=before)
    follow(page, "Approvals")
    press(page, "Approve")
    expect(cards(page)).to_contain_text(re.compile("Approved.*not gone on.*instructions changed"))
    page.reload()
    follow(page, "s")
    expect(page.get_by_role("log")).to_contain_text("the instructions changed")
    expect(page.get_by_text("working…")).to_have_count(0)
    assert site.paid == []
    press(page, "Resume with the changes")
    expect(page.get_by_role("log")).to_contain_text("Result: Refunded 5.")
    assert site.paid == [5]


@on_both
def test_a_long_list_of_approvals_pages(page, site, ada):
    for batch in range(3):
        site.say("refund " + " ".join(str(40 * batch + n) for n in range(40)), ada.id, f"s{batch}")
    follow(page, "Approvals")
    expect(cards(page)).to_have_count(100)
    expect(main(page)).to_contain_text("120 calls waiting")
    button(page, "Show more").dblclick()
    expect(cards(page)).to_have_count(120)
    assert site.paid == []


# Whose data


def test_a_user_who_is_only_typed_owns_the_fact_the_upload_and_the_chat(page, site, ada):
    visit(page, f"memory?user={ada.id}2")
    site.delay = SLOW
    page.get_by_label("New fact").fill("Likes tea")
    page.get_by_label("User", exact=True).fill(f"{ada.id} ")
    expect(page.get_by_label(f"New fact for {ada.id}", exact=True)).to_have_value("Likes tea")
    press(page, "Add")
    expect(rows(page, "Likes tea")).to_be_visible()
    visit(page, "documents")
    choose_files(page, {"own.md": b"Only hers."}, "Files for all users")
    page.get_by_label("User", exact=True).press_sequentially(f"{ada.id} ")
    expect(page.get_by_label("User", exact=True)).to_have_value(f"{ada.id} ")
    press(page, "Upload")
    expect(page.get_by_label("Uploads")).to_contain_text(re.compile(f"for {ada.id}.*Added"))
    visit(page, "sessions")
    page.get_by_label("User", exact=True).fill(f" {ada.id}")
    press(page, f"New chat as {ada.id}")
    expect(main(page)).to_contain_text(f"You write as {ada.id}.")
    send(page, "hello")
    expect(page.locator("[data-position='2']")).to_be_visible()
    assert [len(found) for found in (ada.memory.list(), ada.knowledge.list(), ada.sessions())] == [
        1
    ] * 3
    assert [user.id for user in site.store.users() if ada.id in user.id] == [ada.id]
    assert site.store.knowledge.get("own.md") is None


def test_signing_in_needs_a_token_and_a_user_sees_only_their_own(page, site, ada):
    assert site.secret not in page.url
    site.say("my lighthouse", ada.id, "mine")
    site.say("their lighthouse", f"{ada.id}2", "theirs")
    press(page, "Sign out")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    page.get_by_label("Token").fill(site.store.tokens.create(ada.id).secret)
    press(page, "Sign in")
    page.get_by_label("Search titles").fill("lighthouse")
    expect(rows(page)).to_have_text([re.compile("^my lighthouse.*message 2")])
    follow(page, "my lighthouse")
    the_target(page, "You said: my lighthouse")
    expect(button(page, "Why?")).to_have_count(0)
    for name in page.locator("nav a").all_inner_texts():
        follow(page, name)
        settled(page)
        expect(page.get_by_role("alert")).to_have_count(0)


def test_an_ended_token_leads_to_sign_in_and_then_back_to_the_draft(tab, site, ada):
    token = site.store.tokens.create(admin=True)
    site.say("hello", ada.id)
    with signed_in(tab, site, token.secret) as page:
        visit(page, f"session?user={ada.id}&id=s")
        page.get_by_label("Message", exact=True).fill("half a thought")
        site.store.tokens.revoke(token.id)
        expect(main(page)).to_contain_text("expired or was revoked")
        page.get_by_label("Token").fill(site.secret)
        press(page, "Sign in")
        expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")


def test_what_is_unknown_or_unreachable_is_said_in_words(page, site, ada):
    visit(page, f"session?user={ada.id}&id=typo")
    expect(main(page)).to_contain_text(f"There is no session typo of {ada.id}")
    expect(button(page, "Send")).to_have_count(0)
    follow(page, "Memory")
    expect(main(page)).to_contain_text(f"There is no user named {ada.id}")
    site.say("refund 1", ada.id)
    page.route("**/api/runs*", lambda route: route.abort(), times=1)
    follow(page, "Runs")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    press(page, "Try again")
    with new_page(page):
        rows(page).get_by_role("link").first.click()
    send(page, "Never mind")
    expect(main(page)).to_contain_text("waits for a decision. Decide it")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Never mind")


# Sessions


def test_a_turn_shows_its_profile_what_was_recalled_and_dropped_and_forks(page, site, ada):
    ada.knowledge.add_text("Exports time out after sixty seconds.", id="exports.md")
    ada.session("old").append(Message("user", "I am allergic to peanuts."))
    for text in ("first", "second", "third", "When do exports time out?"):
        site.say(text, ada.id)
    visit(page, f"session?user={ada.id}&id=s")
    why = page.get_by_role("complementary")
    expect(why.get_by_role("list", name="Sent")).to_contain_text("sixty seconds")
    expect(why.get_by_role("list", name="Left out")).to_contain_text("outside LastTurns(1)")
    expect(why.get_by_role("img")).to_have_accessible_name(re.compile(r"profile.*: \d+ tokens"))
    expect(why).to_contain_text("75% of input was cached")
    press(page, "Exact request")
    expect(page.get_by_role("dialog")).to_contain_text("<recalled>")
    page.keyboard.press("Escape")
    why.get_by_role("button", name="#8: 400 in, 300 of them cached").press("ArrowLeft")
    expect(why).to_contain_text("What the model saw for #6")
    press(page.locator("[data-position='4']"), "Why?")
    press(why.get_by_role("list", name="Profile"), "See its items")
    expect(why).to_contain_text("What the model saw for #2")
    expect(why.get_by_role("list", name="Profile")).to_contain_text("allergic to peanuts")
    expect(why.get_by_role("list", name="Sent")).not_to_contain_text("peanuts")
    press(page.locator("[data-position='2']"), "Fork here")
    page.get_by_label("The new session's id").fill("a/b ..")
    confirm(page, "Fork")
    expect(main(page)).to_contain_text("forked from s at 2")
    expect(page.get_by_role("log").get_by_role("article")).to_have_count(2)
    follow(page, "s")
    expect(main(page)).to_contain_text("fork a/b .. at 2")


def test_a_refusal_has_its_why(page, site, ada):
    site.say("Who won the cup?", ada.id, agent=site.strict)
    row = {"kind": "turn", "action": "kept", "tokens": 7, "reason": "nothing was relevant"}
    report = {"budget": 100, "used": 7, "reserved": 0, "rows": [row]}
    ada.session("s").append(Message("assistant", "As 0.1 refused.", extra={"report": report}))
    visit(page, f"session?user={ada.id}&id=s")
    expect(page.get_by_role("complementary")).to_contain_text("nothing was relevant")
    press(page.get_by_role("article").filter(has_text=Recall().refusal), "Why?")
    expect(page.get_by_role("complementary")).to_contain_text("What the model saw for #2")


@on_both
def test_a_chat_streams_and_its_call_is_approved_by_keyboard_alone(page, site):
    def tab_to(name, key):
        expect(target := button(page, name)).to_be_visible()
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
    site.model.gate.open()
    expect(log.locator("[data-position='2']")).to_contain_text("You said: slowly")
    page.keyboard.type("und 250\n")
    tab_to("Approve", "Shift+Tab")
    expect(log.locator("[data-position='6']")).to_contain_text("Result: Refunded 250.")
    expect(log.get_by_role("article")).to_have_count(6)
    expect(box).to_be_focused()


def test_sending_again_after_a_lost_answer_does_not_double_the_turn(page, ada):
    def lose_the_answer(route):
        route.fetch()
        route.fulfill(status=408)

    visit(page, f"session?user={ada.id}&id=s&new=true")
    page.route("**/api/chat*", lose_the_answer, times=1)
    send(page, "once")
    expect(page.get_by_role("alert")).to_contain_text("408")
    expect(page.get_by_label("Message", exact=True)).to_have_value("once")
    with page.expect_response("**/api/chat*"):
        press(page, "Send")
    expect(page.locator("[data-position='2']")).to_be_visible()
    assert texts(ada.session("s")) == ["once", "You said: once"]


def test_a_reloaded_session_and_its_fork_keep_their_agent(page, site, ada):
    site.say("one", ada.id, agent=site.second)
    ada.session("s").fork("f")
    for session in "sf":
        visit(page, f"session?user={ada.id}&id={session}")
        page.reload()
        send(page, "two")
        expect(page.locator("[data-position='4']")).to_contain_text("Second heard: two")


def test_an_open_session_updates_and_leaves_what_is_typed_and_opened_alone(page, site, ada):
    site.say("refund 1", ada.id)
    site.reset()
    visit(page, f"session?user={ada.id}&id=s")
    page.get_by_text("Calls refund").click()
    page.get_by_label("Message", exact=True).press_sequentially("half a")
    site.delay = SLOW
    site.say("from elsewhere", ada.id)
    expect(page.get_by_role("log")).to_contain_text("You said: from elsewhere")
    page.keyboard.type(" thought")
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
    expect(page.locator("[data-position='2'] pre")).to_be_hidden()


def test_a_failed_or_stopped_turn_shows_its_cause_and_a_retry(page, site, ada):
    site.model.down = True
    with pytest.raises(ModelError):
        site.say("anyone there?", ada.id)
    site.model.down = False
    visit(page, f"session?user={ada.id}&id=s")
    log = page.get_by_role("log")
    expect(log).to_contain_text(re.compile("This turn failed.*The provider is down", re.S))
    press(log, "Retry")
    expect(log.locator("[data-position='2']")).to_contain_text("You said: anyone there?")
    expect(log).not_to_contain_text("failed")
    send(page, "slowly")
    site.model.gate.reached()
    press(log, "Stop")
    expect(log).to_contain_text("This turn was stopped.")
    site.model.gate.open()
    press(log, "Send again")
    expect(log).to_contain_text("You said: slowly")


def test_runs_are_in_order_of_time_and_lead_to_their_failed_turn(page, site, ada):
    site.say("one", ada.id, "old")
    site.say("two", ada.id, "new")
    site.model.down = True
    with pytest.raises(ModelError):
        site.say("the one that failed", ada.id, "old")
    ada.session("old").append(*(Message("user", f"m{n}") for n in range(300)))
    visit(page, f"runs?user={ada.id}")
    expect(rows(page)).to_have_text([re.compile(f"in {name}") for name in ("old", "new", "old")])
    page.get_by_label("State").select_option("failed")
    expect(rows(page)).to_have_count(1)
    rows(page).get_by_role("link").first.click()
    the_target(page, re.compile("the one that failed.*This turn failed", re.S))


def test_a_long_session_is_searched_jumped_through_and_paged(page, site, ada):
    said = [f"m{n}" for n in range(1, 1001)]
    said[299], said[799] = "the Zürich invoice", "ZÜRICH again"
    ada.session("s").append(*(Message("user", text) for text in said))
    visit(page, f"session?user={ada.id}&id=s")
    shown = page.locator(".log .said")
    expect(shown.last).to_be_in_viewport()
    site.delay = SLOW
    button(page, "Show earlier messages").dblclick()
    expect(shown).to_have_text(said[800:])
    site.delay = 0
    page.get_by_label("Find in this session").fill("zürich")
    expect(main(page)).to_contain_text("2 messages found")
    page.get_by_label("Matches").get_by_role("button").last.press("Enter")
    the_target(page, "the Zürich invoice")
    page.reload()
    the_target(page, "the Zürich invoice")
    press(page, "Show later messages")
    expect(shown).to_have_text(said[250:450])
    page.get_by_label("Go to message").fill("612")
    page.keyboard.press("Enter")
    the_target(page, "m612")
    press(page, "First")
    the_target(page, re.compile("m1$"))
    press(page, "Latest")
    expect(shown.last).to_have_text("m1000")
    expect(shown.last).to_be_in_viewport()


def test_an_answer_is_markdown_that_fetches_nothing_and_keeps_each_blocks_direction(page, ada):
    answer = f"""# Steps
**Bold with `code`**, *soft*, a_snake_name, 2 * 3 * 4 and {MARKUP}

1. one
   - inner
2. two

| a | b |
|---|---|
| 1 | 2 |

![chart](https://example.com/pixel.png) [bad](javascript:alert(1)) [good](https://example.com/a_(b))

`ls()` شغّل هذا الأمر:

```python
print("مرحبا")
```
> quoted"""
    unclosed = "".join(mark * 20_000 for mark in ("*a ", "[", "` ", "_a ", "[a](", ">"))
    ada.session("s").append(Message("assistant", unclosed), Message("assistant", answer))
    visit(page, f"session?user={ada.id}&id=s")
    shown = page.locator(".markdown").last
    for selector, text in {
        "h4": "Steps",
        "strong code": "code",
        "em": "soft",
        "ol ul": "inner",
        "td:last-child": "2",
        "pre": 'print("مرحبا")',
        "blockquote": "quoted",
    }.items():
        expect(shown.locator(selector)).to_have_text(text)
    expect(shown).to_contain_text(f"a_snake_name, 2 * 3 * 4 and {MARKUP}")
    expect(shown.get_by_role("link")).to_have_text(["image: chart", "good"])
    expect(shown.get_by_role("link").last).to_have_attribute("href", "https://example.com/a_(b)")
    expect(shown.locator("img, script")).to_have_count(0)
    expect(shown.locator("p", has_text="شغّل")).to_have_css("direction", "rtl")
    for code in (shown.locator("pre"), shown.get_by_text("ls()")):
        expect(code).to_have_css("direction", "ltr")


# Finding things


def test_a_long_list_pages_once_and_back_returns_to_the_same_place(page, site, ada):
    for number in range(320):
        ada.session(f"s{number}").append(Message("user", f"Topic {number}."))
    visit(page, f"sessions?user={ada.id}")
    expect(rows(page)).to_have_count(100)
    for delay, total in ((SLOW, 200), (0, 300)):
        site.delay = delay
        page.wait_for_timeout(500)  # So that this is a click of its own.
        button(page, "Show more").dblclick(delay=60)
        expect(rows(page)).to_have_count(total)
    site.delay = SLOW
    link = page.get_by_role("link", name="Topic 150.")
    place = centre(link)
    follow(page, "Topic 150.")
    expect(page.get_by_role("log")).to_contain_text("Topic 150.")
    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    assert centre(link) == place
    expect(rows(page).locator("td:first-child a")).to_have_text(
        [f"Topic {number}." for number in range(319, 19, -1)]
    )


def test_an_admin_finds_a_conversation_without_its_user_and_sees_what_waits(page, site, ada):
    session = ada.session("billing")
    said = ["Hello there", *["filler"] * 150, "My voucher is QX-4417", *["filler"] * 150]
    session.append(*(Message("user", text) for text in said))
    site.say("refund 1", ada.id, "titled")
    ada.session("titled").update_metadata({"title": "A refund for April"})
    follow(page, "Sessions")
    expect(rows(page).first).to_contain_text(re.compile("A refund for April.*needs approval"))
    page.get_by_label("Search titles").fill("qx-4417")
    expect(rows(page)).to_have_text([re.compile(f"^Hello there.*My voucher.*{ada.id}")])
    follow(page, "Hello there")
    the_target(page, "QX-4417")
    page.go_back()
    expect(page.get_by_label("Search titles")).to_have_value("qx-4417")
    session.archive()
    follow(page, "Search")
    page.get_by_label("Query").fill("qx-4417 voucher")
    expect(rows(page)).to_have_text([re.compile("^Hello there.*archived")])
    expect(page.locator("mark")).to_have_text(["voucher", "QX-4417"])


def test_users_facts_and_documents_are_searched_and_a_slow_answer_replaces_no_newer(page, ada):
    ada.memory.add("Keeps bees")
    ada.memory.add_many([f"Filler {number}" for number in range(250)])
    for name in ("Holidays", "Laptops"):
        ada.knowledge.add_text("Text.", id=f"{name.lower()}.md", title=name)
    for address, query, found in (
        ("users", ada.id.upper(), ada.id),
        (f"documents?user={ada.id}", "lapt", "Laptops"),
        (f"memory?user={ada.id}", "BEES", "Keeps bees"),
    ):
        visit(page, address)
        page.get_by_role("searchbox").first.fill(query)
        expect(rows(page)).to_have_text([re.compile(found)])
    held = []
    page.route("**/api/memory/facts?*q=filler*", lambda route: held.append(route))
    with page.expect_request("**/api/memory/facts?*q=filler*"):
        page.get_by_label("Search facts").fill("filler")
    page.get_by_label("Search facts").fill("wasps")
    expect(main(page)).to_contain_text("Nothing here has “wasps”")
    with page.expect_response("**/api/memory/facts?*q=filler*"):
        held[0].continue_()
    page.wait_for_timeout(200)
    expect(rows(page)).to_have_count(0)


def test_each_hit_says_where_and_whose_it_is_and_opens_its_exact_target(page, site, ada):
    team = site.store.group(f"team-{ada.id}")
    team.add(ada.id)
    team.memory.add("The walrus mascot is named Wally")
    team.memory.add_many([f"Filler {number}" for number in range(150)])
    team.memory.entities.add("Narwhal", description="The billing rewrite")
    filler = [Message("user", f"m{n}") for n in range(150)]
    ada.session("s").append(*filler, Message("user", "Where is the otter kept?"), *filler)
    guide = "".join(f"## Part {n}\n\n😀 Filler line {n}.\n\n" for n in range(200))
    ada.knowledge.add_text(f"{guide}## Zoo\n\nPenguins eat at noon.\n\n{guide}", id="guide.md")
    for name, data in {
        "prices.xlsx": xlsx({"Prices": [["item", "cost"], ["puffin", 3], ["tern", 4]]}),
        "deck.pptx": pptx(("Intro", [], ""), ("Albatross", [], "")),
        "tool.py": b"def feed_cormorant():\n    return 1\n",
    }.items():
        ada.knowledge.add_bytes(data, filename=name)
    hit = page.get_by_role("article").first

    def open_first(query, within, owner):
        visit(page, f"search?user={ada.id}&within={within}&q={query}")
        expect(hit).to_contain_text(owner)
        hit.get_by_role("link").click()

    for query, text in {"walrus": "named Wally", "narwhal": "The billing rewrite"}.items():
        open_first(query, "memory", f"of the group {team.id}")
        the_target(page, text)
    open_first("otter", "memory", f"of {ada.id}")
    the_target(page, "Where is the otter kept?")
    open_first("penguins", "documents", f"of {ada.id}")
    [found] = ada.knowledge.search("penguins", k=1)
    expect(page.locator("mark")).to_have_text(found.text)
    expect(page.locator("mark")).to_be_in_viewport()
    page.go_back()
    for query, place in {
        "puffin": r"sheet Prices, rows \d–3",
        "albatross": "slide 2",
        "cormorant": "lines 1–2",
    }.items():
        page.get_by_label("Query").fill(query)
        expect(hit.get_by_role("link")).to_contain_text(re.compile(place))


def test_scores_are_in_words_and_searching_again_or_the_current_tab_reloads(page, ada):
    ada.memory.add("Lives in Bergen")
    visit(page, f"search?user={ada.id}&q=Bergen")
    hits = page.get_by_role("article")
    expect(hits).to_contain_text(
        re.compile(r"an agent recalls it.*Its words match the query's\+\d")
    )
    expect(page.locator("select[name=mode]")).to_be_hidden()  # There is no embedder.
    ada.memory.add("Works in Bergen")
    press(page, "Search")
    expect(hits).to_have_count(2)
    follow(page, "Memory")
    expect(rows(page)).to_have_count(2)
    ada.memory.add("Rows a boat")
    follow(page, "Memory")
    expect(rows(page)).to_have_count(3)


# Memory, documents, groups and usage


def test_a_fact_is_confirmed_and_edited_and_the_focus_stays_on_its_row(page, site, ada):
    ModelMemory(ada.memory).save("Lives in Oslo")
    ada.memory.add("Rows a boat")
    visit(page, f"memory?user={ada.id}")
    site.delay, row = SLOW, rows(page, "Lives in")
    press(row, "Confirm")
    expect(row).to_be_focused()
    press(row, "Edit")
    page.get_by_label("Text").fill("Lives in Bergen")
    confirm(page, "Save")
    expect(row).to_contain_text("Bergen")
    expect(button(row, "Edit")).to_be_focused()
    assert [(f.text, f.confirmed) for f in ada.memory.list()][1] == ("Lives in Bergen", True)
    page.get_by_label("New fact").fill("Has a cat")
    press(page, "Add")
    page.get_by_label("New fact").fill("Has a d")
    expect(rows(page, "Has a cat")).to_be_visible()
    page.keyboard.type("og")
    expect(page.get_by_label("New fact")).to_have_value("Has a dog")


def test_forgetting_a_superseded_row_quotes_all_that_will_go(page, site, ada):
    site.say("I live in Paris.", ada.id)
    ada.memory.add("Lives in Paris", key="city", entities=["Paris"])
    ada.memory.add("Lives in Rome", key="city")
    visit(page, f"memory?user={ada.id}&status=superseded")
    button(rows(page, "Lives in Paris"), "Forget").dblclick()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(
        re.compile("2 versions.*Rome.*active.*Paris.*superseded.*Entities.*recall.*I live in Paris")
    )
    ada.memory.add("Lives in Oslo", key="city")
    press(dialog, "Forget")
    expect(dialog.get_by_role("alert")).to_contain_text("Someone has changed this")
    confirm(page, "Cancel")
    press(rows(page, "Lives in Paris"), "Forget")
    expect(dialog).to_contain_text("Oslo")
    confirm(page, "Forget")
    expect(main(page)).to_contain_text("There are no such facts")
    assert ada.memory.list(status=None) == []


def test_an_entity_is_corrected_and_erased(page, ada):
    same = {"id": 1234567890123456789}
    ada.memory.entities.add("Atlass", attributes={"owner": "Bo", "seats": 3, "live": True} | same)
    ada.memory.add("Ships in March", entities=["Atlass"])
    visit(page, f"memory?user={ada.id}")
    press(page, "Correct")
    page.get_by_label("Name", exact=True).fill("Atlas")
    page.get_by_label("Other names").fill("the rewrite\n")
    for label, value in {"owner": "007", "seats": "4", "live": "false"}.items():
        page.get_by_label(label).fill(value)
    confirm(page, "Save")
    expect(rows(page, "Ships in March")).to_contain_text(re.compile("about Atlas(?!s)"))
    entity = ada.memory.entities.get("the rewrite")
    assert (entity.name, entity.attributes) == (
        "Atlas",
        {"owner": "007", "seats": 4, "live": False} | same,
    )
    press(page, "Erase")
    confirm(page, "Erase")
    expect(main(page)).to_contain_text("There are no entities")


def test_a_profile_shows_where_each_item_was_said_and_pins_removes_and_forgets(page, ada):
    said = ["Hello", "Nice day. I am allergic to peanuts.", "I live in Lisbon.", "Call me later"]
    ada.session("s").append(*(Message("user", text) for text in said))
    ada.memory.add("Prefers the phone", source=Source("s", 4))
    visit(page, f"profile?user={ada.id}")
    peanuts, lisbon = rows(page, "peanuts"), rows(page, "Lisbon")
    press(lisbon, "Pin")
    expect(lisbon).to_contain_text("pinned")
    press(peanuts, "Remove")
    expect(peanuts).to_contain_text("removed")
    kept = {hit.text: hit.pinned for hit in ada.memory.profile()}
    assert kept["I live in Lisbon."] and "peanuts" not in str(kept)
    press(peanuts, "Put back")
    expect(peanuts).not_to_contain_text("removed")
    press(lisbon, "Forget")
    expect(page.get_by_role("dialog")).to_contain_text("I live in Lisbon.")
    confirm(page, "Forget")
    expect(lisbon).to_have_count(0)
    follow(page, "s, message 4", rows(page, "Prefers the phone"))
    the_target(page, "Call me later")
    page.go_back()
    follow(page, "s, message 2", peanuts)
    expect(page.locator(".target mark")).to_have_text("I am allergic to peanuts.")


def test_each_upload_shows_its_progress_and_a_result_that_lasts(page, site, ada):
    visit(page, f"documents?user={ada.id}")
    files = {
        "locked.pdf": pdf(["Secret"], password="x"),
        "bad.pdf": b"%PDF-1.4 no",
        "café.md": "Opens at nine.".encode("utf-16"),
    }
    site.delay = SLOW
    choose_files(page, files)
    press(page, "Upload")
    uploads = page.get_by_label("Uploads").get_by_role("listitem")
    expect(uploads.last.get_by_role("progressbar")).to_be_visible()
    page.get_by_label("Search names").press_sequentially("caf")
    results = ["Not added. This file is locked with a password", "Not added", "Added: version 1"]
    expect(uploads).to_contain_text(results)
    expect(page.get_by_label("Search names")).to_be_focused()
    follow(page, "café.md")
    expect(main(page)).to_contain_text("Opens at nine.")
    page.go_back()
    expect(uploads).to_contain_text(results)


def test_a_projects_document_is_corrected_deleted_or_erased_for_good(page, site, tmp_path):
    def restart():
        site.store.knowledge.add(tmp_path / "docs", sync=True, project=tmp_path)
        follow(page, "Documents")

    (tmp_path / "docs").mkdir()
    for name in ("hours", "prices", "secret"):
        (tmp_path / "docs" / f"{name}.md").write_text(f"About {name}.")
    restart()
    choose_files(page, {"hours.md": b"Corrected."})
    press(page, "Upload")
    expect(page.get_by_label("Uploads")).to_contain_text("Updated: version 2")
    press(rows(page, "hours.md"), "Replace")
    choose_files(page, {"other name.md": b"Corrected again."}, "The corrected file")
    confirm(page, "Upload")
    expect(page.get_by_label("Uploads")).to_contain_text("Updated: version 3")
    for name, verb in {"prices.md": "Delete", "secret.md": "Erase"}.items():
        press(rows(page, name), verb)
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"{name}.*stays gone"))
        confirm(page, verb)
    restart()
    expect(rows(page)).to_have_text([re.compile("hours.md")])
    knowledge = site.store.knowledge
    [kept] = knowledge.list()
    assert knowledge.get(kept.id).text == "Corrected again."
    assert not knowledge.versions(kept.id.replace("hours", "secret"))
    knowledge.erase(kept.id)


def test_a_corrected_file_keeps_the_metadata_and_expiry_of_its_document(page, ada):
    def replace(data, version, keep):
        press(rows(page, "pay.md"), "Replace")
        choose_files(page, {"new.md": data}, "The corrected file")
        page.get_by_label("Keep its metadata").set_checked(keep)
        confirm(page, "Upload")
        return stored(version)

    def stored(version):
        expect(page.get_by_label("Uploads")).to_contain_text(f"Updated: version {version}")
        document = ada.knowledge.get("pay.md")
        return document.metadata, document.expires_at

    end, internal = datetime(2999, 1, 1, tzinfo=UTC), {"audience": "staff"}
    first = b"---\ntitle: Old\nteam: hr\n---\nBands."
    ada.knowledge.add_bytes(first, filename="pay.md", metadata=internal, expires_at=end)
    visit(page, f"documents?user={ada.id}")
    choose_files(page, {"pay.md": b"---\nteam: finance\n---\nNew bands."})
    press(page, "Upload")
    assert stored(2) == (internal | {"team": "finance"}, end)
    assert replace(b"Newer bands.", 3, True) == (internal | {"team": "finance"}, end)
    assert replace(b"Public bands.", 4, False) == ({}, None)


def test_a_group_gets_members_and_facts_and_is_erased(page, site, ada):
    group = site.store.group(f"hr-{ada.id}")
    follow(page, "Groups")
    page.get_by_label("New group").fill(group.id)
    press(page, "Choose its members")
    for member in (f"{ada.id} ", "leaver"):
        page.get_by_label("New member").fill(member)
        press(page, "Add")
        expect(rows(page, member.strip())).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
    press(rows(page, ada.id), "Let write")
    expect(rows(page, ada.id)).to_contain_text("reads and writes")
    press(rows(page, "leaver"), "Remove")
    confirm(page, "Remove")
    expect(rows(page)).to_have_count(1)
    follow(page, "memory")
    page.get_by_label(f"New fact for the group {group.id}").fill("Reviews are in March")
    press(page, "Add")
    expect(rows(page)).to_have_count(1)
    assert ada.may_write(group.id) and ada.memory.search("reviews")[0].group == group.id
    follow(page, "Groups")
    follow(page, group.id)
    press(page, "Erase")
    confirm(page, "Erase")
    wait_until(lambda: not ada.groups())


def test_usage_shows_cost_by_day_model_and_user_and_never_an_unknown_price_as_zero(page, site, ada):
    site.say("one", ada.id)
    site.say("two", ada.id)
    follow(page, "Usage")
    expect(page.get_by_label("Period")).to_have_value("30")
    expect(rows(page, ada.id)).to_contain_text("$0.80")
    follow(page, ada.id)
    days = page.get_by_role("group", name="Cost for each day").get_by_role("button")
    expect(days).to_have_count(30)
    expect(days.last).to_have_accessible_name(re.compile(r"2 calls, 840 tokens, \$0.80"))
    site.say("three", ada.id, agent=site.second)
    page.get_by_label("Period").select_option("7")
    expect(days).to_have_count(7)
    expect(main(page)).to_contain_text("at least $0.80")
    expect(rows(page, "other")).to_contain_text("no price")


# Every page


def test_on_a_phone_every_page_fits_and_stored_markup_stays_text(phone, site, ada):
    name = MARKUP + ada.id
    user = site.store.user(name)
    site.say(MARKUP, name, MARKUP)
    site.say("refund 1", name, MARKUP)
    user.memory.add(MARKUP, entities=[MARKUP])
    user.knowledge.add_text(MARKUP, id=MARKUP)
    user.artifacts.save(MARKUP, MARKUP, mime_type="text/html")
    site.store.group(MARKUP).add(name)
    outside = """() => [...document.querySelectorAll("main :is(a, button, td, input, p), nav a")]
        .filter((each) => each.getBoundingClientRect().right > innerWidth)
        .map((each) => each.outerHTML)"""
    tabs = ["Runs", "Search", "Profile", "Memory", "Documents", "Usage", "Artifacts"]
    for link in ("Groups", MARKUP, "Approvals", MARKUP, "Users", name, MARKUP, *tabs):
        follow(phone, link)
        settled(phone)
        expect(main(phone)).to_contain_text(MARKUP)
        assert phone.locator("main img, main script").count() == 0
        assert phone.evaluate(outside) == [], link
    with phone.expect_download() as saved:
        press(phone, "Download")
    assert saved.value.path().read_text() == MARKUP


def test_on_a_phone_a_link_to_a_message_leaves_the_title_in_view(phone, site, ada):
    for number in range(8):
        site.say(f"m{number}", ada.id)
    visit(phone, f"session?user={ada.id}&id=s&at=9")
    the_target(phone, "m4")
    settled(phone)
    assert main(phone).evaluate("main => main.scrollTop") == 0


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


def test_mounted_behind_a_cookie_it_works_and_another_site_cannot_use_it(browser, site):
    store = site.store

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
