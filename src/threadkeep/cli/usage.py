"""`threadkeep usage` and `threadkeep metrics`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from threadkeep.cli import output
from threadkeep.cli.command import Context, command, group
from threadkeep.store.usage import PricedUsage

app = group()

_UNNAMED = {"model": "(not recorded)", "user": "(none, or erased)", "day": ""}


@command(app, "usage")
def usage(
    context: Context,
    user: Annotated[str | None, typer.Option("--user", "-u", help="Default: everyone.")] = None,
    since: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    until: Annotated[datetime | None, typer.Option(help="In UTC, and not included.")] = None,
    by: Literal["model", "day", "user"] = "model",
) -> None:
    """Show tokens and cost by model, day or user."""
    report = context.view(user).usage(since=_in_utc(since), until=_in_utc(until))
    if context.json:
        output.print_json(report)
        return
    parts = getattr(report, f"by_{by}").items()
    output.table(
        [*((str(name) or _UNNAMED[by], part) for name, part in parts), ("Total", report)],
        {
            by.title(): lambda row: row[0],
            "Requests": lambda row: row[1].requests,
            "Input": lambda row: row[1].input_tokens,
            "Cached": lambda row: row[1].cached_tokens,
            "Output": lambda row: row[1].output_tokens,
            "Cost": lambda row: _cost(row[1]),
        },
    )


def _in_utc(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(tzinfo=UTC)


def _cost(usage: PricedUsage) -> str:
    known = f"${usage.known_cost:,.4f}"
    if usage.cost is not None:
        return known
    return f"{known} + unknown" if usage.known_cost else "unknown"


@command(app, "metrics")
def metrics(context: Context) -> None:
    """Print what waits in the database, in Prometheus's format. A server counts its turns too."""
    from threadkeep.metrics import Metrics

    print(Metrics(context.store).text(), end="")
