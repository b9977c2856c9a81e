"""`threadkeep memory`."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

import typer

from threadkeep.agent.config import extractor_of
from threadkeep.cli import output
from threadkeep.cli.command import (
    After,
    AgentName,
    Context,
    Explain,
    GroupId,
    Limit,
    Metadata,
    Top,
    User,
    Where,
    Yes,
    command,
    confirm,
    found,
    group,
    json_object,
)
from threadkeep.hits import Hit
from threadkeep.memory import Fact
from threadkeep.memory.records import Status

app = group("See the profile, and add, search, correct and forget facts.")

_COLUMNS: dict[str, Callable[[Fact], object]] = {
    "Id": lambda fact: fact.id,
    "Version": lambda fact: fact.version,
    "Status": lambda fact: fact.status,
    "By": lambda fact: fact.changed_by,
    "Key": lambda fact: fact.key,
    "Category": lambda fact: fact.category,
    "Text": lambda fact: output.brief(fact.text),
}
_PROFILE_COLUMNS: dict[str, Callable[[Hit], object]] = {
    "Ref": lambda hit: hit.id or hit.ref,
    "Date": lambda hit: hit.at and hit.at.date().isoformat(),
    "Pinned": lambda hit: "yes" if hit.pinned else None,
    "Text": lambda hit: " ".join(one.text for one in (*hit.neighbours, hit)),
}


def _show(context: Context, fact: Fact) -> None:
    context.show(fact, f"{fact.id} version {fact.version}, {fact.status}: {fact.text}")


@command(app, "add", creates=True)
def add(
    context: Context,
    text: str,
    user: User = None,
    group: GroupId = None,
    key: Annotated[str | None, typer.Option(help="Supersedes the fact with this key.")] = None,
    category: str | None = None,
    importance: Annotated[float | None, typer.Option(help="From 0 to 1.")] = None,
    pinned: Annotated[bool | None, typer.Option(help="Always send it to the model.")] = None,
    expires: datetime | None = None,
    metadata: Metadata = None,
) -> None:
    """Remember a fact. With no --user or --group, every user's agent shares it."""
    memory = context.owner(user, group).memory
    fact = memory.add(
        text,
        key=key,
        category=category,
        importance=importance,
        pinned=pinned,
        expires_at=expires,
        metadata=json_object(metadata, "--metadata"),
    )
    _show(context, fact)


