#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _failure
short_description: Fail a node whose switch has failed
description:
  - Private to this collection, and may change in any release. It is an action, and runs on the controller.
author:
  - The llamafleet maintainers (!UNKNOWN)
options:
  note:
    description: Only note the failure, so that the run can report first.
    type: str
"""

EXAMPLES = r"""
- name: Use the public roles instead of this private module
  ansible.builtin.import_role:
    name: llamafleet.llamacpp.llama
"""
