"""What the collection's private modules share."""

from __future__ import annotations

import json
import os
from typing import Any, Callable

from .._base.errors import FleetError
from .._contracts.jobs import JobSecrets
from .._system.jobs import proxies

ARGUMENTS = {
    "request": {"type": "dict", "required": True},
    # One JSON text: Ansible blanks out each no_log value wherever it occurs, and a short key would garble the result.
    "secrets": {"type": "str", "no_log": True},
}


def serve(module: Any, function: Callable[[Any, JobSecrets], object]) -> None:
    os.umask(0o022)
    os.environ.update(proxies())
    try:
        answer = function(module.params["request"], json.loads(module.params["secrets"] or "{}"))
    except FleetError as error:
        module.fail_json(msg=str(error), error_kind=error.kind)
    module.exit_json(changed=False, answer=answer)
