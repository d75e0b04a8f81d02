"""What the collection's actions share: reading a host's settings, and calling the private modules."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._base.errors import FleetError, OutOfReachError
from .._plan.result import Plan
from .._settings.reader import PREFIX, NodeSettings, Reader
from .._settings.role_data import DEFAULTS
from . import python_support, scratch


class ModuleCrashError(Exception):
    """A module ended without an answer: sudo refused, Python is missing, or the link broke."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result.get("msg"))
        self.result = result


class FleetAction(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host: str = plain(self.variables["inventory_hostname"])
        self.discovered: dict[str, Any] = {}
        try:
            return self.perform(plain(self._task.args))
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        except ModuleCrashError as error:
            return error.result
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def perform(self, arguments: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def read_settings(self) -> tuple[NodeSettings, Reader]:
        given, reader = self.given()
        return reader.node(given, gated=bool(self.variables["groups"].get("llama_gateway"))), reader

    def settings_of(self, host: str) -> tuple[NodeSettings, Reader]:
        """Any host's settings, as the inventory and the extra vars have them."""
        given, reader = self.given(self.variables["hostvars"][host])
        return reader.node(given), reader

    def given(self, hostvars: Mapping[str, Any] | None = None) -> tuple[dict[str, Any], Reader]:
        """The llama_* variables that the user has set, and a reader that knows which of them could not be evaluated."""
        reader = Reader(os.environ, self._read_file)
        given = {}
        for name in self.variables if hostvars is None else hostvars:
            # llama_node is our own fact, where Ansible injects facts as variables.
            if not name.lower().startswith(PREFIX) or name == "llama_node":
                continue
            try:
                if hostvars is not None:
                    given[plain(name)] = plain(hostvars[name])
                elif not self._is_default(name):
                    given[plain(name)] = plain(self._templar.template(self.variables[name]))
            except AnsibleError as error:
                reader.problems.append(_not_evaluated(name, error))
        return given, reader

    @property
    def inventory_dir(self) -> Path:
        return Path(self.variables.get("inventory_dir") or ".")

    def offer(self, content: bytes) -> str:
        """The path from which a copy task can take this."""
        path = scratch.path(self.host, hashlib.sha256(content).hexdigest())
        path.write_bytes(content)
        return str(path)

    def call(self, module: str, request: dict[str, Any], secrets: dict[str, Any] | None = None) -> Any:
        arguments = {"request": request, **({"secrets": json.dumps(secrets)} if secrets else {})}
        result = self._execute_module(f"llamafleet.llamacpp.{module}", arguments, task_vars=self.variables)
        self.discovered = result.get("ansible_facts", {})
        if result.get("refused"):
            raise (OutOfReachError if result.get("out_of_reach") else FleetError)(result["msg"])
        if "answer" not in result:
            printed = "\n".join(str(result.get(key, "")) for key in ("msg", "module_stdout", "module_stderr"))
            if advice := python_support.advice(printed, self.variables["ansible_version"]["full"]):
                raise FleetError(advice)
            raise ModuleCrashError({**result, "failed": True})
        return plain(result["answer"])

    def output_dir(self) -> Path:
        folder = self.inventory_dir / Path(self.read_settings()[0].output_dir or "output").expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FleetError(f"Cannot create {folder}: {error.strerror}. Set llama_output_dir.") from None
        return folder

    def announce(self, plan: Plan, after_a_refusal: str) -> None:
        for warning in plan.warnings:
            self._display.warning(f"{self.host}: {warning}")
        if plan.problems:
            raise FleetError("\n".join([*dict.fromkeys(plan.problems), after_a_refusal]))
        if plan.steps:
            self.say("\n  - ".join(["would" if self._task.check_mode else "will", *plan.steps]))

    def say(self, text: str) -> None:
        self._display.display(f"{self.host}: {text}")

    def _is_default(self, name: str) -> bool:
        default = DEFAULTS.get(name)
        return isinstance(default, str) and "{{" in default and self.variables[name] == default

    def _read_file(self, name: str) -> str:
        try:
            beside_inventory = self.inventory_dir / Path(name).expanduser()
            path = str(beside_inventory) if beside_inventory.is_file() else self._find_needle("files", name)
            return Path(self._loader.get_real_file(path)).read_text()  # decrypts a vaulted file
        except (AnsibleError, OSError, ValueError) as error:
            raise FleetError("unreadable") from error


def _not_evaluated(name: str, error: AnsibleError) -> str:
    if re.search("key|token|env|instances|url|model", name):  # Ansible's message may quote the value
        return f"{name} cannot be evaluated. Check the variables that it uses, or mark text that holds {{{{ as !unsafe."
    return f"{name} cannot be evaluated: {error.message}"


def plain(value: Any) -> Any:
    """Ansible's tagged, vaulted and lazy values as ordinary ones. Before 2.19, even str() keeps a text's tag."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [plain(each) for each in value]
    return "".join(str(value))
