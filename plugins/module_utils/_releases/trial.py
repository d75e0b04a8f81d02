"""What a server must show before a start counts."""

from __future__ import annotations

from typing import Callable

from .._base.errors import FleetError
from .._contracts.probe import ProbeResult, gpus_in_use
from .._contracts.spec import Spec
from .._server.client import ProbeError
from .._server.probe import probe
from .._system.process import is_running
from . import health, router, sense, workers
from .release import Release


def prove(release: Release, process: int, is_new: bool, current: Release | None) -> ProbeResult:
    """A new router generates with each of its models, and a proven one with its first. That one stays loaded."""

    def alive() -> bool:
        workers.keep_alive(release.spec, process)  # a worker may lose power while the model loads
        return is_running(process)

    if "head" in release.spec:
        return workers.wait_until_listening(release.spec, process, alive)
    results = {}
    for model in reversed(release.served if is_new else release.served[:1]):
        try:
            results[model["alias"]] = _generate(
                release, model, is_new and sense.is_required(model, current), is_new, alive
            )
        except FleetError as error:
            if "models" not in release.spec:
                raise
            raise ProbeError(error.kind, f"The model {model['alias']} failed. {error}") from None
    alive()
    for name, status in router.statuses(release).items() if "models" in release.spec else ():
        model = next(each for each in release.served if each["alias"] == name)
        results[name] = {**results.get(name, router.resting(release, model, status)), "status": status}
    return router.together(release, results)


def _generate(release: Release, model: Spec, needs_sense: bool, is_new: bool, alive: Callable[[], bool]) -> ProbeResult:
    result = probe(
        release.server(),
        model=model["alias"],
        timeout=model["start_timeout"],
        vision=any(file["role"] == "mmproj" for file in model["files"]),
        model_path=release.model_path(model),
        wait_for_port=True,
        busy_ok=not needs_sense,  # clients that were waiting for it may take every slot at once
        pooling=health.pools(model) and is_new,
        alive=alive,
    )
    if "models" in release.spec:
        result = router.with_own_server(release, model, result)
    if model["keyed"] and not result["key_enforced"]:
        raise FleetError("The server answers without a key. Check llama_api_key.")
    if model["devices"] and result["devices"] and not gpus_in_use(result):
        raise FleetError("The model is not on the GPU. Check llama_gpu_layers, or set llama_backend=cpu.")
    if needs_sense and result["sensible"] is False:
        raise sense.loss(result)
    return result
