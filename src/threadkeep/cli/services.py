"""The commands that keep running: the server with its tokens, the worker and the MCP server."""

import signal
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.agent.config import import_object
from threadkeep.cli import output
from threadkeep.cli.command import After, Context, Limit, command, group
from threadkeep.errors import ConfigError
from threadkeep.extras import needs_extra
from threadkeep.store.app import Store
from threadkeep.threads import Task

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
        from threadkeep.server import create_app, daemon

    listener = context.closing.enter_context(daemon.listen(host, port))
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
    daemon.run(api, listener)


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
    group: Annotated[list[str] | None, typer.Option(help="A group that it lets them read.")] = None,
    write_group: Annotated[
        list[str] | None, typer.Option(help="One that it lets them change.")
    ] = None,
) -> None:
    """Make a token for --user or --admin, and print it this once."""
    life = None if days is None else days * 86_400
    token = context.store.tokens.create(
        user,
        admin=admin,
        label=label,
        may_approve=may_approve,
        expires_in=life,
        groups=group or (),
        write_groups=write_group or (),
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
            "Groups": lambda token: ", ".join(sorted({*token.groups, *token.write_groups})),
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


@command(app, "worker", creates=True)
def worker(
    context: Context,
    target: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:AGENT]", help="Default: the agent file's agents."),
    ] = None,
    concurrency: Annotated[int, typer.Option(help="Runs at once, for each agent.", min=1)] = 8,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Stop when none is left.")
    ] = False,
    metrics_port: Annotated[
        int | None, typer.Option(help="Serve its metrics on this port, with no token.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for that.")] = "127.0.0.1",
) -> None:
    """Take queued and abandoned runs. On Ctrl-C or SIGTERM it finishes those in hand."""
    agents, stop = _agents(context, target), threading.Event()

    def wind_down(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        output.warn("Finishing the runs in hand. Press Ctrl-C again to leave them.")

    def store_of(agent: Agent) -> Store:
        return context.store if context.db or agent.store is None else agent.store

    def start(agent: Agent) -> Task[int]:
        store = store_of(agent)
        return Task(
            lambda: agent.work(store, concurrency=concurrency, until_idle=until_idle, stop=stop),
            lambda task: stop.set() if task.error else None,
        )

    if metrics_port is not None:
        from threadkeep.metrics import Metrics

        context.closing.enter_context(closing(Metrics(store_of(agents[0])))).serve(
            metrics_port, metrics_host
        )
    for number in (signal.SIGINT, signal.SIGTERM):
        context.closing.callback(signal.signal, number, signal.signal(number, wind_down))
    tasks = [start(agent) for agent in agents]
    output.warn(f"Working for: {', '.join(agent.name for agent in agents)}")
    try:
        count = sum(task.result() for task in tasks)
    finally:
        for task in tasks:
            task.cancellation.request()
            task.wait()
    context.show({"runs": count}, f"Drove {count} runs.")


def _agents(context: Context, target: str | None) -> list[Agent]:
    if target is not None and target.lower().endswith(".toml"):
        context.config, target = Path(target), None
    if target is None:
        if context.file is None:
            raise ConfigError("Name an agent as MODULE:AGENT, or an agent file with --config.")
        return list(context.project().agents.values())
    agent = import_object(target, Path.cwd())
    if not isinstance(agent, Agent):
        raise ConfigError(f"{target} is a {type(agent).__name__}, not an Agent.")
    return [agent]


@command(app, "mcp", creates=True)
def mcp(
    context: Context,
    user: Annotated[str, typer.Option("--user", "-u", help="The one user whom it serves.")],
    project: Annotated[
        str | None, typer.Option(help="A group whose facts and documents it also reads and writes.")
    ] = None,
) -> None:
    """Serve one user's memory and documents to an MCP client, over stdio."""
    from threadkeep.integrations.mcp import serve

    serve(context.store, context.store.user(user).id, project=project)
