"""`threadkeep chat`: one turn, or a conversation."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from threadkeep.agent.agent import Agent, TurnOptions
from threadkeep.agent.events import StreamEvent
from threadkeep.cli import output
from threadkeep.cli.command import AgentName, Context, Exit, User, command, group, json_object
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError, RunError
from threadkeep.messages import File
from threadkeep.store.replies import Reply
from threadkeep.store.session import Session

app = group()


@command(app, "chat", creates=True)
def chat(
    context: Context,
    message: Annotated[str | None, typer.Argument(help="Leave it out to keep talking.")] = None,
    user: User = None,
    session: Annotated[
        str, typer.Option("--session", "-s", help="Which conversation.")
    ] = "default",
    docs: Annotated[list[Path] | None, typer.Option(help="A file or folder to add first.")] = None,
    model: Annotated[
        str | None, typer.Option(help="Default: THREADKEEP_MODEL or extractive")
    ] = None,
    agent: AgentName = None,
    attach: Annotated[list[Path] | None, typer.Option(help="A file to send along.")] = None,
    command_id: Annotated[str | None, typer.Option(help="Makes the turn happen once.")] = None,
    recall: Annotated[
        str | None, typer.Option(help='"off", or JSON options such as {"namespaces": "billing"}.')
    ] = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Let the message withdraw a pending approval.")
    ] = False,
    why: Annotated[bool, typer.Option("--why", help="Show what the model saw.")] = False,
) -> None:
    """Talk to an agent that remembers."""
    files = [File.from_path(path) for path in attach or ()]
    if message is None and (files or command_id):
        raise InvalidInputError("--attach and --command-id go with a message.")
    options = TurnOptions(
        recall=False if recall == "off" else json_object(recall, "--recall"),
        if_paused="withdraw" if withdraw else None,
    )
    project = context.project(model)
    chosen, view = project.agent(agent), context.view(user)
    conversation = view.session(session)
    with output.ingest_progress() as progress:
        reports = project.sync_documents(progress)
        reports += [view.knowledge.add(path, progress=progress) for path in docs or ()]
    for report in reports:
        for problem in [*(failure.message for failure in report.failed), *report.warnings]:
            output.warn(f"warning: {problem}")
    if message is None:
        _converse(context, chosen, conversation, options, why)
        return
    options |= TurnOptions(session=conversation, files=files, command_id=command_id)
    finish(_turn(context, chosen, message, options, why))


def _converse(
    context: Context, agent: Agent, session: Session, options: TurnOptions, why: bool
) -> None:
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401 - gives input() its line editing

        output.warn(f"{agent.model.name}, session {session.id!r}. Ctrl-D or /quit ends it.")
    reply = None
    while True:
        if interactive:
            with _carrying_on():
                _ask_for_approvals(context, agent, session, why)
        try:
            text = input("> " if interactive else "")
        except EOFError:
            break
        if text.strip() in ("/quit", "/exit"):
            break
        if text.strip():
            with _carrying_on() if interactive else nullcontext():
                reply = _turn(context, agent, text, {**options, "session": session}, why)
    if reply is not None and not interactive:
        finish(reply)


@contextmanager
def _carrying_on() -> Iterator[None]:
    """A turn that fails or is interrupted does not end a conversation."""
    try:
        yield
    except (RunError, ConflictError, NotFoundError, KeyboardInterrupt) as error:
        output.warn(f"\nerror: {error}" if str(error) else "\nCancelled.")


def _ask_for_approvals(context: Context, agent: Agent, session: Session, why: bool) -> None:
    while (status := session.status()).state == "needs_approval" and status.pending:
        for call in [call for call in status.pending if call.kind == "approval"]:
            handle = session.runs.get(call.run_id)
            question = f"Allow {call.tool} {output.compact(call.arguments)}?"
            (handle.approve if typer.confirm(output.safe(question)) else handle.deny)(call)
        print_reply(context, agent.resume(str(status.run_id)), why)


def _turn(context: Context, agent: Agent, text: str, options: TurnOptions, why: bool) -> Reply:
    if context.json:
        reply = agent.run(text, **options)
    else:
        with closing(agent.stream(text, **options)) as events:
            reply = _print_stream(events)
    print_reply(context, reply, why, streamed=True)
    return reply


def _print_stream(events: Iterable[StreamEvent]) -> Reply:
    line_open = False
    for event in events:
        if line_open and event.kind not in ("text", "thinking"):
            output.say()
            line_open = False
        if event.kind == "text":
            output.say(event.text, end="")
            line_open = True
        elif event.call is not None:
            output.warn(f"({event.call.name} {output.compact(event.call.arguments)})")
        elif event.kind == "retry":
            output.warn("(starting that answer again)")
        elif event.reply is not None:
            return event.reply
    raise RunError("The stream ended without a reply.")


def print_reply(context: Context, reply: Reply, why: bool = False, streamed: bool = False) -> None:
    if context.json:
        output.print_json(reply)
        return
    if not (streamed and reply.state in ("succeeded", "over_budget")):
        output.say(reply.text)
    # The extractive model names its sources as it quotes them.
    if not any(cited.hit.source in reply.text for cited in reply.citations):
        for cited in reply.citations:
            output.say(f"  [{cited.number}] {cited.hit.source}")
    if why:
        output.say(reply.context)


def finish(reply: Reply) -> None:
    """Exit with a code that says how the run stands."""
    if reply.state.startswith("needs_"):
        output.warn(f"{reply.run_id} is waiting. See: threadkeep runs show {reply.run_id}")
        raise typer.Exit(Exit.WAITING)
    if reply.state != "succeeded":
        raise typer.Exit(Exit.FAILED)
