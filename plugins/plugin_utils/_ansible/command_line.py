"""The options of this run that a suggested command needs too. None of them holds a secret."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import constants

from .._reports.problems import CommandLine

_SWITCHES = {"ask_pass": "-k", "become_ask_pass": "-K", "ask_vault_pass": "--ask-vault-pass"}
_VALUES = {
    "remote_user": "-u",
    "private_key_file": "--private-key",
    "connection_password_file": "--connection-password-file",
    "become_password_file": "--become-password-file",
}
_LISTS = {"vault_password_files": "--vault-password-file", "vault_ids": "--vault-id"}
# Any other extra variable may be a key or a password.
_HARMLESS_VARIABLES = re.compile(r"@.+|(llama_hosts|ansible_user|ansible_port)=\S+")


def command_line_of(arguments: Mapping[str, Any]) -> CommandLine:
    """`arguments` are Ansible's own, as it has parsed them."""
    return CommandLine(_site(arguments), list(_options(arguments)), arguments.get("subset") or "")


def _options(arguments: Mapping[str, Any]) -> Iterator[str]:
    sources = list(arguments.get("inventory") or [])
    if sources != list(constants.DEFAULT_HOST_LIST or []):
        for source in sources:
            yield from ("-i", _short(source))
    yield from (flag for name, flag in _SWITCHES.items() if arguments.get(name))
    for name, flag in _VALUES.items():
        if arguments.get(name):
            yield from (flag, _short(arguments[name]))
    for name, flag in _LISTS.items():
        for value in arguments.get(name) or []:
            yield from (flag, _short(value))
    for variables in arguments.get("extra_vars") or []:
        if _HARMLESS_VARIABLES.fullmatch(variables):
            yield from ("-e", f"@{_short(variables[1:])}" if variables.startswith("@") else variables)


def _site(arguments: Mapping[str, Any]) -> str:
    for playbook in map(Path, arguments.get("args") or []):
        if playbook.name == "status.yml" and playbook.with_name("site.yml").is_file():
            return _short(str(playbook.with_name("site.yml")))
    return "llamafleet.llamacpp.site"


def _short(path: str) -> str:
    """Ansible makes paths absolute."""
    return str(path).removeprefix(f"{Path.cwd()}/")
