"""`threadkeep sessions`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from threadkeep.cli import output
from threadkeep.cli.command import After, Context, Limit, User, Yes, command, confirm, found, group
from threadkeep.messages import File, Message, ToolCall
from threadkeep.store.session import Session

app = group("List, read, fork, archive and delete conversations.")


def _existing(context: Context, id: str, user: str | None) -> Session:
    session = context.view(user).session(id)
    found(session.info(), f"session {id!r}", "sessions list")
    return session


@command(app, "list")
def list_sessions(
    context: Context,
    user: User = None,
    archived: Annotated[bool, typer.Option("--archived", help="List those instead.")] = False,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List sessions, most recently written first."""
    context.list(
        context.view(user).sessions(archived=archived, limit=limit, after=after),
        {
            "Session": lambda info: info.id,
            "User": lambda info: info.user,
            "Revision": lambda info: info.revision,
            "Tokens": lambda info: info.usage.total_tokens,
            "Updated": lambda info: info.updated_at,
            "Private": lambda info: info.private,
        },
    )


@command(app, "show")
def show(
    context: Context,
    id: str,
    user: User = None,
    last: Annotated[int | None, typer.Option(help="Only this many messages.", min=0)] = None,
) -> None:
    """Print a transcript."""
    entries = _existing(context, id, user).entries(last)
    if context.json:
        output.print_json(
            [{"position": e.position, **msgspec.structs.asdict(e.message)} for e in entries]
        )
    elif entries:
        output.say("\n".join(f"{entry.position} {_line(entry.message)}" for entry in entries))


def _line(message: Message) -> str:
    pieces = [message.text] if message.text else []
    for part in message.parts:
        if isinstance(part, ToolCall):
            pieces.append(f"({part.name} {output.compact(part.arguments)})")
        elif isinstance(part, File):
            pieces.append(f"({part.name or part.mime_type})")
    speaker = message.role + (f" {message.name}" if message.name else "")
    # Indenting keeps a message's own lines from passing for other messages.
    return f"{speaker}: {' '.join(pieces)}".replace("\n", "\n    ")


@command(app, "context")
def show_context(
    context: Context,
    id: str,
    user: User = None,
    at: Annotated[int | None, typer.Option(help="The position of a response.")] = None,
) -> None:
    """Show what the model saw for a response: by default, the latest."""
    report = _existing(context, id, user).context.report(at)
    context.show(report, report)


@command(app, "fork")
def fork(
    context: Context,
    id: str,
    new_id: Annotated[str | None, typer.Argument()] = None,
    user: User = None,
    at: Annotated[int | None, typer.Option(help="How many messages it starts with.")] = None,
) -> None:
    """Start a new session from an existing one."""
    forked = _existing(context, id, user).fork(new_id, at)
    context.show(forked.info(), forked.id)


@command(app, "archive")
def archive(context: Context, id: str, user: User = None) -> None:
    """Hide a session from listings, and keep its history."""
    (session := _existing(context, id, user)).archive()
    context.show(session.info(), f"Archived {id}.")


@command(app, "unarchive")
def unarchive(context: Context, id: str, user: User = None) -> None:
    """Bring an archived session back."""
    (session := _existing(context, id, user)).unarchive()
    context.show(session.info(), f"Unarchived {id}.")


@command(app, "private")
def private(
    context: Context,
    id: str,
    user: User = None,
    off: Annotated[bool, typer.Option("--off", help="Put it back into memory.")] = False,
) -> None:
    """Take a session's turns out of what other sessions recall."""
    (session := _existing(context, id, user)).set_private(not off)
    context.show(session.info(), f"{id} is {'no longer' if off else 'now'} private.")


@command(app, "state")
def state(context: Context, id: str, user: User = None) -> None:
    """Print a session's key-value state."""
    output.print_json(_existing(context, id, user).state.all())


@command(app, "save")
def save(context: Context, id: str, path: Path, user: User = None, yes: Yes = False) -> None:
    """Write a session to a JSON file, which `threadkeep import` reads."""
    session = _existing(context, id, user)
    confirm(f"replace {path}", yes or not path.exists())
    session.save(path)
    context.show({"path": path}, f"Saved {id} to {path}.")


@command(app, "delete")
def delete(context: Context, id: str, user: User = None, yes: Yes = False) -> None:
    """Erase a session with its state, artifacts and runs."""
    session = _existing(context, id, user)
    confirm(f"erase the session {id!r}", yes)
    context.show({"deleted": session.delete()}, f"Erased {id}.")
