"""What a probe finds out about a server. These keys are public: the probe module returns them."""

from __future__ import annotations

from typing import TypedDict


class Device(TypedDict):
    name: str
    kind: str  # "device" for a GPU, "host" for main memory
    model_bytes: int


class ProbeResult(TypedDict):
    url: str
    build: str
    models: list[str]
    model: str
    context: int
    slots: int
    vision: bool
    devices: list[Device]
    key_enforced: bool | None  # None when no key was given
    asleep: bool
    busy: bool
    # The rest comes from inference, and is empty when the server is asleep or busy.
    kind: str
    content: str
    chat_content: str
    tokens: int
    tokens_per_second: float
    drafted: bool
    sensible: bool | None  # whether its answers make sense. None where that was not tested
    sense_answer: str


def gpus_in_use(probe: ProbeResult) -> list[str]:
    return [each["name"] for each in probe["devices"] if each["kind"] == "device" and each["model_bytes"]]
