"""`threadkeep init`: writes a small working project."""

import shutil
from pathlib import Path
from typing import Annotated, Literal

import typer

from threadkeep.cli import output
from threadkeep.cli.command import group, reporting_errors
from threadkeep.errors import ConflictError

app = group()
_TEMPLATES = Path(__file__).with_name("templates")


@app.command("init")
def init(
    folder: Path,
    template: Annotated[Literal["chat", "rag", "approval", "api"], typer.Option()] = "chat",
) -> None:
    """Write a project that runs offline at once."""
    source = _TEMPLATES / template
    names = [path.name for path in source.iterdir() if path.name != "__pycache__"]
    with reporting_errors():
        if taken := [name for name in names if (folder / name).exists()]:
            raise ConflictError(f"{folder} already has {', '.join(taken)}. Name another folder.")
        shutil.copytree(
            source,
            folder,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
        output.say(f"Wrote the {template} project to {folder}. Its README.md says how to run it.")
