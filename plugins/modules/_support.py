#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _support
short_description: Read the versions, units and logs of a host, and measure its servers briefly
description:
  - Private to the playbooks of this collection, and may change in any release.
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

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._operations.module import ARGUMENTS, serve
from ..module_utils._operations.support import collect


def main() -> None:
    serve(AnsibleModule(ARGUMENTS, supports_check_mode=True), collect)


if __name__ == "__main__":
    main()
