"""The roles' own files, read once for the whole run: Ansible's workers inherit them."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, TypedDict, cast

import yaml

COLLECTION = Path(__file__).parents[3]
ROLES = COLLECTION / "roles"


class Role(TypedDict):
    summary: str
    description: list[str]
    needs: list[str]  # the roles whose work it brings with it
    example: str  # a play, as YAML text


class _RequiredOfOption(TypedDict):
    description: str
    type: Literal["str", "int", "bool", "raw"]
    roles: list[str]  # those that use the setting directly


class Option(_RequiredOfOption, total=False):
    choices: list[str]
    default: str | int | bool


class _Declaration(TypedDict):
    roles: dict[str, Role]
    settings: dict[str, Option]


def _load(path: str) -> object:
    return yaml.load((ROLES / path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


_DECLARATION = cast(_Declaration, _load("_common/files/declaration.yml"))

PUBLIC_ROLES = _DECLARATION["roles"]
OPTIONS = _DECLARATION["settings"]
NEEDS: dict[str, list[str]] = {name: role["needs"] for name, role in PUBLIC_ROLES.items()}
DEFAULTS = cast("dict[str, object]", _load("llama/defaults/main.yml"))
PROFILES = cast("dict[str, dict[str, object]]", _load("llama/files/profiles.yml"))
UNITS = {path.name: path.read_text() for path in sorted((ROLES / "service/files").iterdir())}
