#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _read_by_agent
short_description: Read the state of a node with the code that it already has
description:
  - Private to the roles of this collection, and may change in any release.
  - Packing the code of the module that reads costs the controller more than the rest of a run with nothing to do.
author:
  - The llamafleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - llamafleet.llamacpp._private
"""

EXAMPLES = r"""
- name: Use the public roles instead of this private module
  ansible.builtin.import_role:
    name: llamafleet.llamacpp.llama
"""

import hashlib
import importlib
import sys
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

ARGUMENTS = {"request": {"type": "dict", "required": True}, "secrets": {"type": "str", "no_log": True}}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    agent, checksum = module.params["request"]["agent"]
    if not Path(agent).is_file() or hashlib.sha256(Path(agent).read_bytes()).hexdigest() != checksum:
        module.exit_json(changed=False, answer=None)
    sys.path.insert(0, agent)
    shared, state = (importlib.import_module(f"llamafleet._operations.{name}") for name in ("module", "state"))
    shared.serve(module, state.read_state)


if __name__ == "__main__":
    main()
