# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _nodes
short_description: The hosts that are nodes
description:
  - Private to the playbooks of this collection. Unlike a host pattern, it gives no warning for a missing group.
  - With V(with_gateways), the gateways follow.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""


from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.variables import inventory_nodes, plain
from ..plugin_utils._settings.typed import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[str]:
        nodes = inventory_nodes(variables, self._loader, self._templar)
        gateways = plain(variables["groups"].get("llama_gateway", [])) if "with_gateways" in terms else []
        # Each host once. Ansible caches a play's hosts by their list followed by the batch's, so it would answer
        # "the hosts a and b, in the batch a" with all the hosts of an earlier play that listed a, b and a.
        return list(dict.fromkeys([*nodes, *gateways]))