@command(app, "list")
def list_facts(
    context: Context,
    user: User = None,
    group: GroupId = None,
    status: Status = "active",
    category: str | None = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List facts, newest first."""
    memory = context.owner(user, group).memory
    context.list(memory.list(status=status, category=category, limit=limit, after=after), _COLUMNS)


@command(app, "search")
def search(
    context: Context,
    query: str,
    user: User = None,
    group: GroupId = None,
    k: Top = 10,
    kind: Literal["turn", "fact", "entity"] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    where: Where = None,
    explain: Explain = False,
    corrections: Annotated[
        bool, typer.Option("--corrections", help="Add what was said later and may replace a hit.")
    ] = False,
) -> None:
    """Search facts, entities and past turns."""
    memory = context.owner(user, group).memory
    with output.progress("Indexing") as progress:
        memory.catch_up(progress=progress)
    hits = memory.search(
        query,
        k,
        kind=kind,
        since=since,
        until=until,
        metadata=json_object(where, "--where"),
        explain=explain,
        corrections=corrections,
    )
    context.list(hits, output.hit_columns(explain))


Item = Annotated[str, typer.Argument(help="A Ref from `memory profile`, or a fact's id.")]


@command(app, "profile")
def profile(
    context: Context,
    user: User = None,
    excluded: Annotated[
        bool, typer.Option("--excluded", help="List what has been taken out of it instead.")
    ] = False,
) -> None:
    """Show what every request of a user carries."""
    memory = context.view(user).memory
    with output.progress("Indexing") as progress:
        memory.catch_up(progress=progress)
    context.list(memory.excluded() if excluded else memory.profile(), _PROFILE_COLUMNS)


@command(app, "pin")
def pin(context: Context, item: Item, user: User = None) -> None:
    """Keep a statement or a fact in the profile."""
    context.view(user).memory.pin(item)
    context.show({"pinned": item}, "Pinned.")


@command(app, "exclude")
def exclude(context: Context, item: Item, user: User = None) -> None:
    """Take an item out of the profile. It is still recalled when it matters."""
    context.view(user).memory.exclude(item)
    context.show({"excluded": item}, "Taken out of the profile.")


@command(app, "unpin")
def unpin(context: Context, item: Item, user: User = None) -> None:
    """Undo `pin` or `exclude`."""
    context.view(user).memory.unpin(item)
    context.show({"unpinned": item}, "Neither pinned nor taken out now.")


@command(app, "history")
def history(context: Context, id: str, user: User = None, group: GroupId = None) -> None:
    """List every version of a fact."""
    versions = context.owner(user, group).memory.history(id)
    context.list(found(versions, f"fact {id!r}", "memory list"), _COLUMNS)


@command(app, "update")
def update(
    context: Context,
    id: str,
    text: str,
    user: User = None,
    group: GroupId = None,
    expected_version: int | None = None,
) -> None:
    """Change a fact's text. The old one stays as history."""
    _show(
        context,
        context.owner(user, group).memory.update(id, text, expected_version=expected_version),
    )


@command(app, "confirm")
def confirm_fact(context: Context, id: str, user: User = None, group: GroupId = None) -> None:
    """Vouch for a proposal, or for a fact that a model saved."""
    _show(context, context.owner(user, group).memory.confirm(id))


@command(app, "retract")
def retract(context: Context, id: str, user: User = None, group: GroupId = None) -> None:
    """Take a fact out of recall, or reject a proposal, without erasing it."""
    _show(context, context.owner(user, group).memory.retract(id))


@command(app, "restore")
def restore(context: Context, id: str, user: User = None, group: GroupId = None) -> None:
    """Bring back a retracted fact."""
    _show(context, context.owner(user, group).memory.restore(id))


@command(app, "undo")
def undo(context: Context, id: str, user: User = None, group: GroupId = None) -> None:
    """Take back a model's latest change to a fact."""
    _show(context, context.owner(user, group).memory.undo(id))


@command(app, "forget")
def forget(
    context: Context, id: str, user: User = None, group: GroupId = None, yes: Yes = False
) -> None:
    """Erase a fact, or forget the statement with this ref. Lists what still holds its words."""
    memory = context.owner(user, group).memory
    fact = memory.get(id)  # There is none for a statement, or when a failed call is repeated.
    confirm(f"erase {output.brief(fact.text) if fact else id!r}", yes)
    forgotten = memory.forget(id)
    left = ", ".join([*forgotten.session_ids, *forgotten.facts, *forgotten.entities])
    lines = [f"Erased {id}." + (left and f" Its words are still in: {left}.")]
    for hit in forgotten.similar:
        name = hit.id if hit.kind == "fact" else hit.ref
        lines.append(f"Similar, and still remembered: {output.brief(hit.text)!r} ({name})")
    context.show(forgotten, "\n".join(lines))


@command(app, "forgettings")
def forgettings(
    context: Context, user: User = None, limit: Limit = 50, after: After = None
) -> None:
    """List what users, models and `forget` have taken out of recall."""
    context.list(
        context.view(user).memory.forgettings(limit=limit, after=after),
        {
            "Id": lambda done: done.id,
            "By": lambda done: done.by,
            "When": lambda done: done.at,
            "Facts": lambda done: ", ".join(done.facts),
            "Sessions": lambda done: ", ".join(mention.session_id for mention in done.messages),
        },
    )


@command(app, "unforget")
def unforget(context: Context, id: str, user: User = None) -> None:
    """Bring back the messages and facts of one of `memory forgettings`."""
    context.view(user).memory.unforget(id)
    context.show({"undone": id}, f"Brought back what {id} hid.")


@command(app, "extract")
def extract(
    context: Context,
    user: Annotated[str, typer.Option("--user", "-u", help="Whose history.")],
    agent: AgentName = None,
) -> None:
    """Have an agent's extractor propose facts from what was appended or imported."""
    project = context.project()
    owner = project.store.user(user)
    with output.progress("Extracting"):
        count = extractor_of(project.agent(agent)).read(owner)
    failed = sum(receipt.state == "failed" for receipt in owner.memory.extractions())
    waiting = len(owner.memory.list(status="proposed"))
    context.show(
        {"receipts": count, "failed": failed, "proposed": waiting},
        f"Read {count} stretches of history. Open proposals: {waiting}. Failed receipts: {failed}.",
    )


@command(app, "entities")
def entities(
    context: Context,
    user: User = None,
    group: GroupId = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List people, projects and systems."""
    context.list(
        context.owner(user, group).memory.entities.list(limit=limit, after=after),
        {
            "Name": lambda entity: entity.name,
            "Type": lambda entity: entity.type,
            "Aliases": lambda entity: ", ".join(entity.aliases),
            "Description": lambda entity: output.brief(entity.description),
        },
    )
