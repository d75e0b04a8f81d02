# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: api_key
short_description: An API key that is made once, and kept beside the inventory
description:
  - Returns the key in C(.credentials/api_key) beside the inventory, and makes that file the first time.
  - The folder's name starts with a dot, so Ansible does not read the key as an inventory when C(-i) names a folder.
  - If there is a C(credentials/api_key), that key is used. Outside check mode it is moved to C(.credentials/),
    and a link takes its place.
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

import os
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.loader import lookup_loader
from ansible.plugins.lookup import LookupBase

from ..module_utils._base.errors import FleetError
from ..plugin_utils._ansible import key_file
from ..plugin_utils._settings.typed import Values


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Values, **kwargs: object) -> list[str]:
        folder = Path(variables.get("inventory_dir") or ".").absolute()
        if not variables.get("ansible_check_mode") and key_file.move_old_key(folder):
            self._display.warning(
                f"The API key has moved to {folder / key_file.KEY_FILE}, and a link has taken its place."
            )
        try:
            path = key_file.find_key(folder)
        except FleetError as error:
            raise AnsibleError(str(error)) from None
        if path.exists() and not os.access(path.parent, os.W_OK):  # `password` needs a lock file even to read
            return [path.read_text().rstrip().partition(" salt=")[0]]
        password = lookup_loader.get("ansible.builtin.password", loader=self._loader, templar=self._templar)
        keys = list(password.run([str(path)], variables, chars=["ascii_letters", "digits"], length=40))
        if path == folder / key_file.KEY_FILE:
            key_file.keep_out_of_git(path.parent, [path.name])
        return keys
