"""The flags without which a model's files would go unused or do harm, and the flags that lack their file."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._gguf.header import Header, has_mtp_layers
from .._plan.sized import Boost, Choice
from .._platforms.images import aborts_on_pictures
from .._settings import drafts

_DRAFT = "model-draft"  # its role
_TYPE_OF_ARCHITECTURE = {"eagle3": "draft-eagle3", "dflash": "draft-dflash", "gemma4-assistant": "draft-mtp"}
NO_PROJECTOR = Boost(
    {"--no-mmproj": None},
    "this image is known to abort on a picture. For pictures, set llama_runtime=native. "
    "To try the projector all the same, name it in llama_mmproj",
)


def needed_flags(choice: Choice) -> list[Boost]:
    server, resolution, needed = choice.server, choice.pin["resolution"], []
    if _DRAFT in choice.side_pins and "--spec-type" not in server.args:
        kind = _draft_type(choice.side_pins[_DRAFT]["resolution"]["header"], resolution["header"])
        needed.append(Boost({"--spec-type": kind}, "llama.cpp would not use the draft model without it"))
    has_projector = any(file["role"] == "mmproj" for file in resolution["files"])
    if has_projector and server.mmproj == "auto" and aborts_on_pictures(choice.engine.recipe, choice.engine.backend):
        needed.append(NO_PROJECTOR)
    return needed


def _draft_type(draft: Header, model: Header) -> str:
    """A smaller model may have layers that draft for itself, and is a whole model to this one."""
    widths = {header["metadata"].get("embedding_length") for header in (draft, model)}
    otherwise = "draft-mtp" if has_mtp_layers(draft) and len(widths) == 1 else "draft-simple"
    return _TYPE_OF_ARCHITECTURE.get(draft["architecture"], otherwise)


def problems(choice: Choice) -> Iterator[str]:
    resolution = choice.pin["resolution"]
    header = resolution["header"]
    if _DRAFT in choice.side_pins or "draft_header" in resolution:
        return
    may_have_layers = has_mtp_layers(header) or header["block_tensors"] is None
    for kind in drafts.types_of(choice.server.args):
        if kind != "draft-mtp" or not may_have_layers:
            yield (
                f"--spec-type {kind} needs a drafter, and {choice.server.alias} comes with none of that kind. "
                "Name one with --model-draft in llama_args, or remove --spec-type."
            )


def warnings(choice: Choice) -> Iterator[str]:
    args = choice.server.args
    if _DRAFT in choice.side_pins and "--spec-type" in args and not drafts.types_of(args):
        yield (
            f"{choice.server.alias} loads a draft model and never uses it, as --spec-type is {args['--spec-type']}. "
            "Remove one of the two flags from llama_args."
        )
