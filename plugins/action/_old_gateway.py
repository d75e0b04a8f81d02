"""Remove a gateway that has left its group, and then tell the nodes which gateways there are.

It stops first, so that its record of use is complete. It keeps its files until the gateways that stay have that record
and its revoked keys. If a run is cut short, the next one finds the files and does it all again. No row counts twice.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._base.errors import FleetError
from ..module_utils._contracts.jobs import JobSecrets
from ..module_utils._contracts.keys import Access
from ..module_utils._contracts.routes import GatewayRequest, read_gateway_state
from ..module_utils._contracts.shape import InstalledGateway, OldGatewayRequest
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import FleetAction, ModuleCrashError, Result
from ..plugin_utils._ansible.run import GATEWAY_PLANS, GATEWAY_PROGRESS, GATEWAYS, current_run
from ..plugin_utils._gateway.access import keys_in_words
from ..plugin_utils._gateway.files import with_access
from ..plugin_utils._gateway.handover import Handover, with_revocations
from ..plugin_utils._gateway.old import OldGateway, is_one_of, why_it_is_needed
from ..plugin_utils._plan.outcome import Progress
from ..plugin_utils._settings.typed import Values

HANDOVERS = scratch.Topic[Handover]("handover")
_GONE_FOR_GOOD = "If this host is gone for good, take it out of the inventory."


class ActionModule(FleetAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("step", "gateway"))

    def perform(self, arguments: Values) -> Result:
        if self._task.check_mode:
            return {"changed": False}
        self.require_planned_hosts()
        run, step = current_run(), arguments["step"]
        if step == "note":
            if note := run.note_for(self.host):
                with contextlib.suppress(FleetError, ModuleCrashError):  # the next run tries again
                    self.call("_old_gateway", OldGatewayRequest(note=note))
            return {"changed": False}
        old = run.rollout.reshaping.endings.get(self.host)
        if old is None:
            return {"changed": False}
        if step == "stop":
            self._stop(old)
            return {"changed": self.host in HANDOVERS, "has_stopped": self.host in HANDOVERS}
        if step == "hand_over":
            self._hand_over(old, arguments["gateway"])
        else:
            self._remove(old)
        return {"changed": False}

    def _stop(self, old: OldGateway) -> None:
        """The plan may have known it only from the nodes' notes."""
        rollout = current_run().rollout
        with self._noting_failure(f"The old gateway at {old.url} was not removed.", _GONE_FOR_GOOD):
            installed: InstalledGateway | None = self.call("_old_gateway", OldGatewayRequest())
            if installed is None or is_one_of(installed, GATEWAYS.of(rollout.gateways).values()):
                GATEWAY_PROGRESS[self.host] = Progress(switched=True)
                return
            if reason := why_it_is_needed(self.host, installed, rollout.reshaping.known):
                raise FleetError(reason)
            self.call("_old_gateway", OldGatewayRequest(drain_timeout=rollout.reshaping.drain_timeout))
            GATEWAY_PROGRESS[self.host] = Progress(failure="refused", message=_unfinished(old))  # until it is removed
            with self._noting_failure(_unfinished(old), _GONE_FOR_GOOD):
                HANDOVERS[self.host] = self._handover(list(rollout.gateways))

    def _handover(self, gateways: list[str]) -> Handover:
        from ..module_utils._contracts.usage_exchange import UsageAnswer, UsageRequest, unpacked  # few runs move one

        if not gateways:
            return Handover("", Access(), [])
        mask = secrets.token_hex()
        state = read_gateway_state(self.call("_gateway", GatewayRequest(look=True), {"mask": mask}), mask)
        try:
            record: UsageAnswer = self.call("_usage", UsageRequest(since=""))
        except FleetError as error:
            raise FleetError(f"{error} To go on without that file, move it out of its folder.") from None
        return Handover(record["rows"] if unpacked(record["rows"]) else "", state["access"], gateways)

    def _hand_over(self, old: OldGateway, gateway: str) -> None:
        """Delegated to a gateway that stays. Each takes the revoked keys, and the first takes the record."""
        handover = HANDOVERS.get(self.host)
        if handover is None:
            return
        with self._noting_failure(f"{_unfinished(old)}\n{gateway} did not take them:"):
            if handover.rows and gateway == current_run().rollout.gateways[0]:
                self.call("_usage", {"take": handover.rows})
            self._give_revoked_keys(handover.access, gateway)
            HANDOVERS[self.host] = handover._replace(waiting=[name for name in handover.waiting if name != gateway])
        self.discovered = {}  # they are not this host's

    def _give_revoked_keys(self, old: Access, name: str) -> None:
        with scratch.locked("handover", name):  # two old gateways may end in one run
            gateway = GATEWAYS[name]
            before = gateway.state["access"]
            after = with_revocations(before, old, GATEWAY_PLANS[name].orders.holds_keys)
            if after != before:
                change, changed = with_access(gateway, after)
                self.call("_gateway", GatewayRequest(), JobSecrets(gateway=change))
                GATEWAYS[name] = changed
        if returned := old.revoked & before.names.keys():
            self._display.warning(
                f"The gateway {name} accepts {keys_in_words(returned, before.names)}, which the old gateway on "
                f"{self.host} had revoked. If this inventory is out of date, remove that from llama_api_key, "
                "and run site.yml."
            )

    def _remove(self, old: OldGateway) -> None:
        from ..module_utils._contracts.usage import USAGE  # likewise

        handover, gateways = HANDOVERS.get(self.host), current_run().rollout.gateways
        if handover is None or handover.waiting:
            return
        with self._noting_failure(f"The old gateway at {old.url} has stopped, but its files stay.", _GONE_FOR_GOOD):
            keeps_record = self.call("_old_gateway", OldGatewayRequest(handed_over=bool(gateways)))
            GATEWAY_PROGRESS[self.host] = Progress(switched=True)
            if keeps_record:
                self.say(f"keeps the record of use in {USAGE.parent}, as no gateway is left to take it")
            elif handover.rows:
                self.say(f"gave its record of use to the gateway on {gateways[0]}")

    @contextlib.contextmanager
    def _noting_failure(self, consequence: str, if_unreachable: str = "") -> Iterator[None]:
        """It is told at the end of the run, as the host may be a node too."""
        try:
            yield
        except (FleetError, AnsibleError, ModuleCrashError) as error:
            self._connection._shell.tmpdir = None  # it may not be there to clean up
            advice = if_unreachable if isinstance(error, AnsibleConnectionFailure) else ""
            message = f"{consequence} {error}\n{advice}".strip()
            GATEWAY_PROGRESS[self.host] = Progress(failure="refused", message=message)


def _unfinished(old: OldGateway) -> str:
    return (
        f"The old gateway at {old.url} has stopped, but still has its record of use and its revoked keys. "
        "The next run of site.yml hands them over."
    )
