"""What the actions that run jobs on a node share."""

from __future__ import annotations

import time
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._base.errors import FleetError
from ...module_utils._base.files import digest
from .._reports.deploy import OLD_KEYS, keeps_old_keys
from .._settings.secrets import by_instance
from .action import FleetAction, ModuleCrashError

POLL_SECONDS = 20
RECONNECT_SECONDS = 120


class JobAction(FleetAction):
    def start(self, kind: str, request: dict[str, Any], **more_secrets: Any) -> str:
        # Limits follow the load, and make no other job. A release depends on secrets too, so no other run may join it.
        name = f"{kind}-{digest([{**request, 'limits': None}, self._task._uuid if kind == 'release' else None])}"
        secrets = {**by_instance(kind, self.read_settings()[0]), **more_secrets}
        # Not patiently: a node that is off before its job starts is unreachable, and holds up no other.
        self.call("_job", {"name": name, "start": request, "wait": 0}, secrets)
        return name

    def wait(self, name: str) -> dict[str, Any]:
        seen = None
        while not (outcome := self._poll({"name": name, "wait": POLL_SECONDS, "seen": seen})).pop("finished"):
            if outcome["progress"] != seen:
                seen = outcome["progress"]
                self.say(seen)
        return outcome

    def failure(self, message: str) -> FleetError:
        rotating = keeps_old_keys(self.variables.get("_llama_plan") or {}, {})
        return FleetError(message + (f"\n{OLD_KEYS}" if rotating else ""))

    def _poll(self, request: dict[str, Any]) -> dict[str, Any]:
        """The job does not need the link, so a link that drops is waited for."""
        deadline = None
        while True:
            try:
                return dict(self.call("_job", request))
            except (AnsibleError, ModuleCrashError) as error:
                if isinstance(error, ModuleCrashError) and "Traceback" in str(error.result):
                    raise
                if deadline is None:
                    deadline = time.monotonic() + RECONNECT_SECONDS
                    self.say(f"lost the connection, and will keep trying for {RECONNECT_SECONDS // 60} minutes")
                elif time.monotonic() > deadline:
                    raise FleetError(
                        f"The node stopped answering: {error}\nIf it is up, it carries on with the job by itself. "
                        "Run the playbook again when it is back."
                    ) from None
                self._connection._shell.tmpdir = None  # a restart may have taken it
                time.sleep(2)
