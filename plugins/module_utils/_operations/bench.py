"""Measure how fast each instance on this node is, and say what it can be compared with."""

from __future__ import annotations

import contextlib
import random
import re
import statistics
import time

from .._base.errors import FleetError
from .._base.layout import Instance
from .._base.sizes import GIB
from .._contracts.bench import BenchResult, Measurement, Sample, Setup, figures_of
from .._contracts.hardware import JETSONS, Hardware
from .._contracts.jobs import JobSecrets
from .._contracts.spec import Model
from .._hardware.detect import read_hardware
from .._releases import maintenance
from .._releases.release import Release
from .._releases.trial import PROBE_SECONDS
from .._server import prompts
from .._server.client import Deadline, ProbeError, Server, dig
from .._server.probe import probe
from .._server.speed import Workload, speed, tokens_of

PROMPT_TOKENS = 512
GENERATED_TOKENS = 64
REPEATS, KIND_REPEATS = 5, 3
SECONDS = 600  # for one instance's warm-up and repeats
BRIEF_SECONDS = 120

# Only these are reported, since another flag may hold a secret. The context's size does not count while it is empty.
_SPEED_FLAGS = re.compile(
    r"--?(device|n-gpu-layers|flash-attn|parallel|threads(-batch)?|tb|u?batch-size|cache-type-[kv]|swa-full"
    r"|spec-type|spec-draft-n-max|split-mode|sm|tensor-split|ts|main-gpu|mg|override-tensor|ot|(n-)?cpu-moe|n?cmoe"
    r"|(no-)?(kv-offload|op-offload|repack)|nkvo|numa|cpu-(mask|range|strict))"
)


def bench_node(request: object, secrets: JobSecrets) -> dict[str, BenchResult]:
    """One instance at a time, as they share the hardware."""
    hardware = read_hardware()
    results: dict[str, BenchResult] = {}
    for instance in Instance.all():
        release = Release.at(instance.current)
        if instance.is_worker:
            results["(worker)"] = {"problem": "It is measured through its head."}
        elif not release:
            results[instance.name] = {"problem": "It has no release. Run site.yml."}
        else:
            for model in release.served:
                name = f"{instance.name}/{model['alias']}" if model["on_demand"] else instance.name
                results[name] = bench_model(instance, release, model, hardware)
    return results


def bench_model(
    instance: Instance, release: Release, model: Model, hardware: Hardware, brief: bool = False
) -> BenchResult:
    alias = model["alias"]
    if maintenance.state_of(instance) == "stopped":
        return {"model": alias, "problem": "It is stopped, as llama_state asks."}
    try:
        on_demand = alias if model["on_demand"] else None
        measurement = measure(release.server(), release.model_path(model), on_demand, brief)
    except FleetError as error:
        return {"model": alias, "problem": release.without_secrets(str(error))}
    return {"model": alias, "setup": setup_of(hardware, model), "measurement": measurement}


def setup_of(hardware: Hardware, model: Model) -> Setup:
    """What makes instances comparable. It ignores the power mode and governor, so a wrong one shows as slow."""
    jetson = hardware["board"]["family"] in JETSONS
    return {
        "board": hardware["board"]["name"],
        "cpu": hardware["cpu"]["features"],
        # A Jetson's power mode takes cores offline. Its memory tells the modules of one name apart instead.
        "cores": None if jetson else hardware["cpu"]["cores"],
        "memory_gib": _nominal_gib(hardware["memory"]["total"]) if jetson else None,
        "gpus": [gpu["name"] for gpu in hardware["gpus"]],
        "model_sha256": [file["sha256"] for file in model["files"] if file["role"] == "model"],
        "engine": {"kind": model["engine"]["kind"], "version": model["engine"].get("version")},
        "flags": {flag: value for flag, value in model["flags"] if _SPEED_FLAGS.fullmatch(flag)},
    }


def _nominal_gib(total: int) -> int:
    """The next power of two: the firmware keeps a share that differs between releases."""
    return (1 << (total - 1).bit_length()) // GIB


