"""Drives the run behind a handle on another thread."""

import logging
from dataclasses import dataclass, field

from threadkeep.agent import streaming
from threadkeep.agent.attendant import Attendant
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.streaming import Emit, StreamEvent
from threadkeep.awaiting import resolve
from threadkeep.errors import AgentChangedError, RunError, StorageUnavailableError, ThreadkeepError
from threadkeep.runs.commands import Command
from threadkeep.runs.queue import Standstill, Verdict
from threadkeep.store.handles import RunHandle
from threadkeep.store.replies import Reply, read_reply
from threadkeep.store.session import Session
from threadkeep.threads import sleep

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_log = logging.getLogger("threadkeep")


@dataclass(frozen=True)
class Background:
    spec: AgentSpec
    session: Session
    on_event: Emit | None
    _refusals: list[AgentChangedError] = field(default_factory=list)

    def submit(self, command: Command, start: bool) -> RunHandle:
        attendant = Attendant(self.spec, self.session, waiting=False)
        admitted = attendant.admit(command, start=start)
        if start and (self.on_event or admitted.verdict is not Standstill.SETTLED):
            self._start(attendant, admitted.run.id, admitted.verdict)
        resources = self.session.store.resources
        return RunHandle(resources, admitted.run.id, self, admitted.repeated)

    def carry_on(self, run_id: int) -> None:
        self._start(Attendant(self.spec, self.session, waiting=False), run_id, None)

    def with_output(self, reply: Reply) -> Reply:
        return self.spec.with_output(reply)

    def raise_if_refused(self) -> None:
        if self._refusals:
            raise self._refusals.pop()

    def _tell(self, event: StreamEvent) -> None:
        try:
            resolve(self.on_event and self.on_event(event))
        except Exception:
            _log.exception("An on_event listener failed.")

    def _start(self, attendant: Attendant, run_id: int, verdict: Verdict | None) -> None:
        def attend(emit: Emit | None = None) -> Reply:
            claim, pause = verdict, _FIRST_PAUSE
            while True:
                try:
                    return attendant.attend(run_id, claim, emit)
                except StorageUnavailableError as error:
                    _log.warning("A submitted run is waiting for the database: %s", error)
                    sleep(pause)
                    claim, pause = None, min(pause * 2, _LONGEST_PAUSE)
                    if emit is not None:
                        emit(StreamEvent("retry"))
                except ThreadkeepError as error:
                    reply = read_reply(self.session.store.resources, run_id)
                    if not isinstance(error, RunError) and reply.state != "failed":
                        raise
                    _log.warning("%s failed: %s", reply.run_id, error)
                    return reply

        def work() -> None:
            try:
                if self.on_event is None:
                    attend()
                else:
                    streaming.report(attend, self._tell)
            except ThreadkeepError as error:
                if isinstance(error, AgentChangedError):
                    self._refusals.append(error)
                _log.warning("A submitted run stopped: %s", error)
            except Exception:
                _log.exception("A submitted run stopped.")

        self.session.store.resources.runtime.start(work)
