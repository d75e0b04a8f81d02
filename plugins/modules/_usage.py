#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _usage
short_description: Read a gateway's record of use, or give it the record of another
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
from ..module_utils._operations.usage import attend


def main() -> None:
    serve(AnsibleModule(ARGUMENTS, supports_check_mode=True), attend)


if __name__ == "__main__":
    main()
