"""Nothing of the user's is lost. That the named bytes serve is part of "green means done"."""

from pathlib import Path

from simulation.machines import origins
from simulation.record import require


def stored_weights(site):
    """By host."""
    stored = {}
    for name, host in site.hosts.items():
        with site.on(host):
            copies = Path("/var").glob("*/llamafleet/models/[!.]*/data.gguf")
            stored[name] = {origins.name_of(path.read_bytes()) for path in copies}
    return stored


def nothing_is_lost(record, site, own_files, stored_before):
    for (host, path), weights in own_files.present.items():
        is_intact = own_files.read(host, path) == origins.model(weights)
        require(is_intact, "the user's files stay as they are", f"{path} on {host or 'the controller'} has changed")
    if record.run.extra.get("remove_only_copies"):
        return
    bundled = _bundled_weights(site, record.run.extra.get("bundle"))
    for node, stored in stored_weights(site).items():
        originals = {weights for (host, _path), weights in own_files.present.items() if host in ("", node)}
        lost = {weights for weights in stored_before[node] - stored if not origins.can_be_fetched(weights)}
        lost -= originals | bundled
        require(not lost, "an only copy is never lost", f"{node} has deleted {sorted(lost)}")


def _bundled_weights(site, bundle):
    contents = [path.read_bytes() for path in (site.folder / "inventory" / bundle).glob("files/*")] if bundle else []
    return {origins.name_of(content) for content in contents if content.startswith(b"GGUF")}
