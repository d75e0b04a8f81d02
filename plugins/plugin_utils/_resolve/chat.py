"""Whether a model can chat as it was trained to."""

from __future__ import annotations

import re

from ...module_utils._contracts.model import Resolution
from .._settings.server_flags import kind_of
from .._settings.typed import ServerSettings

_CHAT_NAME = re.compile(r"(?i)chat|instruct|assistant|(?<![a-z])it(?![a-z])")


def template_warnings(server: ServerSettings, resolution: Resolution) -> list[str]:
    """A base model has no template by design, and only its name tells it from a chat model."""
    header, file = resolution["header"], resolution["files"][0]
    given = {"--chat-template", "--chat-template-file", "LLAMA_ARG_CHAT_TEMPLATE"}
    if header["has_chat_template"] or given & {*server.args, *server.env} or kind_of(server.args) != "completion":
        return []
    if not any(map(_CHAT_NAME.search, (header["name"], file["name"], server.alias))):
        return []
    return [
        f"{file['name']} has no chat template, so llama-server will use ChatML, which can spoil its answers. "
        "Choose a newer conversion in llama_model, or give its template with --chat-template-file in llama_args."
    ]
