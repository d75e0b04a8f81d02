"""The administrator's own model files, on the controller or on nodes, and a URL whose query chooses the file."""

from pathlib import Path
from typing import NamedTuple

from simulation.history import Run
from simulation.machines import origins


class FileChange(NamedTuple):
    path: str  # one that starts with ./ is on the controller
    weights: str | None  # None deletes it. Writing the same ones again gives only other timestamps
    host: str = ""

    def __str__(self):
        change = f"write {self.weights} to" if self.weights else "delete"
        return f"{change} {self.path} on {self.host or 'the controller'}"


class _AnyOf(frozenset):
    def __eq__(self, weights):
        return weights in self

    def __hash__(self):
        return super().__hash__()


class OwnFiles:
    def __init__(self, site):
        self._site = site
        self.present = {}  # by host and path, the weights
        self._past = {}  # by path, all that it has held

    def change(self, changes):
        for path, weights, host in changes:
            with self._site.on(self._site.hosts.get(host)):
                file = self._located(path)
                file.unlink(missing_ok=True)
                self.present.pop((host, path), None)
                if weights:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(origins.model(weights))
                    self.present[host, path] = weights
                    self._past.setdefault(path, set()).add(weights)

    def read(self, host, path):
        with self._site.on(self._site.hosts.get(host)):
            file = self._located(path)
            return file.read_bytes() if file.exists() else None

    def _located(self, path):
        return self._site.folder / "inventory" / path if path.startswith(".") else Path(path)

    def weights_named(self, node, model):
        """Where the file is gone, the node keeps whichever of its versions it has."""
        if model.startswith(origins.VERSIONED):
            return origins.version_in(model)
        if not model.startswith((".", "/")):
            return model.rpartition(":")[2]
        return self.present.get((node, model)) or self.present.get(("", model)) or _AnyOf(self._past.get(model, ()))


def own_file(author):
    """A file is deployed, is then replaced, touched or deleted, and gives way to another model."""
    nodes, number = author.some_nodes(), len(author.runs)
    path = f"./mine-{number}.gguf" if author.chance(0.6) else f"/srv/mine-{number}.gguf"
    places = nodes if path.startswith("/") else [""]

    def changes(weights):
        return tuple(FileChange(path, weights, host) for host in places)

    yield Run(edits=_serving(author, nodes, path), files=changes(f"first{number}"))
    fate = author.random.choice([f"later{number}", f"later{number}", f"first{number}", None, None])
    yield Run(files=changes(fate), edits=() if fate else _serving(author, nodes, f"{origins.REPOSITORY}:F16"))
    if author.chance(0.7):
        yield Run(edits=tuple((node, {"args": f"--temp 0.{number + 10}"}) for node in nodes))
    else:
        yield Run("uninstall", extra={"remove_models": True})
        yield Run()


def versioned_url(author):
    nodes, is_locked = author.some_nodes(), author.chance(0.7)
    for version in (1, 2):
        edits = _serving(author, nodes, f"{origins.VERSIONED}?versionId={version}&token={len(author.runs)}")
        yield Run("lock" if is_locked else "site", edits=edits)
        if is_locked:
            yield Run()


def _serving(author, nodes, model):
    return tuple(
        (node, {"model": model, "models": None, "alias": author.setting(node, "alias", "smol")}) for node in nodes
    )
