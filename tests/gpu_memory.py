"""The memory plan against a real NVIDIA card: PYTHONPATH=collections:tests python tests/gpu_memory.py LLAMA_SERVER

Each server gets the plan's own flags, and a prompt that fills its context. Nothing else may use the card.
The exit status is the number of servers that used more than their plan and the card's reserve.
"""

import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._hardware.detect import read_hardware
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.client import Server
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.flags import parse_help, spell
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.probe import probe
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._memory.sizing import GPU_RESERVE
from lab import sparse
from lab.common import sh
from unit import states
from unit.shapes import SHAPES

PORT, CONTEXT, VOCABULARY = 18080, 16384, 128256
HEADS = {"attention.head_count": 24, "attention.head_count_kv": 8, "context_length": CONTEXT}
DENSE = {"block_count": 28, "embedding_length": 3072, "feed_forward_length": 8192, **HEADS}
EXPERTS = {"expert_count": 32, "expert_used_count": 4, "expert_feed_forward_length": 1024, "feed_forward_length": 1024}
MODELS = {
    "dense": ("llama", DENSE),
    "experts": ("llama", DENSE | EXPERTS | {"block_count": 16}),
    "draft": ("llama", DENSE | {"block_count": 4}),
    **{name: (name, SHAPES[name] | {"context_length": CONTEXT}) for name in ("gemma4", "qwen35", "deepseek2")},
}
CASES = [
    ("dense", {}),
    ("dense", {"llama_parallel": 4}),
    ("dense", {"llama_flash_attn": "off"}),
    ("dense", {"llama_gpu_layers": 14}),
    ("dense", {"llama_args": "-ctk q8_0 -ctv q8_0"}),
    ("dense", {"llama_args": "--no-kv-offload"}),
    ("dense", {"llama_args": "--spec-type draft-simple --model-draft {draft}"}),
    ("dense", {"llama_env": {"CUDA_VISIBLE_DEVICES": "0"}}),
    ("experts", {}),
    ("experts", {"llama_args": "--n-cpu-moe 12"}),
    ("experts", {"llama_args": "-ot exps=CPU"}),
    ("gemma4", {}),
    ("qwen35", {}),
    ("deepseek2", {}),
]


def used():
    return int(sh("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits").split()[0])


def planned(program, paths, name, variables):
    state = states.bare(hardware=read_hardware())
    state["instances"]["default"]["headers"] = {str(paths["draft"]): read_local(paths["draft"])[0].header}
    own = {"llama_engine": "existing", "llama_engine_path": program, "llama_host": "127.0.0.1", "llama_port": PORT}
    own["llama_args"] = variables.get("llama_args", "").format(**paths)
    plan = states.plan(variables | own, state, states.resolution(read_local(paths[name])[0].header))
    return plan.work["releases"][0]


def measured(command, environment):
    before, url = used(), f"http://127.0.0.1:{PORT}"
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            found = probe(Server(url), timeout=120, wait_for_port=True, alive=lambda: server.poll() is None)
            assert any(device["name"] == "CUDA0" and device["model_bytes"] for device in found["devices"]), found
            body = {"prompt": [100 + index % 20 for index in range(CONTEXT - 16)], "n_predict": 8}
            urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode(), timeout=120).close()
            return used() - before
        finally:
            server.kill()


def main(program):
    options, too_low = parse_help(sh(program, "--help")), 0
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        paths = {name: sparse.write(Path(folder, name), *model, VOCABULARY, True) for name, model in MODELS.items()}
        for name, variables in CASES:
            order = planned(program, paths, name, variables)
            command = [program, "--model", paths[name], *spell(order["spec"]["flags"], options)]
            plan, real = order["memory"]["gpu"] // MIB, measured(command, variables.get("llama_env"))
            too_low += plan + GPU_RESERVE // MIB < real
            print(f"{name} {variables}: planned {plan} MiB, used {real} MiB", flush=True)
    return too_low


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
