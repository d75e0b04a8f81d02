"""A recipe lists every input of an engine, and so names it."""

from __future__ import annotations

import re
from typing import Any

from .._base.files import digest
from .._base.http import redact


def engine_name(recipe: dict[str, Any]) -> str:
    label = re.sub(r"[^\w.]+", "-", f"{recipe['kind']} {recipe.get('version', '')}")[:30].strip("-")
    return f"{label}-{digest(recipe)}"


def without_logins(text: str) -> str:
    """Take the secrets out of each web address in a text. Git's other addresses, such as paths, stay as they are."""
    return re.sub(r"(?i)https?://\S*[^\s':]", lambda found: redact(found[0]), text)
