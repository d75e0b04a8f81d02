"""What the workers of one run tell each other: files in Ansible's private temporary folder, which end with the run."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Callable

from ansible import constants

from ...module_utils._base.files import digest


def path(*key: Any) -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP) / f"llamafleet-{digest(key, 32)}"


def save(topic: str, host: str, value: Any) -> None:
    """In one step, as another worker may be reading."""
    draft = path(topic, host, "draft")
    draft.write_text(json.dumps(value))
    draft.replace(path(topic, host))


def load(topic: str, host: str) -> Any:
    return json.loads(path(topic, host).read_bytes())


def load_all(topic: str, hosts: Iterable[str]) -> dict[str, Any]:
    return {host: load(topic, host) for host in hosts if path(topic, host).exists()}


def once(key: list[Any], compute: Callable[[], Any]) -> Any:
    """The first worker to ask computes the value, and the others wait for it. A failure is not kept."""
    with path("once", key).open("a+") as shared:
        fcntl.flock(shared, fcntl.LOCK_EX)
        shared.seek(0)
        text = shared.read()
        if not text:
            text = json.dumps(compute())
            shared.write(text)
    return json.loads(text)
