"""The `threadkeep` command. It mirrors the library, and has no logic of its own."""

import typer

from threadkeep.cli import (
    artifacts,
    chat,
    data,
    docs,
    groups,
    init,
    memory,
    runs,
    services,
    sessions,
    usage,
)
from threadkeep.cli.command import group

app = group("Durable sessions, memory, documents and runs for LLM agents.")
for commands in (chat.app, init.app, services.app, data.app, usage.app):
    app.add_typer(commands)
for name, commands in {
    "sessions": sessions.app,
    "memory": memory.app,
    "docs": docs.app,
    "artifacts": artifacts.app,
    "runs": runs.app,
    "audit": runs.audit,
    "users": data.users,
    "groups": groups.app,
    "tokens": services.tokens,
}.items():
    app.add_typer(commands, name=name)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"threadkeep {version('threadkeep')}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True),
) -> None:
    pass


def main() -> None:
    app(prog_name="threadkeep")
