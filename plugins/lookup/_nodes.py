# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _nodes
short_description: The hosts that are nodes
description:
  - Private to the playbooks of this collection. Unlike a host pattern, it gives no warning for a missing group.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""


from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.variables import inventory_nodes
from ..plugin_utils._settings.typed import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[str]:
        return inventory_nodes(variables, self._loader, self._templar)
