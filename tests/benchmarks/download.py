"""One node fetches and verifies 2 GB, with the role `model` and with `get_url`."""

import tempfile
from pathlib import Path

import lab
from benchmarks.common import FOLDER, Figure, hosts, in_turns, ratio
from lab import sparse
from lab.common import sha256
from lab.fleet import Node

# The high-water mark only grows, so the last reading before the job ends is its peak.
WATCH = """while sleep 0.5; do
    for job in $(pgrep -f 'llamafleet/agent-.* jo[b] model'); do grep VmHWM /proc/$job/status; done
done"""


def measure():
    with tempfile.TemporaryDirectory() as folder, hosts(1, memory="8g") as fleet:
        model, node = sparse.write_llama(Path(folder, "large.gguf"), 2 * 10**9), Node(fleet.names[0])
        lab.share(model)
        settings = {"model": f"{lab.FILES_URL}/{model.name}", "model_sha256": sha256(model), "ctx_size": 512}

        def fetch(tag):
            return fleet.run("all", f"--tags={tag}", playbook=FOLDER / "download.yml", **settings)

        def afresh(tag):
            node.sh("rm -rf /var/lib/llamafleet/models/* /var/lib/llamafleet/pins /srv/large.gguf")
            return fetch(tag)

        fetch("role").succeeded()
        node.write("/run/watch", WATCH)
        node.sh("systemd-run --property=StandardOutput=file:/run/peaks sh /run/watch")
        ours, plain = in_turns(3, lambda: afresh("role"), lambda: afresh("get_url"))
        peak = max(int(line.split()[1]) for line in node.sh("cat /run/peaks").splitlines())
    yield ratio("Wall, against get_url with a checksum", ours.wall, plain.wall, "s", most=1)
    yield Figure("Peak memory, MiB", peak / 1024, most=100)
