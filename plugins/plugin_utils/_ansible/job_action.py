"""What the actions that run jobs on a node share."""

from __future__ import annotations

import contextlib
import time
from typing import cast

from ansible.errors import AnsibleError

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from ...module_utils._contracts.jobs import JobCall, JobRequest, JobStatus, Outcome, ProofRequest, Ticket
from .._plan.node_files import agent_path
from .._plan.outcome import NodeOutcome
from .._reports.deploy import after_a_failure
from .._reports.progress import ProgressLines
from .._settings.secrets import for_job
from .action import SURVIVORS, FleetAction, ModuleCrashError
from .run import NODES, PROGRAMS, outcomes

POLL_SECONDS = 20
RECONNECT_SECONDS = 120


class JobAction(FleetAction):
    def start(self, kind: str, request: JobRequest, ticket: Ticket | None = None, ends: str = "") -> str:
        node = NODES[self.host]
        # Limits vary with the load, so they are not part of a job's name.
        # A release depends on secrets too, so no other run may join it.
        name = f"{kind}-{digest([{**request, 'limits': None}, self._task._uuid if kind == 'release' else None])}"
        secrets = for_job(kind, PROGRAMS.get(self.host) or [])
        if ticket:
            secrets["ticket"] = ticket
        # No retry: a node that is off before its job starts is unreachable, and must not delay the others.
        call = JobCall(name=name, start=request, agent=str(agent_path(node.state["agents"])), wait=0)
        self.call("_job", {**call, "ends": ends} if ends else call, secrets)
        return name

    def wait(self, name: str, beside: str = "") -> Outcome:
        seen, call = None, JobCall(name=name, wait=POLL_SECONDS)
        if beside:
            call["beside"] = beside
        lines = ProgressLines(is_complete=self._display.verbosity > 0)
        while (status := self._poll({**call, "seen": seen}))["outcome"] is None:
            seen = status["progress"]
            if seen and lines.is_due(seen, time.monotonic()):
                self.say(seen)
        return status["outcome"]

    def failure(self, message: str, kind: str = "", outcome: NodeOutcome | None = None) -> FleetError:
        """`kind` is that of the error which has caused it."""
        outcome = outcome or outcomes([self.host])[self.host]
        if self.playbook or "_llama_step" in self.variables:  # a play of the user's own has no report
            self._note_survivors(outcome)
        return FleetError(after_a_failure(message, kind, bool(NODES[self.host].lock), outcome.keeps_old_keys))

    def _note_survivors(self, outcome: NodeOutcome) -> None:
        """Ask the node which of its releases answer now. If it cannot tell, the report claims nothing."""
        running = [server for server in outcome.servers if server.installed and server.endpoint.state != "stopped"]
        with contextlib.suppress(AnsibleError, ModuleCrashError, FleetError):
            names = dict.fromkeys(server.instance for server in running)
            SURVIVORS[self.host] = [name for name in names if self._answers(name)]

    def _answers(self, instance: str) -> bool:
        outcome = self.wait(self.start("proof", ProofRequest(instances=[instance])))
        if "error" in outcome and "error_kind" not in outcome:
            raise FleetError(outcome["error"])  # the job was lost, which says nothing of the server
        return "error" not in outcome

    def _poll(self, request: JobCall) -> JobStatus:
        """The job continues without the connection, so wait for a lost connection to return."""
        deadline = None
        while True:
            try:
                return cast(JobStatus, self.call("_job", request))
            except (AnsibleError, ModuleCrashError) as error:
                if isinstance(error, ModuleCrashError) and "Traceback" in str(error.result):
                    raise
                if deadline is None:
                    deadline = time.monotonic() + RECONNECT_SECONDS
                    self.say(f"lost the connection, and will keep trying for {RECONNECT_SECONDS // 60} minutes")
                elif time.monotonic() > deadline:
                    raise FleetError(
                        f"The node stopped answering: {error}\nIf the node is still running, the job continues there. "
                        "Run the playbook again when it is back."
                    ) from None
                self._connection._shell.tmpdir = None  # a reboot may have deleted it
                time.sleep(2)
