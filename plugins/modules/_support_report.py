#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _support_report
short_description: Save a description of the fleet for a bug report
description:
  - Private to this collection, and may change in any release. It is an action, and runs on the controller.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Use the public roles instead of this private module
  ansible.builtin.import_role:
    name: llamafleet.llamacpp.llama
"""
