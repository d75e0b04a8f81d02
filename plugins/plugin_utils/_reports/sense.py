"""What to say of a model whose answers have never made sense."""

from __future__ import annotations

from ...module_utils._contracts.hardware import Hardware
from ...module_utils._contracts.probe import ProbeResult, gpus_in_use


def sense_warning(instance: str, model: str, probe: ProbeResult, hardware: Hardware) -> str | None:
    if probe["sensible"] is not False:
        return None
    causes = ["a damaged or badly converted model file", "a quant that is too small", "a flag in llama_args"]
    if gpus_in_use(probe) or hardware["gpus"]:
        causes.append("a fault in the GPU's code, which llama_backend=cpu would show")
    if hardware["board"]["family"] == "orin":
        causes.append("an old llama_version, as builds of 2025 garble Gemma 3n on an Orin")
    if hardware["cuda"]["version"] == "13.2":
        causes.append("CUDA 13.2, whose compiler is reported to break the IQ quants")
    of_instance = "" if instance == "default" else f" of the instance {instance}"
    return (
        f"The model {model}{of_instance} may be producing nonsense: "
        f"in a simple test it answered {probe['sense_answer']!r}. "
        f"Some unusual models do that. Otherwise the known causes on this hardware are: {'; '.join(causes)}."
    )
