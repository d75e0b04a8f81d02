#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _packages
short_description: Install packages with apt, and leave those of others alone
description:
  - Private to the roles of this collection, and may change in any release.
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

import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._apt.install import install
from ..module_utils._operations.module import ARGUMENTS, serve


def main() -> None:
    environment = dict(os.environ)  # as `sudo apt` has it, before `serve` adds the proxies of downloads
    serve(AnsibleModule(ARGUMENTS, supports_check_mode=False), lambda request, _secrets: install(request, environment))


if __name__ == "__main__":
    main()
