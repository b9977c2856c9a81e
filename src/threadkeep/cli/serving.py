"""`threadkeep serve`, and the tokens that it asks for."""

from typing import Annotated

import typer

from threadkeep import limits
from threadkeep.cli import output
from threadkeep.cli.command import After, Context, Limit, command, group
from threadkeep.extras import needs_extra

app = group()
tokens = group("The tokens of the HTTP API.")

Whose = Annotated[str | None, typer.Option("--user", "-u", help="The user whom it is bound to.")]


@command(app, "serve", creates=True)
def serve(
    context: Context,
    port: Annotated[int, typer.Option(help="0 takes any free one.", min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    model: Annotated[str | None, typer.Option(help="Replaces each agent's own.")] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name to answer to, besides localhost.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="Another site whose pages may call the API.")
    ] = None,
    inspector: Annotated[bool, typer.Option(help="Serve the inspector.")] = True,
    work: Annotated[bool, typer.Option(help="Also finish queued and abandoned runs.")] = True,
    max_body_bytes: Annotated[int, typer.Option(min=1)] = limits.HTTP_BODY_BYTES,
    max_queued: Annotated[int, typer.Option(help="Unfinished turns a session.", min=1)] = 20,
    max_turns: Annotated[int, typer.Option(help="Turns under way in all.", min=1)] = 1000,
    grace: Annotated[float, typer.Option(help="Seconds for turns to end at shutdown.")] = 20,
) -> None:
    """Serve the HTTP API and the inspector. The first start prints an admin's token."""
    with needs_extra("server", "threadkeep serve"):
        from threadkeep.server import create_app, hosting

    listener = context.closing.enter_context(hosting.listen(host, port))
    project = context.project(model)
    api = create_app(
        project,
        hosts=[host, *(allow_host or ())],
        origins=allow_origin or (),
        inspector=inspector,
        work=work,
        max_body_bytes=max_body_bytes,
        max_queued=max_queued,
        max_turns=max_turns,
        grace=grace,
    )
    with output.ingest_progress() as progress:
        for report in project.sync_documents(progress):
            output.warn(f"Documents: {report}")
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    lines = [f"Serving {', '.join(project.agents)} at {url}"]
    if token := project.store.tokens.create_first():
        lines.append(f"The admin's token, shown only this once: {token.secret}")
        lines += [f"Open the inspector: {url}/#token={token.secret}"] * inspector
    else:
        lines.append("For another token: threadkeep tokens create --admin")
    context.show({"url": url, "token": token and token.secret}, "\n".join(lines))
    hosting.run(api, listener)


@command(tokens, "create", creates=True)
def create(
    context: Context,
    user: Whose = None,
    admin: Annotated[bool, typer.Option("--admin", help="It reaches everything.")] = False,
    label: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    may_approve: Annotated[
        bool, typer.Option("--may-approve", help="The user may approve their own calls.")
    ] = False,
    days: Annotated[float | None, typer.Option(help="Default: until it is revoked.")] = None,
) -> None:
    """Make a token for --user or --admin, and print it this once."""
    life = None if days is None else days * 86_400
    token = context.store.tokens.create(
        user, admin=admin, label=label, may_approve=may_approve, expires_in=life
    )
    context.show(token, token.secret)


@command(tokens, "list")
def list_tokens(
    context: Context, user: Whose = None, limit: Limit = 100, after: After = None
) -> None:
    """List tokens, without their secrets."""
    context.list(
        context.store.tokens.list(user, limit=limit, after=after),
        {
            "Id": lambda token: token.id,
            "User": lambda token: token.user,
            "Admin": lambda token: token.user is None,
            "Approves": lambda token: token.may_approve,
            "Label": lambda token: token.label,
            "Created": lambda token: token.created_at,
            "Expires": lambda token: token.expires_at,
            "Revoked": lambda token: token.revoked_at,
        },
    )


@command(tokens, "revoke")
def revoke(context: Context, id: str) -> None:
    """Refuse a token from its next request on. Its id is in the list."""
    token = context.store.tokens.revoke(id)
    context.show(token, f"Revoked {token.id}.")
