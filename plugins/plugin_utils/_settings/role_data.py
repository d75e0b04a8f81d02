"""The roles' own files, read once for the whole run: Ansible's workers inherit them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

COLLECTION = Path(__file__).parents[3]
ROLES = COLLECTION / "roles"


def _load(path: str) -> Any:
    return yaml.load((ROLES / path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


OPTIONS: dict[str, dict[str, Any]] = _load("llama/meta/argument_specs.yml")["argument_specs"]["settings"]["options"]
DEFAULTS: dict[str, Any] = _load("llama/defaults/main.yml")
PROFILES: dict[str, dict[str, Any]] = _load("llama/files/profiles.yml")
UNITS = {path.name: path.read_text() for path in sorted((ROLES / "service/files").iterdir())}
