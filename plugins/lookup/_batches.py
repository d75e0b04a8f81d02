# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _batches
short_description: The nodes that have a release staged, in the batches in which they switch
description:
  - Private to the playbooks of this collection.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._plan.rollout import batches


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any], **kwargs: Any) -> list[list[str]]:
        serving, staged = {}, []
        sizes: list[str] = []
        for node in variables["groups"]["all"] if "hostvars" in variables else []:  # not in a syntax check
            results = variables["hostvars"][node]
            plan = results.get("_llama_plan") or {}
            serving[node] = list(plan.get("serving", []))
            if "releases" in (results.get("_service_releases") or {}):
                staged.append(node)
                sizes = sizes or list(plan["serial"])
        return batches(serving, staged, sizes)
