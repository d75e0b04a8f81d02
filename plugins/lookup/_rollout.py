# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _rollout
short_description: The hosts of the later plays, from the fleet's plan
description:
  - Private to the playbooks of this collection.
  - V(batches) has the nodes that are ready to switch, V(gateways) the gateways that go on, and V(stopped) the nodes
    whose switch failed.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""


from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.run import GATEWAY_PROGRESS, LATEST, PROGRESS, ROLLOUTS, Rollout
from ..plugin_utils._settings.reader import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[list[str]] | list[str]:
        rollout = ROLLOUTS.get(LATEST) or Rollout([], [], [])
        if terms == ["gateways"]:
            return [name for name in rollout.gateways if not GATEWAY_PROGRESS[name].failure]
        staged = [[node for node in batch if PROGRESS[node].staged] for batch in rollout.batches]
        if terms == ["stopped"]:
            return [node for batch in staged for node in batch if PROGRESS[node].failure]
        return [batch for batch in staged if batch]
