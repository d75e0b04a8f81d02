"""A release remembers that its answers have made sense, so that a later one of the same model must too."""

from __future__ import annotations

from .._base import files
from .._contracts.probe import ProbeResult
from .._server.client import ProbeError
from .release import Release


def note(release: Release, sensible: bool) -> None:
    if not sensible:
        files.remove(release.path / "sensible")
    elif not had_it(release):
        files.write(release.path / "sensible", "")


def had_it(release: Release) -> bool:
    return (release.path / "sensible").exists()


def is_required(release: Release, current: Release | None) -> bool:
    def task(each: Release) -> list[object]:
        flags = dict(each.spec["flags"])
        return [
            [file["sha256"] for file in each.spec["files"] if file["role"] == "model"],
            flags.get("--embeddings", False),
        ]

    return current is not None and had_it(current) and task(current) == task(release)


def loss(result: ProbeResult) -> ProbeError:
    return ProbeError(
        "nonsense", f"The model made sense before, but now answers {result['sense_answer']!r} to a simple test."
    )
