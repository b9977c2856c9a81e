"""Drives the run behind a handle on another thread."""

import logging
from dataclasses import dataclass

from threadkeep.agent import streaming
from threadkeep.agent.attendant import Attendant
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.streaming import Emit
from threadkeep.errors import RunError, ThreadkeepError
from threadkeep.runs.commands import Command
from threadkeep.runs.queue import Standstill, Verdict
from threadkeep.store.handles import RunHandle
from threadkeep.store.replies import Reply, read_reply
from threadkeep.store.session import Session

_log = logging.getLogger("threadkeep")


@dataclass(frozen=True)
class Background:
    spec: AgentSpec
    session: Session
    on_event: Emit | None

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

    def _start(self, attendant: Attendant, run_id: int, verdict: Verdict | None) -> None:
        def attend(emit: Emit | None = None) -> Reply:
            try:
                return attendant.attend(run_id, verdict, emit)
            except RunError as error:
                _log.warning("%s failed: %s", error.run_id, error)
                return read_reply(self.session.store.resources, run_id)

        def work() -> None:
            try:
                if self.on_event is None:
                    attend()
                else:
                    streaming.report(attend, self.on_event)
            except ThreadkeepError as error:
                _log.warning("A submitted run stopped: %s", error)
            except Exception:
                _log.exception("A submitted run stopped.")

        self.session.store.resources.runtime.start(work)
