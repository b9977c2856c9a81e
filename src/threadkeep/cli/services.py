"""The commands that keep running: the worker and the MCP server."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from threadkeep.agent.agent import Agent
from threadkeep.agent.importing import import_object
from threadkeep.cli import output
from threadkeep.cli.command import Context, command, group
from threadkeep.errors import ConfigError
from threadkeep.threads import Task

app = group()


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
) -> None:
    """Take queued and abandoned runs. On Ctrl-C or SIGTERM it finishes those in hand."""
    agents, stop = _agents(context, target), threading.Event()

    def wind_down(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        output.warn("Finishing the runs in hand. Press Ctrl-C again to leave them.")

    def start(agent: Agent) -> Task[int]:
        store = context.store if context.db or agent.store is None else agent.store
        return Task(
            lambda: agent.work(store, concurrency=concurrency, until_idle=until_idle, stop=stop),
            lambda task: stop.set() if task.error else None,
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
) -> None:
    """Serve one user's memory and documents to an MCP client, over stdio."""
    from threadkeep.integrations.mcp import serve

    serve(context.store, context.store.user(user).id)
