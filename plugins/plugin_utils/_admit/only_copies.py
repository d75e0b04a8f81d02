"""The copies of the user's own files that a switch may prune, and those that it keeps and tells of."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ...module_utils._base.sizes import human_size
from ...module_utils._contracts.model import checksums_of
from ...module_utils._contracts.originals import OwnCopy
from .._plan.draft import Draft
from .._resolve.wishes import ResolvedNode

_MOST_NAMED = 3


def expendable(copies: Iterable[OwnCopy], remove_only_copies: bool) -> list[str]:
    return [copy["entry"] for copy in copies if copy["has_original"] or remove_only_copies]


def described(copy: OwnCopy) -> str:
    return f"{copy['label']} ({human_size(copy['size'])}, in {copy['entry']})"


def plan_only_copies(draft: Draft, resolved: ResolvedNode) -> None:
    """This comes last, as it asks whether there is a switch."""
    copies, remove = resolved.node.state["own_copies"], resolved.node.settings.remove_only_copies
    wanted = {checksum for server in resolved.servers for pin in server.pins.values() for checksum in checksums_of(pin)}
    wanted.update(program.engine.name for program in resolved.programs if program.engine)
    unused = [copy for copy in copies if not copy["in_use"] and Path(copy["entry"]).name not in wanted]
    left_over = [copy for copy in unused if not copy["has_original"]]
    if remove:
        draft.steps += [f"delete the only copy of {described(copy)}" for copy in left_over]
    elif large := [copy for copy in left_over if not copy["is_text"]]:  # every edit of a template leaves one
        draft.warnings.append(_warning(large))
    allowed = expendable(copies, remove)
    if allowed and ("switch" in draft.work or (remove and left_over)):
        draft.switch()["expendable"] = allowed


def _warning(copies: list[OwnCopy]) -> str:
    named = ", ".join(map(described, copies[:_MOST_NAMED]))
    if len(copies) > _MOST_NAMED:
        total = human_size(sum(copy["size"] for copy in copies))
        named += f" and {len(copies) - _MOST_NAMED} more, {total} in all"
    return (
        f"This node keeps what may be the only copy of {named}. No release uses it, and its original is gone or has "
        "changed. Save what you need, and free the space with llama_remove_only_copies=true."
    )
