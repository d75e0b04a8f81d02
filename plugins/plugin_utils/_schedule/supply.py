"""A node's share of the fetching, compiling and copying, and how the plan announces it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._base.sizes import human_size
from ...module_utils._base.words import called
from ...module_utils._contracts.jobs import SupplyRequest
from ...module_utils._contracts.model import checksums_of, is_path
from ...module_utils._contracts.recipe import engine_name
from .._admit.change import Change
from .._admit.requests import must_reserve
from .._admit.setup import missing_packages
from .._plan.draft import Draft
from .._plan.hosts import Node
from .._plan.sized import has_model
from .._sharing import bundle
from .._sharing.compiling import plan_compile
from .._sharing.rounds import ArtifactRequest, Supplier, Supply, subject_of
from .._sharing.store import may_compile

_VERBS = {"source": "compile", "archive": "fetch", "existing": "use the existing", "image": "pull"}
_ITSELF = Supplier("origin")


def plan_packages(draft: Draft, change: Change, supplies: Sequence[Supply]) -> None:
    compiled = [_engine_of(supply.want) for supply in supplies if _compiles(supply)]
    packages = missing_packages(change.resolved, compiled)
    if packages and change.node.state["hardware"]["apt"]:
        draft.work["packages"] = packages
        step = f"install {', '.join(packages)}"
        if change.node.bundle:
            step += ". The bundle holds no packages, so apt needs a mirror or the internet for these"
        draft.steps.append(step)


def plan_supplies(
    draft: Draft, name: str, change: Change, supplies: Mapping[str, Sequence[Supply]], has_replicas: bool
) -> None:
    node = change.node
    for want in change.requests:
        if want["kind"] == "image" and not node.bundle:
            _plan_pull(draft, want, node)
    for supply in supplies[name]:
        want = as_scheduled(supply)
        if want["kind"] == "model":
            draft.work.setdefault("models", []).append(want)
            draft.steps += _model_steps(supply, node, supplies)
        elif want["kind"] == "image":
            draft.work.setdefault("bundled_images", []).append(want)
            draft.steps.append(_engine_step(supply, node))
        elif "build" in node.scope.roles:
            draft.work.setdefault("engines", []).append(want)
            if _compiles(supply):
                _plan_compile(draft, want, node, has_replicas)
            draft.steps.append(_engine_step(supply, node))


def as_scheduled(supply: Supply) -> ArtifactRequest:
    """The node that is to compile gets the compiler with its other packages."""
    return {**supply.want, "packages": []} if _compiles(supply) else supply.want


def _compiles(supply: Supply) -> bool:
    return supply.supplier.way == "origin" and may_compile(supply.want)


def _engine_of(want: ArtifactRequest) -> str:
    return engine_name(want["request"]["engines"][0]["recipe"])


def _plan_pull(draft: Draft, want: ArtifactRequest, node: Node) -> None:
    pulls = draft.work.setdefault("images", SupplyRequest(data_dir=node.settings.data_dir, engines=[]))
    pulls["engines"] += want["request"]["engines"]
    if want["request"].get("reserve"):
        pulls["reserve"] = True
    draft.steps.append(_engine_step(Supply(want, _ITSELF), node))


def _plan_compile(draft: Draft, want: ArtifactRequest, node: Node, has_replicas: bool) -> None:
    _jobs, pause, shortage = plan_compile(node.settings, node.state, has_replicas)
    if shortage:  # llama_memory_check is off, or the node would have been refused
        draft.warnings.append(shortage)
    meanwhile = "The gateway will use the other nodes" if has_replicas else "Its clients may get no answer"
    draft.steps += [
        f"stop {called(name, node.state['instances'])} during the compile, to free its memory. {meanwhile}"
        for name in pause
    ]
    if node.bundle:
        needs_pip = want["request"]["engines"][0]["recipe"].get("pip_cmake")
        draft.warnings.append(
            f"The bundle has only the source of {want['label']}, so this build will lack the chat page"
            f"{', and it needs a pip mirror for CMake' if needs_pip else ''}. "
            "To avoid that, deploy one such node with internet, and then run bundle.yml."
        )


def _engine_step(supply: Supply, node: Node) -> str:
    want, label, stored = supply.want, supply.want["label"], node.state["engines"]
    if _engine_of(want) in stored:
        is_whole = stored[_engine_of(want)] and not node.settings.verify
        return f"keep {label} for a later run" if is_whole else f"verify {label}, and repair it if necessary"
    if supply.supplier.way == "neighbour":
        return f"copy {label} from {supply.supplier.node}"
    if "bundled" in want and not may_compile(want):
        return f"copy {label} from {bundle.GIVER}"
    (order,) = want["request"]["engines"]
    urls = [server.archive_url for server in node.settings.instances if server.name == order["instance"]]
    if order["recipe"]["kind"] == "archive" and any(url.startswith(".") for url in urls):
        return f"copy {label} from the controller"
    return f"{_VERBS[order['recipe']['kind']]} {label}"


def _model_steps(supply: Supply, node: Node, supplies: Mapping[str, Sequence[Supply]]) -> list[str]:
    want, supplier, label = supply.want, supply.supplier, supply.want["label"]
    (order,) = want["request"]["models"]
    pin, resolution = order["pin"], order["pin"]["resolution"]
    missing = [file for file in resolution["files"] if file["sha256"] not in node.state["models"]]
    if not missing:
        if node.settings.verify or not has_model(pin, node.state):
            return [f"verify {label}, and repair it if necessary"]
        is_reserved = must_reserve(checksums_of(pin), node)
        return [f"keep {label} for a later run" if is_reserved else f"record the revision of {label}"]
    if "converter" in order:
        return _conversion_steps(supply, supplies)
    size = sum(file["size"] or 0 for file in missing)
    amount = f"{human_size(size)}, {size} bytes" if size else "size unknown"
    if supplier.way == "neighbour":
        return [f"copy {label} from {supplier.node} ({amount})"]
    if node.bundle:
        return [f"copy {label} from {bundle.GIVER} ({amount})"]
    if resolution.get("on_controller") and all(is_path(file["location"]) for file in missing):
        return [f"copy {label} from the controller ({amount})"]
    return [f"fetch {label} ({amount})"]


def _conversion_steps(supply: Supply, supplies: Mapping[str, Sequence[Supply]]) -> list[str]:
    want, giver = supply.want, supply.supplier.node
    if supply.supplier.way == "neighbour":
        converts = any(
            subject_of(other.want) == subject_of(want) and other.supplier.way == "origin" for other in supplies[giver]
        )
        return [f"copy {want['label']} from {giver}{', which converts it' if converts else ''}"]
    quant = want["request"]["models"][0]["pin"]["resolution"]["conversion"]["quant"]
    steps = [f"install {', '.join(want['packages'])}, for the conversion"] if want["packages"] else []
    return [*steps, f"convert {want['label']} from safetensors to {quant}, on this node"]
