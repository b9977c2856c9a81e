"""Draws images/inspector.png. With a folder, it also draws every page there, in both themes.

Run it as `python -m scripts.screenshot [FOLDER]`. A script plays the model and its token counts.
"""

import sys
from pathlib import Path

from tests.support.serving import chromium, serving
from threadkeep import Agent, LastTurns, Message, ModelResponse, Store, Text, ToolCall, Usage, tool
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

GUIDE = """# Exports

## Timeouts
An export times out after 60 seconds. For more than 100,000 rows, use a background export.

## Formats
Exports are CSV by default. Parquet needs the Team plan.
"""
TURNS = {
    "Hello, I have some trouble with billing.": "I can help with that. What are you seeing?",
    "We were charged twice in March.": "I see two invoices for March. One was refunded on the 4th.",
    "Thanks. Can I add a second admin?": "Yes: open Settings, then Members, and choose Invite.",
    "Does that cost extra?": "No. Admins count as ordinary seats.",
    "Good. And where are the audit logs?": "Under Settings, then Security. They go back 90 days.",
    "Can we keep them longer?": "You can stream them to your own bucket, and keep them for good.",
    "Why does my export time out?": ToolCall("export_status", {"job": "latest"}),
    "Please refund the 250 euros for April.": ToolCall("refund", {"euros": 250}),
}
PAGES = {
    "session": "session?user=ada&id=ticket-812",
    "search": "search?user=ada&q=how+big+is+my+export",
    **{name: f"{name}?user=ada" for name in ("memory", "artifacts")},
    **{name: name for name in ("sessions", "users", "runs", "approvals", "documents")},
}


def export_status(job: str) -> str:
    """Look up an export job."""
    return "Stopped after 60 s, at row 181,400 of 420,000."


@tool(needs_approval=True)
def refund(euros: int) -> str:
    """Refund an amount to the customer."""
    return "Refunded."


def scripted_model():
    sent = [""]

    def answer(request):
        said = TURNS[request.question]
        if request.messages[-1].role == "tool":
            said = (
                "Your export has 420,000 rows, and exports stop after 60 seconds. "
                "Above 100,000 rows, use a background export [1]."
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
    ada.artifacts.save("april.csv", "id,total\n1,250\n")
    *questions, last = TURNS
    for question in questions:
        agent.run(question, session=ada.session("ticket-812"))
    ada.session("ticket-812").fork("what-if", at=4)
    agent.run(last, session=store.user("grace").session("ticket-907"))
    return agent


def main():
    shots = [("light", "session", Path(__file__).parents[1] / "images" / "inspector.png")]
    for folder in map(Path, sys.argv[1:]):
        themes = ("light", "dark")
        shots += [(t, name, folder / f"{name}-{t}.png") for t in themes for name in PAGES]
    with Store(":memory:") as store, serving(create_app(fill(store))) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        page.goto(f"{url}/#token={store.tokens.create(admin=True).secret}")
        for theme, name, path in shots:
            page.emulate_media(color_scheme=theme)
            page.goto(f"{url}/#/{PAGES[name]}")
            page.wait_for_function(
                "name => document.title.toLowerCase().startsWith(name + ' ')", arg=name
            )
            page.screenshot(path=path)


if __name__ == "__main__":
    main()
