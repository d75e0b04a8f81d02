# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _rollout
short_description: The hosts of the later plays, from the fleet's plan
description:
  - Private to the playbooks of this collection.
  - V(staged) has the nodes that are ready to switch, V(batches) the batches that go ahead, V(gateways) the gateways
    that go on, V(ready_gateways) those that have the new routes, and V(failed) the hosts that are to fail at the end.
  - V(lending) has the nodes whose worker starts before the batches, and V(retiring) those where one ends after them.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""


from typing import Callable

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.run import (
    GATEWAY_PROGRESS,
    LATEST,
    PROGRESS,
    ROLLOUTS,
    batches,
    failures,
    lending,
    ready_gateways,
    retirement_of,
)
from ..plugin_utils._settings.typed import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[list[str]] | list[str]:
        rollout = ROLLOUTS.get(LATEST)
        if rollout is None:
            return []
        answers: dict[str, Callable[[], list[list[str]] | list[str]]] = {
            "staged": lambda: [node for batch in rollout.order.batches for node in batch if PROGRESS[node].staged],
            "lending": lending,
            "batches": batches,
            "retiring": lambda: list(filter(retirement_of, rollout.lending)),
            "gateways": lambda: [name for name in rollout.gateways if not GATEWAY_PROGRESS[name].failure],
            "ready_gateways": ready_gateways,
            "failed": lambda: list(filter(failures, dict.fromkeys([*rollout.nodes, *rollout.gateways]))),
        }
        return answers[terms[0]]()
