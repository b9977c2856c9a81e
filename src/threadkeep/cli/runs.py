"""`threadkeep runs` and `threadkeep audit`."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

import msgspec
import typer

from threadkeep.cli import output
from threadkeep.cli.chat import finish, print_reply
from threadkeep.cli.command import After, Context, Exit, Limit, User, Yes, command, confirm, group
from threadkeep.errors import InvalidInputError
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.records import RunState
from threadkeep.store.runs import RunHandle

app = group("Follow runs, and decide what they wait for.")
audit = group("Check the audit chains.")

Call = Annotated[str | None, typer.Option(help="Which pending call, if there are several.")]
Digest = Annotated[str | None, typer.Option(help="Refuse unless the arguments have this digest.")]
By = Annotated[str | None, typer.Option(help="Who decides, for the audit.")]
InSession = Annotated[str | None, typer.Option("--session", "-s", help="Only this session.")]

_PENDING: dict[str, Callable[[PendingAction], object]] = {
    "Call": lambda call: call.id,
    "Needs": lambda call: call.kind,
    "Tool": lambda call: call.tool,
    "Arguments": lambda call: output.compact(call.arguments),
    "Question": lambda call: call.question,
    "Digest": lambda call: call.digest,
}


@command(app, "list")
def list_runs(
    context: Context,
    user: User = None,
    session: InSession = None,
    state: RunState | None = None,
    unfinished: Annotated[bool, typer.Option("--unfinished")] = False,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List runs."""
    owner = context.store if user is None else context.store.user(user)
    runs = owner.runs if session is None else owner.session(session).runs
    context.list(
        runs.list(state=state, unfinished=unfinished, limit=limit, after=after),
        {
            "Run": lambda run: run.id,
            "State": lambda run: run.state + (" (stranded)" if run.stranded else ""),
            "Agent": lambda run: run.agent,
            "User": lambda run: run.user,
            "Session": lambda run: run.session_id,
            "Tokens": lambda run: run.usage.total_tokens,
            "Created": lambda run: run.created_at,
        },
    )


@command(app, "show")
def show(context: Context, run_id: str) -> None:
    """Show how a run stands, and the calls that it waits for."""
    handle = context.store.runs.get(run_id)
    info, pending = handle.info(), handle.pending()
    text = f"{info.id} of {info.agent!r} in session {info.session_id!r}: {info.state}"
    context.show(
        {**msgspec.structs.asdict(info), "pending": pending}, f"{text}\n{info.error or ''}".strip()
    )
    if pending and not context.json:
        output.table(pending, _PENDING)


@command(app, "events")
def events(
    context: Context,
    run_id: str,
    after: Annotated[int, typer.Option(help="Start after this sequence number.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", help="Until it ends or pauses.")] = False,
) -> None:
    """Print a run's events, one a line."""
    for event in context.store.runs.get(run_id).events(after, follow=follow):
        data = output.compact(event if context.json else event.data)
        output.say(data if context.json else f"{event.sequence} {event.at:%X} {event.kind} {data}")


def _decide(context: Context, run_id: str, decision: Callable[[RunHandle], object]) -> None:
    decision(handle := context.store.runs.get(run_id))
    info = handle.info()
    hint = f" A worker will take it, or: threadkeep runs resume {run_id}"
    context.show(info, f"{run_id} is {info.state}." + (hint if info.state == "queued" else ""))


@command(app, "approve")
def approve(
    context: Context, run_id: str, call: Call = None, digest: Digest = None, by: By = None
) -> None:
    """Let a pending call run."""
    _decide(context, run_id, lambda run: run.approve(call, digest=digest, by=by))


@command(app, "deny")
def deny(context: Context, run_id: str, reason: str = "", call: Call = None, by: By = None) -> None:
    """Refuse a pending call."""
    _decide(context, run_id, lambda run: run.deny(call, reason=reason, by=by))


@command(app, "answer")
def answer(context: Context, run_id: str, text: str, call: Call = None, by: By = None) -> None:
    """Answer a tool's question."""
    _decide(context, run_id, lambda run: run.answer(text, call, by=by))


@command(app, "reconcile")
def reconcile(
    context: Context,
    run_id: str,
    result: str,
    failed: Annotated[bool, typer.Option("--failed", help="It did not take effect.")] = False,
    call: Call = None,
    by: By = None,
) -> None:
    """Supply the result of a call whose outcome is unknown."""
    _decide(context, run_id, lambda run: run.reconcile(result, call, is_error=failed, by=by))


@command(app, "retry")
def retry(
    context: Context, run_id: str, call: Call = None, by: By = None, yes: Yes = False
) -> None:
    """Have a call whose outcome is unknown run again."""
    confirm("repeat a call that may already have taken effect", yes)
    _decide(context, run_id, lambda run: run.retry(call, by=by))


@command(app, "cancel")
def cancel(context: Context, run_id: str, yes: Yes = False) -> None:
    """End a run now, and free its session."""
    confirm(f"cancel {run_id}", yes)
    _decide(context, run_id, RunHandle.cancel)


@command(app, "resume")
def resume(
    context: Context,
    run_id: str,
    allow_changes: Annotated[bool, typer.Option(help="Even if the agent has changed.")] = False,
) -> None:
    """Continue a run here, with the agent file's agent."""
    project = context.project()
    agent = project.agent(project.store.runs.get(run_id).info().agent)
    print_reply(context, reply := agent.resume(run_id, allow_changes=allow_changes))
    finish(reply)


@command(app, "prune")
def prune(
    context: Context,
    days: Annotated[float, typer.Option(help="Keep those of this many days.", min=0, max=36_500)],
    yes: Yes = False,
) -> None:
    """Remove old finished runs. Their messages, events and receipts stay."""
    if math.isnan(days):
        raise InvalidInputError("--days must be a number.")
    confirm(f"remove the runs that finished over {days:g} days ago", yes)
    count = context.store.runs.prune(timedelta(days=days))
    context.show({"pruned": count}, f"Removed {count} runs.")


@command(audit, "verify")
def verify(
    context: Context,
    user: User = None,
    session: InSession = None,
    head: Annotated[str | None, typer.Option(help="An earlier head, to find a cut tail.")] = None,
) -> None:
    """Look for edits and gaps. A signed chain needs THREADKEEP_AUDIT_KEY."""
    view = context.view(user)
    if session is not None:
        reports = [view.session(session).verify_audit(head)]
    elif head is not None:
        raise InvalidInputError("A head belongs to one session. Add --session.")
    else:
        reports, listed = [], view.sessions(archived=None)
        with output.progress("Verifying") as progress:
            for done, info in enumerate(listed):
                progress(done, len(listed))
                reports.append(context.view(info.user).session(info.id).verify_audit())
    context.list(
        reports,
        {
            "Session": lambda report: report.session_id,
            "User": lambda report: report.user,
            "Events": lambda report: report.events,
            "Result": lambda report: report.problem or "ok",
            "Head": lambda report: report.head,
        },
    )
    if not all(report.ok for report in reports):
        raise typer.Exit(Exit.FAILED)
