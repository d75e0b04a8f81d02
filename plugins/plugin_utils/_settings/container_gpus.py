"""Which GPUs the options of a pasted container give it, in the words of llama_container_gpus."""

from __future__ import annotations

import re

from .unknown import known

ALL = "all"


def of_request(value: str) -> list[str]:
    """Of --gpus: all, a count, or a CSV record such as "device=0,1",capabilities=compute."""
    record = re.sub(r"[\"' ]", "", known(value))
    if named := re.search(r"device=(.*?)(?:,\w+=|$)", record):
        return named[1].split(",")
    if count := re.search(r"(?:^|count=)([1-9][0-9]?)(?:,|$)", record):
        return [str(number) for number in range(int(count[1]))]  # Docker takes the first ones
    return [ALL]


def of_device(value: str) -> list[str]:
    """Of --device: a name of CDI, or a device file. The files that all cards share choose none."""
    name = known(value)
    if named := re.fullmatch(r"(?:nvidia|amd)\.com/p?gpu=(.+)", name):
        return [named[1]]
    path = name.partition(":")[0]
    if card := re.fullmatch(r"/dev/nvidia([0-9]+)", path):
        return [card[1]]
    if re.fullmatch(r"/dev/dri/(renderD[0-9]+|by-path/.*)", path):
        return [path]
    return []


def chosen(given: list[str], visible: str) -> list[str]:
    """Empty, for all of them. `visible` is NVIDIA_VISIBLE_DEVICES, over which the cards that options name win."""
    if given and ALL not in given:
        return given
    return [] if visible in (ALL, "", "none", "void") else visible.split(",")
