# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: api_key
short_description: An API key that is made once, and kept beside the inventory
description:
  - Returns the key in C(.credentials/api_key) beside the inventory, and makes that file the first time.
  - The folder's name starts with a dot, so Ansible does not read the key as an inventory when C(-i) names a folder.
  - If there is a C(credentials/api_key) instead, that one is used.
author:
  - The llamafleet maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Serve with a key that is made on the first run
  ansible.builtin.import_role:
    name: llamafleet.llamacpp.service
  vars:
    llama_api_key: "{{ lookup('llamafleet.llamacpp.api_key') }}"
"""

RETURN = r"""
_raw:
  description: The key.
  type: list
  elements: str
"""

from pathlib import Path

from ansible.plugins.loader import lookup_loader
from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible.inventory import KEY_FILE, OLD_KEY_FILE
from ..plugin_utils._settings.typed import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[str]:
        folder = Path(variables.get("inventory_dir") or ".").absolute()
        path = folder / (OLD_KEY_FILE if (folder / OLD_KEY_FILE).exists() else KEY_FILE)
        password = lookup_loader.get("ansible.builtin.password", loader=self._loader, templar=self._templar)
        return list(password.run([str(path)], variables, chars=["ascii_letters", "digits"], length=40))
