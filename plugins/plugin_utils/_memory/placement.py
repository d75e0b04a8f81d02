"""Which GPUs a server uses, and which tensors stay off them, by the command line that will really run."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...module_utils._base.errors import FleetError
from ...module_utils._base.sizes import GIB
from ...module_utils._contracts.hardware import DEVICE_PREFIXES, Gpu, Hardware
from ...module_utils._gguf.architectures import Metadata
from ...module_utils._gguf.header import Header, block_tensors
from .._platforms.backends import given_gpus, gpus_for
from .._settings.server_flags import Flags
from .placing_flags import is_on, items

LARGE_CARVE_OUT = 2 * GIB  # a smaller one is the BIOS's default, which the display uses

# Each hides cards from the next, which numbers the rest from 0.
_VISIBLE = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "vulkan": ("GGML_VK_VISIBLE_DEVICES",),
    "sycl": ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
}
# As in llama.cpp's common/common.h.
_EXPERTS, _DENSE = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps", r"\.ffn_(up|down|gate)\."
_INPUTS, _OUTPUT = ("token_embd.weight", "per_layer_token_embd.weight"), "output.weight"

Cards = frozenset[int]  # places in the hardware's list of GPUs


class Placement(NamedTuple):
    devices: list[str]  # as the server names them
    shares: dict[Cards, float]  # of the model. The server divides a share among its cards by their free memory
    doubts: list[str]  # the flags and variables whose effect is not certain


def memory_of(gpu: Gpu) -> int:
    """What it has apart from the main memory, where that is known."""
    return gpu["carve_out"] if gpu["carve_out"] >= LARGE_CARVE_OUT else gpu["memory"] or 0


def place(
    flags: Flags, environment: Mapping[str, str], hardware: Hardware, backend: str, given: Sequence[str] = ()
) -> Placement:
    """`given` names the only GPUs that its container has."""
    named = items(flags, "--device")
    if backend == "cpu" or named == ["none"]:
        return Placement([], {}, [])
    gpus, used = hardware["gpus"], given_gpus(hardware, backend, given)
    visible = [index for index, gpu in enumerate(gpus) if any(gpu is each for each in used)]
    everything, reasons = visible, []
    unused = [gpu for gpu in gpus_for(hardware, backend) if gpu not in used and not given]  # these have numbers too
    for variable in [each for each in _VISIBLE.get(backend, ()) if each in environment and everything]:
        exact = backend in ("cuda", "rocm") and not unused
        visible = _left_visible(variable, environment[variable], visible, gpus, exact)
        reasons.append(variable)
    cards = {f"{DEVICE_PREFIXES[backend]}{number}": index for number, index in enumerate(visible)}
    devices = named or list(cards) or [f"{DEVICE_PREFIXES[backend]}0"]
    if not set(devices) <= set(cards):  # the engine checks these names before anything stops
        return Placement(devices, _pooled(everything, gpus), ["--device"] if named and everything else [])
    doubts = [f"{each} beside an integrated GPU" for each in reasons if unused]
    doubts += [f"the MIG slice in {each}" for each in reasons if "MIG-" in environment[each]]
    if backend == "cuda" and environment.get("NVIDIA_VISIBLE_DEVICES", "all") != "all":
        doubts.append("NVIDIA_VISIBLE_DEVICES, which should be CUDA_VISIBLE_DEVICES to hide a card")
    reasons += ["--device"] if named else []
    reasons += [flag for flag in ("--split-mode", "--tensor-split") if flag in flags]
    shares = _divided(flags, [cards[name] for name in devices], gpus)
    doubts += ["--split-mode"] if flags.get("--split-mode") == "row" and len(devices) > 1 else []
    # Only CUDA's order can be made that of the bus, in which the cards are listed here.
    alike = len({memory_of(gpus[index]) for index in everything}) == 1
    by_bus = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" and all(
        re.fullmatch(r"[0-9, ]+", environment[each]) for each in reasons if each in environment
    )
    if not alike and not by_bus and shares != _pooled(everything, gpus):
        doubts += [f"{each} on cards of different sizes" for each in reasons[:1]]
    return Placement(devices, shares, doubts)


def _left_visible(variable: str, value: str, cards: list[int], gpus: Sequence[Gpu], exact: bool) -> list[int]:
    """Unless the numbers are `exact`, they also count integrated and software devices."""
    wanted = re.split(r"[,;\s]+", re.sub(r"\w+:", "", value).strip(",; "))  # oneAPI writes level_zero:0
    if wanted in (["all"], ["*"], ["gpu"]):
        return cards
    if all(each.startswith(("GPU-", "MIG-")) for each in wanted):  # any card may have that UUID
        return sorted(cards, key=lambda index: memory_of(gpus[index]))[: len(wanted)]
    numbers = [str(number) for number in range(len(cards))]
    if set(wanted) <= set(numbers):
        return [cards[int(each)] for each in dict.fromkeys(wanted)]
    if not exact:
        return cards[: len(wanted)]
    raise FleetError(
        f"llama_env sets {variable} to {value!r}, and this node's GPUs have the numbers {', '.join(numbers)}. "
        "Correct it. To serve without a GPU, set llama_backend=cpu."
    )


def _pooled(cards: Sequence[int], gpus: Sequence[Gpu]) -> dict[Cards, float]:
    """Nothing, where the GPU works in the main memory or does not tell its size."""
    return {frozenset(cards): 1.0} if cards and all(memory_of(gpus[index]) for index in cards) else {}


def _divided(flags: Flags, cards: list[int], gpus: Sequence[Gpu]) -> dict[Cards, float]:
    mode = flags.get("--split-mode")
    if mode == "none":
        main = str(flags.get("--main-gpu", "0"))
        if main not in map(str, range(len(cards))):
            raise FleetError(f"llama_args must give --main-gpu a number from 0 to {len(cards) - 1} on this node.")
        return _pooled([cards[int(main)]], gpus)
    parts = [part for each in items(flags, "--tensor-split") for part in each.split("/") if part]
    if not all(re.fullmatch(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+", part) for part in parts):
        raise FleetError("llama_args must give --tensor-split a number for each card, such as 3,1.")
    weights = [float(part) for part in parts[: len(cards)]]
    if not any(weights) and mode == "tensor":
        weights = [1.0] * len(cards)
    if not any(weights) and _all_rules(flags):  # layers differ in size, so a card can overflow while the pool has room
        weights = [memory_of(gpus[card]) for card in cards]
    if not any(weights) or not _pooled(cards, gpus):
        return _pooled(cards, gpus)
    return {frozenset([card]): weight / sum(weights) for card, weight in zip(cards, weights) if weight}


def spread(layers: Sequence[int], shares: Sequence[float]) -> list[int]:
    """The bytes on each card. The server deals out the layers by their number, whatever their size."""
    limits, on_cards = list(accumulate(shares))[:-1], [0] * len(shares)
    for index, size in enumerate(layers):
        on_cards[bisect_right(limits, index / len(layers))] += size
    return on_cards


def kept_on_cpu(flags: Flags, header: Header) -> tuple[tuple[int, ...], list[str]]:
    """The bytes of each block that stay in the main memory, and the flags that could not be followed."""
    rules = _all_rules(flags)
    if not rules:
        return (), []
    given = list(dict.fromkeys(flag for flag, _pattern, _target in rules))
    if header["block_tensors"] is None:
        return (), given
    if any("[:" in pattern for _flag, pattern, _target in rules):  # C++ knows [[:digit:]], and Python does not
        return (), given
    try:
        patterns = [(re.compile(pattern), _is_main_memory(target)) for _flag, pattern, target in rules]
    except re.error:
        return (), given

    def is_on_cpu(name: str, otherwise: bool) -> bool:
        return next((on_cpu for pattern, on_cpu in patterns if pattern.search(name)), otherwise)

    kept = [0] * Metadata(header).blocks
    for block, name, size in block_tensors(header):
        if block < len(kept) and is_on_cpu(name, False):
            kept[block] += size
    moves_more = is_on_cpu(_OUTPUT, False) or not all(is_on_cpu(name, True) for name in _INPUTS)
    return tuple(kept), ["--override-tensor"] if moves_more else []


def names_a_gpu(flags: Flags) -> bool:
    """Whether some tensors go to a GPU wherever their layer is."""
    return not all(_is_main_memory(target) for _flag, _pattern, target in _all_rules(flags))


def _all_rules(flags: Flags) -> list[tuple[str, str, str]]:
    return [(flag, pattern, target) for flag in flags for pattern, target in _rules(flags, flag)]


def _rules(flags: Flags, flag: str) -> list[tuple[str, str]]:
    """Each is a pattern for the names of tensors, and their place. The first that matches decides."""
    if flag == "--override-tensor":
        return [(each.partition("=")[0], each.partition("=")[2]) for each in items(flags, flag)]
    if flag == "--cpu-moe" and is_on(flags, flag):
        return [(_EXPERTS, "CPU")]
    if flag in ("--n-cpu-moe", "--n-cpu-ffn") and re.fullmatch("[1-9][0-9]{0,3}", str(flags[flag])):
        blocks = "|".join(map(str, range(int(str(flags[flag])))))
        return [(rf"blk\.({blocks}){_EXPERTS if flag == '--n-cpu-moe' else _DENSE}", "CPU")]
    return []


def _is_main_memory(buffer_type: str) -> bool:
    return buffer_type.startswith("CPU") or buffer_type.endswith("_Host")
