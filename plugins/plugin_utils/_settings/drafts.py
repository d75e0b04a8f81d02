"""Which drafter the flags ask for. llama.cpp finds one in a repository by the start of its name."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...module_utils._contracts.spec import FlagValue
from ...module_utils._gguf.names import DRAFTERS

_KINDS = {**{kind: kind for kind in DRAFTERS}, "dflash2": "dflash", "lilicorr": "dflash"}


def types_of(flags: Mapping[str, FlagValue]) -> list[str]:
    """The values of --spec-type that need a draft model, or layers that draft."""
    return re.findall(r"draft-\w+", str(flags.get("--spec-type")))


def kinds_of(flags: Mapping[str, FlagValue]) -> list[str]:
    named = [name.removeprefix("draft-") for name in types_of(flags)]
    return list(dict.fromkeys(_KINDS[name] for name in named if name in _KINDS))
