"""`threadkeep docs`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from threadkeep.cli import output
from threadkeep.cli.command import (
    After,
    Context,
    Exit,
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
from threadkeep.errors import InvalidInputError
from threadkeep.knowledge.drafts import DEFAULT_NAMESPACE

app = group("Add, search and erase documents.")


@command(app, "add", creates=True)
def add(
    context: Context,
    paths: Annotated[list[Path] | None, typer.Argument(help="Default: the agent file's.")] = None,
    user: User = None,
    group: GroupId = None,
    namespace: str = DEFAULT_NAMESPACE,
    metadata: Metadata = None,
    sync: Annotated[bool, typer.Option("--sync", help="Also remove what has gone.")] = False,
    password: Annotated[
        str | None, typer.Option(help="Opens PDFs.", envvar="THREADKEEP_PDF_PASSWORD")
    ] = None,
) -> None:
    """Add files and folders. What is unchanged is skipped."""
    placed = (user, group, metadata, namespace) != (None, None, None, DEFAULT_NAMESPACE)
    if not paths and (context.file is None or placed):
        raise InvalidInputError("Name a file or a folder to add.")
    with output.ingest_progress() as progress:
        reports = [] if paths else context.project().sync_documents(progress)
        for path in paths or ():
            reports.append(
                context.owner(user, group).knowledge.add(
                    path,
                    namespace=namespace,
                    metadata=json_object(metadata, "--metadata"),
                    sync=sync,
                    password=password,
                    progress=progress,
                )
            )
    if not reports:
        raise InvalidInputError("Name a file or a folder to add, or set `documents` in agent.toml.")
    context.show(reports, "\n".join(map(str, reports)))
    if any(report.failed for report in reports):
        raise typer.Exit(Exit.FAILED)


@command(app, "list")
def list_documents(
    context: Context,
    user: User = None,
    group: GroupId = None,
    namespace: str | None = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List documents by id."""
    context.list(
        context.owner(user, group).knowledge.list(namespace=namespace, limit=limit, after=after),
        {
            "Id": lambda document: document.id,
            "Namespace": lambda document: document.namespace,
            "Version": lambda document: document.version,
            "Chunks": lambda document: document.chunks,
            "Stored": lambda document: document.created_at,
        },
    )


@command(app, "search")
def search(
    context: Context,
    query: str,
    user: User = None,
    group: GroupId = None,
    k: Top = 10,
    mode: Literal["hybrid", "keyword", "vector"] = "hybrid",
    namespace: str | None = None,
    where: Where = None,
    explain: Explain = False,
) -> None:
    """Search the documents that an agent would: the app's, the user's and their groups'."""
    hits = context.owner(user, group).knowledge.search(
        query,
        k,
        mode=mode,
        namespace=namespace,
        where=json_object(where, "--where"),
        shared=True,
        explain=explain,
    )
    context.list(hits, output.hit_columns(explain))


@command(app, "show")
def show(
    context: Context,
    id: str,
    user: User = None,
    group: GroupId = None,
    namespace: str = DEFAULT_NAMESPACE,
    version: int | None = None,
) -> None:
    """Print a document's text, as it was read."""
    knowledge = context.owner(user, group).knowledge
    document = found(
        knowledge.get(id, version, namespace=namespace), f"document {id!r}", "docs list"
    )
    context.show(document, document.text)


@command(app, "delete")
def delete(
    context: Context,
    id: str,
    user: User = None,
    group: GroupId = None,
    namespace: str = DEFAULT_NAMESPACE,
    erase: Annotated[bool, typer.Option("--erase", help="Also from old runs.")] = False,
    yes: Yes = False,
) -> None:
    """Take a document out of search. Old runs keep their citations, unless it is erased."""
    knowledge = context.owner(user, group).knowledge
    found(knowledge.versions(id, namespace=namespace), f"document {id!r}", "docs list")
    confirm(f"{'erase' if erase else 'delete'} the document {id!r}", yes)
    done = (knowledge.erase if erase else knowledge.delete)(id, namespace=namespace)
    context.show({"deleted": done}, f"{'Erased' if erase else 'Deleted'} {id}.")
