"""`threadkeep groups`."""

from typing import Annotated

import typer

from threadkeep.cli.command import After, Context, Limit, Yes, command, found, group
from threadkeep.cli.data import erase_owner
from threadkeep.pages import Page

app = group("List groups, and change who is in them.")


@command(app, "list")
def list_groups(
    context: Context,
    user: Annotated[str | None, typer.Option("--user", "-u", help="Only this user's.")] = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List the groups that have members or data."""
    store = context.store
    page = (
        store.groups(limit=limit, after=after) if user is None else Page(store.user(user).groups())
    )
    context.list(Page((each.id for each in page), page.next), {"Group": str})


@command(app, "members")
def members(context: Context, id: str, limit: Limit = 50, after: After = None) -> None:
    """List a group's members."""
    context.list(
        context.store.group(id).members(limit=limit, after=after),
        {
            "User": lambda member: member.id,
            "Writes": lambda member: member.may_write,
            "Added": lambda member: member.added_at,
        },
    )


@command(app, "add", creates=True)
def add(
    context: Context,
    id: str,
    user: str,
    may_write: Annotated[
        bool, typer.Option("--may-write", help="They may change its data through the server.")
    ] = False,
) -> None:
    """Make a user a member of a group, or set whether a member may write."""
    member = context.store.group(id).add(user, may_write=may_write)
    context.show(member, f"{user} is in {id}, and may {'write' if may_write else 'only read'}.")


@command(app, "remove")
def remove(context: Context, id: str, user: str) -> None:
    """End a user's membership of a group."""
    removed = context.store.group(id).remove(user)
    found(removed, f"member {user!r} of {id!r}", "groups members", owned=False)
    context.show({"removed": removed}, f"{user} is no longer in {id}.")


@command(app, "erase")
def erase(context: Context, id: str, yes: Yes = False) -> None:
    """Erase a group's facts, documents and memberships."""
    erase_owner(context, "group", id, context.store.group(id).erase, yes)
