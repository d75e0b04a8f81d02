"""The flags of llama-server that name a path on the node. A side file is not among them: it is part of the release."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .spec import FlagValue


class PathFlag(NamedTuple):
    use: Literal["reads", "writes", "fills"]  # it writes a file, and fills a folder
    names: str  # of its flags without their dashes, and of its variables
    example: str = ""  # a name for what it writes
    is_list: bool = False


_PATH_FLAGS = [
    PathFlag("writes", "log-file LLAMA_ARG_LOG_FILE LLAMA_LOG_FILE", "server.log"),
    PathFlag("writes", "lcd lookup-cache-dynamic", "lookup.bin"),
    PathFlag("fills", "slot-save-path LLAMA_ARG_SLOT_SAVE_PATH", "slots"),
    PathFlag("fills", "log-prompts-dir", "prompts"),
    PathFlag("reads", "lcs lookup-cache-static"),
    PathFlag("reads", "ple shard LLAMA_ARG_SHARD", is_list=True),
    PathFlag("reads", "path LLAMA_ARG_STATIC_PATH"),
    PathFlag("reads", "media-path"),
    PathFlag("reads", "ui-config-file webui-config-file LLAMA_ARG_UI_CONFIG_FILE LLAMA_ARG_WEBUI_CONFIG_FILE"),
    PathFlag("reads", "mcp-servers-config LLAMA_ARG_MCP_SERVERS_CONFIG"),
    PathFlag("reads", "video-ffmpeg-dir LLAMA_ARG_VIDEO_FFMPEG_DIR"),
]
_BY_NAME = {name: each for each in _PATH_FLAGS for name in each.names.split()}


def path_flag(name: str) -> PathFlag | None:
    """`name` is a flag or a variable."""
    return _BY_NAME.get(name.lstrip("-")) if name.startswith(("-", "LLAMA_")) else None


def is_written(name: str) -> bool:
    kind = path_flag(name)
    return kind is not None and kind.use != "reads"


def paths_in(kind: PathFlag, value: FlagValue) -> list[str]:
    if isinstance(value, str):
        value = value.split(",") if kind.is_list else [value]
    return [path for path in value if path] if isinstance(value, list) else []
