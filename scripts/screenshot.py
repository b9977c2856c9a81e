"""Draws images/inspector.png. With a folder, it also draws every page there.

Those are in both themes, and at the widths of a desktop and of a phone.

Run it as `python -m scripts.screenshot [FOLDER]`. A script plays the model and its token counts.
"""

import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

from tests.support.serving import chromium, serving
from threadkeep import (
    Agent,
    LastTurns,
    Message,
    ModelResponse,
    Price,
    RunError,
    Store,
    Text,
    ToolCall,
    Usage,
    tool,
)
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

GUIDE = """# Exports

## Timeouts
An export times out after 60 seconds. For more than 100,000 rows, use a background export.

## Formats
Exports are CSV by default. Parquet needs the Team plan.
"""
TURNS = {
    "I have some trouble with billing.": "I can help with that. What are you seeing?",
    "We were charged twice in March.": "I see two invoices for March. One was refunded on the 4th.",
    "Thanks. Can I add a second admin?": "Yes: open Settings, then Members, and choose Invite.",
    "Does that cost extra?": "No. Admins count as ordinary seats.",
    "Good. And where are the audit logs?": "Under Settings, then Security. They go back 90 days.",
    "Can we keep them longer?": "You can stream them to your own bucket, and keep them for good.",
    "Why does my export time out?": ToolCall("export_status", {"job": "latest"}),
    "Please refund the 250 euros for April.": ToolCall("refund", {"euros": 250}),
}
PAGES = {
    "waiting": "session?user=grace&id=ticket-907",
    "session": "session?user=ada&id=ticket-812",
    "failed": "session?user=lin&id=ticket-911&find=export",
    "search": "search?user=ada&q=how+big+is+my+export",
    "found": "sessions?q=export",
    "members": "groups?group=billing",
    "document": "documents?id=exports.md&start=23&end=61",
    **{name: f"{name}?user=ada" for name in ("profile", "memory", "artifacts")},
    **{n: n for n in ("sessions", "users", "groups", "runs", "approvals", "documents", "usage")},
}
SCREENS = {"wide": {"width": 1360, "height": 860}, "phone": {"width": 390, "height": 844}}


def export_status(job: str) -> str:
    """Look up an export job."""
    return "Stopped after 60 s, at row 181,400 of 420,000."


@tool(needs_approval=True)
def refund(euros: int) -> str:
    """Refund an amount to the customer."""
    return "Refunded."


def guide_number(request):
    return next(each.number for each in request.evidence if each.hit.kind == "document")


def scripted_model():
    sent = [""]

    def answer(request):
        said = TURNS[request.question]
        if request.messages[-1].role == "tool":
            said = (
                "Your export has **420,000 rows**, and exports stop after 60 seconds. "
                f"Above 100,000 rows, use a background export [{guide_number(request)}]:\n\n"
                "1. Open **Exports**, and choose the nightly one.\n"
                "2. Set `mode` to `background`."
            )
        sent.append(request.instructions + "".join(m.text for m in request.messages))
        cached = sent[-2] if sent[-1].startswith(sent[-2]) else request.instructions
        usage = Usage(len(sent[-1]) // 3 + 410, len(str(said)) // 4, len(cached) // 3 + 340)
        part = Text(said) if isinstance(said, str) else said
        return ModelResponse(Message("assistant", parts=[part]), usage)

    return FunctionModel(answer, name="scripted")


def fill(store):
    agent = Agent(
        scripted_model(),
        name="support",
        instructions="You are the support agent of a data product. Be brief, and cite sources. "
        * 4,
        tools=[export_status, refund],
        history=LastTurns(4),
        store=store,
    )
    ada = store.user("ada")
    store.knowledge.add_text(GUIDE, id="exports.md", title="Exports")
    ada.memory.add("Her nightly export has about 400,000 rows.", key="export_size")
    ada.memory.add("Deploys from eu-west-1.", category="setup")
    ada.memory.add("Reports to Lin.", entities=["Lin"])
    ada.session("hello").append(Message("user", "I live in Lisbon. Please keep answers short."))
    store.group("billing").add("ada", may_write=True)
    store.group("billing").add("grace")
    ada.artifacts.save("april.csv", "id,total\n1,250\n")
    *questions, last = TURNS
    for question in questions:
        agent.run(question, session=ada.session("ticket-812"))
    ada.session("ticket-812").fork("what-if", at=4)
    agent.run(last, session=store.user("grace").session("ticket-907"))
    with suppress(RunError):  # The script has no answer to this.
        agent.run("Is the export API down?", session=store.user("lin").session("ticket-911"))
    return agent


def main():
    shots = [("light", "wide", "session", Path(__file__).parents[1] / "images" / "inspector.png")]
    for folder in map(Path, sys.argv[1:]):
        for theme, screen, name in product(("light", "dark"), SCREENS, PAGES):
            shots.append((theme, screen, name, folder / f"{name}-{screen}-{theme}.png"))
    with (
        Store(":memory:", prices={"scripted": Price(input=3, output=15, cached=0.3)}) as store,
        serving(create_app(fill(store))) as url,
        chromium() as browser,
    ):
        page = browser.new_page()
        page.goto(f"{url}/#token={store.tokens.create(admin=True).secret}")
        page.get_by_role("table").wait_for()
        for theme, screen, name, path in shots:
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size(SCREENS[screen])
            shown = page.locator("main > *").element_handle()
            page.goto(f"{url}/#/{PAGES[name]}")
            shown.wait_for_element_state("hidden")
            page.locator(".progress:not(:empty)").first.wait_for(state="detached")
            page.screenshot(path=path)


if __name__ == "__main__":
    main()
