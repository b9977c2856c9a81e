"""The commands that move, check and erase data in bulk."""

import math
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from threadkeep.cli import output
from threadkeep.cli.command import (
    After,
    Context,
    Exit,
    GroupId,
    Limit,
    User,
    Yes,
    command,
    confirm,
    found,
    group,
)
from threadkeep.errors import InvalidInputError
from threadkeep.pages import Page
from threadkeep.store.transfer.catalogue import has_data
from threadkeep.store.transfer.reports import CopyReport

app = group()
users = group("List and erase users.")


@command(users, "list")
def list_users(context: Context, limit: Limit = 50, after: After = None) -> None:
    """List the users who have any data."""
    page = context.store.users(limit=limit, after=after)
    context.list(Page((user.id for user in page), page.next), {"User": str})


@command(users, "erase")
def erase(context: Context, id: str, yes: Yes = False) -> None:
    """Erase everything that a user has."""
    erase_owner(context, "user", id, context.store.user(id).erase, yes)


def erase_owner(context: Context, kind: str, id: str, erase: Callable[[], bool], yes: bool) -> None:
    """Erase a user or a group, once that is confirmed."""
    confirm(f"erase everything of the {kind} {id!r}", yes)
    with output.progress("Erasing"):
        erased = found(erase(), f"{kind} {id!r}", f"{kind}s list", owned=False)
        context.show({"erased": erased}, f"Erased {id}.")


@command(app, "expire")
def expire(
    context: Context,
    days: Annotated[
        float | None,
        typer.Option(help="Keep this many days. Default: retention_days.", min=0, max=36_500),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    yes: Yes = False,
) -> None:
    """Erase every user's old messages, with all that was made from them."""
    age = context.file.retention if context.file else None
    if days is not None:
        age = None if math.isnan(days) else timedelta(days=days)
    if age is None:
        raise InvalidInputError("Give a number for --days, or set retention_days in agent.toml.")
    confirm(f"erase what was said over {age / timedelta(days=1):g} days ago", yes or dry_run)
    with output.progress("Expiring") as progress:
        report = context.store.expire(age, dry_run=dry_run, progress=progress)
    held = f" {report.held:,} old messages stay until their runs are decided." * bool(report.held)
    context.show(
        report,
        f"{'Would erase' if dry_run else 'Erased'} {report.messages:,} messages of "
        f"{report.sessions:,} sessions, {report.facts:,} unconfirmed facts, "
        f"{report.tool_results:,} large tool results and {report.checkpoints:,} checkpoints.{held}",
    )


@command(app, "export")
def export(
    context: Context,
    path: Path,
    user: Annotated[str | None, typer.Option("--user", "-u", help="Whose data.")] = None,
    group: GroupId = None,
    yes: Yes = False,
) -> None:
    """Write everything that a user or a group has to a zip file."""
    if (user is None) == (group is None):
        raise InvalidInputError("Give either --user or --group.")
    owner = context.store.group(group or "") if user is None else context.store.user(user)
    kind = "group" if user is None else "user"
    with context.store._resources.db.read() as tx:
        known = has_data(tx, owner.scope, mentions=True)
    found(known, f"{kind} {owner.id!r}", f"{kind}s list", owned=False)
    confirm(f"replace {path}", yes or not path.exists())
    with output.progress("Exporting") as progress:
        report = owner.export(path, progress=progress)
    context.show(
        report,
        f"Wrote {report.sessions} sessions, {report.messages} messages, {report.facts} facts, "
        f"{report.documents} documents and {report.artifacts} artifacts to {path}.",
    )


@command(app, "import", creates=True)
def import_file(
    context: Context, path: Annotated[Path, typer.Argument(exists=True)], user: User = None
) -> None:
    """Import an export, JSON Lines, or ChatGPT, Claude, mem0, LangGraph or OpenAI Agents data."""
    with output.progress("Importing") as progress:
        report = context.view(user).import_file(path, progress=progress)
    facts = f"{report.facts} facts"
    sessions = f"{report.messages} messages into {report.sessions} sessions"
    if report.format == "mem0":
        imported, kind = facts, "facts"
    else:
        imported, kind = f"{facts}, and {sessions}" if report.facts else sessions, "sessions"
    lines = [
        f"Imported {imported} ({report.format}); {report.unchanged} {kind} were there already.",
        *(f"Not imported: {name}" for name in report.skipped),
        *(f"{old} was taken, so it is now {new}." for old, new in report.renamed),
    ]
    context.show(report, "\n".join(lines))


def _show_copy(context: Context, report: CopyReport) -> None:
    lines = [f"Copied and verified {report.rows:,} rows in {report.target}."]
    if report.external_blobs:
        lines.append(f"{report.external_blobs} artifacts' bytes are in a blob store.")
    if report.missing_blobs:
        lines.append(f"{report.missing_blobs} artifacts' bytes were missing from the blob store.")
    if report.cancelled_runs:
        lines.append(f"Cancelled in the copy, until resumed: {', '.join(report.cancelled_runs)}.")
    context.show(report, "\n".join(lines))


@command(app, "backup")
def backup(context: Context, path: Path, yes: Yes = False) -> None:
    """Write a snapshot of the whole database to a SQLite file. Safe while it is in use."""
    confirm(f"replace {path}", yes or not path.exists())
    with output.progress("Backing up") as progress:
        report = context.store.backup(path, progress=progress)
    _show_copy(context, report)


@command(app, "copy")
def copy(
    context: Context,
    target: str,
    target_blobs: Annotated[
        str | None, typer.Option("--target-blobs", help="The copy's blob store.", metavar="URL")
    ] = None,
) -> None:
    """Copy the whole database into an empty one, SQLite or PostgreSQL, and verify it."""
    with output.progress("Copying") as progress:
        report = context.store.copy(target, blobs=target_blobs, progress=progress)
    _show_copy(context, report)


@command(app, "reindex")
def reindex(context: Context) -> None:
    """Embed everything again with the chosen embedder, then switch to the new index."""
    with output.progress("Embedding") as progress:
        context.store.reindex(progress)
    status = context.store.index_status()
    context.show(status, f"The index has {status.items:,} items, embedded by {status.model}.")


@command(app, "doctor")
def doctor(
    context: Context,
    deep: Annotated[bool, typer.Option("--deep", help="Read every stored byte.")] = False,
) -> None:
    """Check integrity, the search index and stuck runs."""
    with output.progress("Checking") as progress:
        report = context.store.doctor(deep=deep, progress=progress)
    context.list(
        report.checks,
        {"Check": lambda c: c.name, "Status": lambda c: c.status, "Detail": lambda c: c.detail},
    )
    if not report.ok:
        raise typer.Exit(Exit.FAILED)
