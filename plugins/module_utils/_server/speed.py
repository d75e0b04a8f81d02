"""How many tokens a second a server manages for each kind of prompt."""

from __future__ import annotations

import contextlib
import time
from typing import Any, NamedTuple

from .._base.errors import FleetError
from . import prompts
from .client import Call, Deadline, Server, dig, dig_list

_OPTIONS = {"ignore_eos": True, "cache_prompt": False, "temperature": 0}


class Workload(NamedTuple):
    context: int
    generated: int
    long: int  # tokens of the long prompt
    clients: int


def speed(server: Server, kind: str, seed: int, load: Workload, deadline: Deadline) -> float:
    """Of generation, except for the long prompt. With several clients it is their total, on the wall clock."""
    if kind == "long":
        prompt = tokens_of(server, prompts.filler(seed, load.long), deadline)[: load.long]
        return _timing(_finish(server, _begin(server, prompt, 1, deadline)), "prompt")
    room = load.context - load.generated - 64  # for a draft
    if kind != "busy":
        prompt = tokens_of(server, {"edit": prompts.edit, "prose": prompts.prose}[kind](seed), deadline)[-room:]
        return _timing(_finish(server, _begin(server, prompt, load.generated, deadline)), "predicted")
    own = [tokens_of(server, prompts.prose(seed + client), deadline)[-room:] for client in range(load.clients)]
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(contextlib.closing(_begin(server, x, load.generated, deadline))) for x in own]
        generated = sum(dig(_finish(server, call), "timings", "predicted_n", default=0) for call in calls)
    return generated / (time.monotonic() - started)


def tokens_of(server: Server, text: str, deadline: Deadline) -> list[int]:
    with contextlib.closing(server.send("/tokenize", deadline, {"content": text, "add_special": True})) as call:
        return dig_list(server.accept(call.reply(), "/tokenize"), "tokens")


def _begin(server: Server, prompt: list[int], generated: int, deadline: Deadline) -> Call:
    return server.send("/completion", deadline, {"prompt": prompt, "n_predict": generated, **_OPTIONS})


def _finish(server: Server, call: Call) -> Any:
    with contextlib.closing(call):
        return server.accept(call.reply(), "/completion")


def _timing(answer: Any, work: str) -> float:
    found = dig(answer, "timings", f"{work}_per_second", default=0.0)
    if found <= 0:
        raise FleetError("It answered without computing anything. A limit in llama_args may be the cause.")
    return found
