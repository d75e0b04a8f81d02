"""A release remembers that a model's answers have made sense, so that they must in a later release too."""

from __future__ import annotations

import re
from pathlib import Path

from .._base import files
from .._contracts.probe import ProbeResult
from .._contracts.spec import Model
from .._server.client import ProbeError
from .release import Release


def note(release: Release, model: Model) -> None:
    if not had_it(release, model):
        files.write(_mark(release, model), "")


def forget(release: Release) -> None:
    for model in release.served:
        files.remove(_mark(release, model))


def had_it(release: Release, model: Model) -> bool:
    return _mark(release, model).exists()


def is_required(model: Model, current: Release | None) -> bool:
    return current is not None and any(had_it(current, x) and _task(x) == _task(model) for x in current.served)


def loss(result: ProbeResult) -> ProbeError:
    return ProbeError(
        "nonsense",
        "The model passed the output check before this change, and now fails it: "
        f"it answers {result['sense_answer']!r} to a simple test.",
    )


def _task(model: Model) -> list[object]:
    weights = [file["sha256"] for file in model["files"] if file["role"] == "model"]
    flags = dict(model["flags"])
    is_constrained = any(re.fullmatch(r"--?(grammar|json-schema|j)(-file)?", flag) for flag in flags)
    return [weights, flags.get("--embeddings", False), is_constrained]


def _mark(release: Release, model: Model) -> Path:
    return release.path / model["folder"] / "sensible"
