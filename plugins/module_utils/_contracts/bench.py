"""What a node reports of a benchmark."""

from __future__ import annotations

from typing import TypedDict, cast

from .spec import FlagValue


class Sample(TypedDict):
    prompt_tokens_per_second: float
    generated_tokens_per_second: float
    first_token_ms: float


class Measurement(TypedDict):
    build: str
    prompt_tokens: int
    generated_tokens: int
    samples: list[Sample]
    median: dict[str, float]  # of each key of a sample
    slots: int
    kinds: dict[str, float]  # tokens a second for edit and prose, and for busy in total with a client in each slot
    disturbed: bool  # other clients used the server meanwhile


class Setup(TypedDict):
    """The hardware, model and flags. Instances for which these are equal are called twins."""

    board: str
    cpu: str
    cores: int | None
    memory_gib: int | None
    gpus: list[str]
    model_sha256: list[str | None]
    engine: dict[str, object]
    flags: dict[str, FlagValue]


class BenchResult(TypedDict, total=False):
    """The result for one instance. It has either a measurement or a problem."""

    model: str
    setup: Setup
    measurement: Measurement
    problem: str


def figures_of(sample: Sample) -> dict[str, float]:
    return cast("dict[str, float]", sample)