def measure(server: Server, model_path: str, on_demand: str | None = None, brief: bool = False) -> Measurement:
    """`on_demand` names the model, where the server is a router. A brief one has one sample, and no kinds of prompt."""
    found = probe(
        server, model=on_demand, model_path=model_path, timeout=SECONDS if on_demand else PROBE_SECONDS, busy_ok=True
    )
    server = server.behind_router(on_demand, load=True) if on_demand else server
    if found["kind"] in ("embedding", "rerank"):
        raise FleetError(f"It serves {found['kind']} requests, and generates no text to measure.")
    generated = min(GENERATED_TOKENS, found["context"] // 4)
    seconds = BRIEF_SECONDS if brief else SECONDS
    deadline = Deadline(seconds)
    try:
        # The server stops generating just short of the context's end.
        prompt = _prompt(server, min(PROMPT_TOKENS, found["context"] - 2 * generated), deadline)
        _sample(server, prompt, generated, deadline)  # wakes the server, and pages the weights in
        before = server.counters(deadline)
        samples = _repeat(server, prompt, generated, deadline, 1 if brief else REPEATS)
        after = server.counters(Deadline(PROBE_SECONDS))
    except ProbeError:
        if deadline.left:
            raise
        raise FleetError(
            f"It did not finish a warm-up and a repeat within {seconds} s. "
            "Run again when it has no other clients, or choose a smaller llama_model."
        ) from None
    load = Workload(found["context"], generated, len(prompt), found["slots"])
    return Measurement(
        build=found["build"],
        prompt_tokens=len(prompt),
        generated_tokens=generated,
        samples=samples,
        median=_medians(samples),
        slots=found["slots"],
        kinds={} if brief else _kinds(server, load, deadline),
        disturbed=served_others(before, after, generated * len(samples)),
    )


def _prompt(server: Server, size: int, deadline: Deadline) -> list[int]:
    """Token ids, for an exact length. The words are shuffled, or a drafter would guess the answer from the prompt."""
    return tokens_of(server, prompts.filler(0, size), deadline)[:size]


def _kinds(server: Server, load: Workload, deadline: Deadline) -> dict[str, float]:
    """Each repeat has a prompt of its own. What there is no time for is left out."""
    found: dict[str, list[float]] = {"edit": [], "prose": [], "busy": []}
    try:
        for seed in random.sample(range(10**6), KIND_REPEATS):
            for kind, speeds in found.items():
                speeds.append(speed(server, kind, seed, load, deadline))
    except ProbeError:
        if deadline.left:
            raise
    return {kind: round(statistics.median(speeds), 2) for kind, speeds in found.items() if speeds}


def _repeat(server: Server, prompt: list[int], generated: int, deadline: Deadline, most: int = REPEATS) -> list[Sample]:
    """A slow server gets fewer repeats rather than no result."""
    samples: list[Sample] = []
    while len(samples) < most:
        left = deadline.left
        samples.append(_sample(server, prompt, generated, deadline))
        if deadline.left < 2 * (left - deadline.left):
            break
    return samples


def _sample(server: Server, prompt: list[int], generated: int, deadline: Deadline) -> Sample:
    options = {"stream": True, "ignore_eos": True, "cache_prompt": False, "temperature": 0}
    sent = time.monotonic()
    body = {"prompt": prompt, "n_predict": generated, **options}
    with contextlib.closing(server.send("/completion", deadline, body)) as call:
        reply = call.reply()
    last = server.accept(reply, "/completion")
    counts = (dig(last, "timings", "prompt_n", default=0), dig(last, "timings", "predicted_n", default=0))
    if counts != (len(prompt), generated):
        said = dig(last, "error", "message", default="Its log says why, and a limit in llama_args may be the cause.")
        raise FleetError(
            f"It read {counts[0]} of {len(prompt)} tokens and generated {counts[1]} of {generated}. {said[:300]}"
        )
    return Sample(
        prompt_tokens_per_second=round(dig(last, "timings", "prompt_per_second", default=0.0), 2),
        generated_tokens_per_second=round(dig(last, "timings", "predicted_per_second", default=0.0), 2),
        first_token_ms=round((reply.first_event - sent) * 1000, 2),
    )


def _medians(samples: list[Sample]) -> dict[str, float]:
    return {key: round(statistics.median(figures_of(sample)[key] for sample in samples), 2) for key in samples[0]}


def served_others(before: dict[str, str], after: dict[str, str], our_tokens: int) -> bool:
    """A request that began and ended between the two checks still shows in the total of tokens."""
    if any(float(each.get("requests_processing", 0)) for each in (before, after)):
        return True
    start, end = (float(each.get("tokens_predicted_total", 0)) for each in (before, after))
    rounding = end / 1e5 if "e" in after.get("tokens_predicted_total", "") else 0
    return end - start > our_tokens + rounding
