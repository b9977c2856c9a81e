"""`threadkeep artifacts`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from threadkeep.artifacts import ArtifactInfo, Artifacts
from threadkeep.cli import output
from threadkeep.cli.command import After, Context, Limit, User, Yes, command, confirm, found, group

app = group("Save, list, fetch and delete versioned files.")

InSession = Annotated[str | None, typer.Option("--session", "-s", help="A session's own.")]

_COLUMNS: dict[str, Callable[[ArtifactInfo], object]] = {
    "Name": lambda info: info.name,
    "Version": lambda info: info.version,
    "Type": lambda info: info.mime_type,
    "Bytes": lambda info: info.size,
    "Saved": lambda info: info.created_at,
}


def _artifacts(context: Context, user: str | None, session: str | None) -> Artifacts:
    view = context.view(user)
    return view.artifacts if session is None else view.session(session).artifacts


@command(app, "save", creates=True)
def save(
    context: Context,
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    name: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
    mime_type: str | None = None,
    user: User = None,
    session: InSession = None,
) -> None:
    """Store a file as the next version of an artifact."""
    with output.progress("Saving"):
        info = _artifacts(context, user, session).save(name or path.name, path, mime_type=mime_type)
    context.show(info, f"Saved {info.name} version {info.version}.")


@command(app, "list")
def list_artifacts(
    context: Context,
    user: User = None,
    session: InSession = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List the latest version of each artifact."""
    context.list(_artifacts(context, user, session).list(limit=limit, after=after), _COLUMNS)


@command(app, "versions")
def versions(context: Context, name: str, user: User = None, session: InSession = None) -> None:
    """List every version of one artifact."""
    listed = _artifacts(context, user, session).versions(name)
    context.list(found(listed, f"artifact {name!r}", "artifacts list"), _COLUMNS)


@command(app, "get")
def get(
    context: Context,
    name: str,
    path: Path,
    version: int | None = None,
    user: User = None,
    session: InSession = None,
    yes: Yes = False,
) -> None:
    """Write an artifact to a file."""
    confirm(f"replace {path}", yes or not path.exists())
    with output.progress("Writing"):
        info = _artifacts(context, user, session).download(name, path, version)
    context.show(info, f"Wrote version {info.version} to {path}.")


@command(app, "delete")
def delete(
    context: Context, name: str, user: User = None, session: InSession = None, yes: Yes = False
) -> None:
    """Erase every version of an artifact."""
    artifacts = _artifacts(context, user, session)
    found(artifacts.info(name), f"artifact {name!r}", "artifacts list")
    confirm(f"erase every version of {name!r}", yes)
    context.show({"deleted": artifacts.delete(name)}, f"Erased {name}.")
