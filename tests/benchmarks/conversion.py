"""Six bare nodes get a model that is published only as safetensors."""

import lab
from benchmarks.common import Figure, hosts
from lab import safetensors, smollm
from lab.fleet import Node


def measure():
    folder = safetensors.published(smollm.REPOSITORY)
    with hosts(6, packages=("libgomp1",), mounts=(str(safetensors.WHEELS),)) as fleet:
        nodes = [Node(name) for name in fleet.names]
        for node in nodes:
            node.write("/etc/pip.conf", safetensors.PIP_CONF)
        lab.control.publish(smollm.REPOSITORY, folder)
        fleet.run("all", model=f"{smollm.REPOSITORY}:Q4_K_M", convert=True, ctx_size=512).succeeded()
        converters = [x for x in nodes if x.sh("ls -d /var/lib/llamafleet/fleet-cache/converter-* || true")]
        yield Figure("Nodes that converted", len(converters), least=1, most=1)
        whole = [each for each in lab.control.requests("*/model.safetensors", "cdn") if not each.range]
        yield Figure("Downloads of the weights", len(whole), least=1, most=1)
