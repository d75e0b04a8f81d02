"""Only lab-large can install the converter, so a conversion anywhere else would fail."""

import json
import shlex
import shutil

import numpy as np
import pytest
import yaml

import lab
from lab import safetensors, smollm, source
from lab.common import sh
from lab.fleet import Fleet, Node

MODEL = f"{smollm.REPOSITORY}:Q4_K_M"
CACHE = "/var/lib/llamafleet/fleet-cache"
QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_tokens": 24,
}
TEXTS = ["A Jetson serves a small model.", "Der Zug nach Köln fährt um 8:15!", "short"]
REFERENCE = """
import json, sys, transformers
folder, texts = sys.argv[1], json.loads(sys.argv[2])
tokenizer, model = (x.from_pretrained(folder) for x in (transformers.AutoTokenizer, transformers.AutoModel))
print(json.dumps([model(**tokenizer(x, return_tensors="pt")).last_hidden_state[0].mean(0).tolist() for x in texts]))
"""


@pytest.fixture(scope="module")
def nodes():
    Node("lab-large").write("/etc/pip.conf", safetensors.PIP_CONF)
    return [Node("lab-small"), Node("lab-large")]


@pytest.fixture
def fleet(tmp_path_factory):
    """With its inventory in a folder that a lock file may be written to."""
    folder = tmp_path_factory.getbasetemp()
    made = Fleet("convert")
    made.inventories = [shutil.copy(each, folder / each.name) for each in made.inventories]
    return made


@pytest.fixture
def repository(calm_services, tmp_path):
    """SmolLM2 on the Hub, beside code and a pickle."""
    folder = shutil.copytree(safetensors.published(smollm.REPOSITORY), tmp_path / "published")
    for name in ("modeling.py", "pytorch_model.bin"):
        (folder / name).write_text("raise SystemExit('this must never be fetched')")
    lab.control.publish(smollm.REPOSITORY, folder)
    return folder


def answer(node, **more):
    return node.request("/v1/chat/completions", QUESTION | more)[1]["choices"][0]["message"]["content"]


def whole_weights():
    return [x for x in lab.control.requests("*/model.safetensors", "cdn") if not x.range]


@pytest.fixture
def converted(fleet, nodes, repository):
    fleet.run("all", model=MODEL).succeeded()
    lab.control.reset()
    lab.control.publish(smollm.REPOSITORY, repository)


def test_with_permission_one_node_converts_in_a_sandbox_and_all_answer(fleet, nodes, repository):
    for node in nodes:
        node.sh("rm -rf /var/lib/llamafleet/models/* /var/lib/llamafleet/pins")
    fleet.run("all", model=MODEL, convert=False).failed("only safetensors weights (257 MiB)", "llama_convert=true")
    told = fleet.run("all", "--check", model=MODEL).succeeded().text
    assert f"convert {MODEL} from safetensors to Q4_K_M" in told
    assert "from lab-large, which converts it" in told
    assert whole_weights() == []

    running, large = fleet.start("all", model=MODEL), nodes[1]
    large.wait_for("pgrep -f 'convert_hf_to_ggu[f].py.*--outtype'", timeout=900)
    seen = large.sh(
        "p=$(pgrep -nf 'convert_hf_to_ggu[f].py'); stat -c %U /proc/$p; grep -o '^ *[a-z0-9]*:' /proc/$p/net/dev"
    )
    assert seen.split()[0] == "nobody"
    assert "eth0:" not in seen.split()
    assert "converting SmolLM2-135M-Instruct" in running.finish().succeeded().text
    assert all("Paris" in answer(node) for node in nodes)
    assert len(whole_weights()) == 1
    assert not lab.control.requests("*.py") + lab.control.requests("*.bin")
    assert "partial" not in large.sh(f"ls {CACHE}")
    assert fleet.run("all", model=MODEL).succeeded().changed == 0


@pytest.mark.slow
def test_the_lock_has_the_result_which_a_second_conversion_repeats_and_a_bundle_carries(
    fleet, nodes, converted, tmp_path
):
    settings = {"model": MODEL, "lock": str(tmp_path / "llamafleet.lock")}
    fleet.run("all", playbook="lock.yml", **settings).succeeded()
    entry = yaml.safe_load((tmp_path / "llamafleet.lock").read_text())["models"][MODEL]
    assert entry["converter"] == source.commit()
    fleet.run("all", playbook="bundle.yml", bundle=str(tmp_path / "bundle"), **settings).succeeded()
    for node, more in zip(nodes, ({"bundle": str(tmp_path / "bundle")}, {}), strict=True):
        node.sh("rm -r /var/lib/llamafleet/models/* /var/lib/llamafleet/pins")
        fleet.run(node.name, **settings, **more).succeeded()
        assert [node.sh(f"sha256sum {node.release}/model/*").split()[0]] == list(entry["files"].values())
    assert len(whole_weights()) == 1


@pytest.mark.slow
def test_an_adapter_on_the_controller_is_converted_and_changes_the_answer(fleet, nodes, repository, tmp_path):
    settings = {"model": MODEL, "args": f"--lora {safetensors.write_adapter(tmp_path / 'my-adapter')}"}
    fleet.run("all", force=True, **settings).succeeded()
    plain, adapted = (answer(nodes[0], lora=[{"id": 0, "scale": scale}]) for scale in (0, 8))
    assert "Paris" in plain and adapted != plain
    assert fleet.run("all", **settings).succeeded().changed == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "told"),
    [
        ("config.json", "LlamaForCausalLM", "NovelForCausalLM", "does not know the architecture NovelForCausalLM"),
        pytest.param(
            "tokenizer.json",
            '"individual_digits": true',
            '"individual_digits": false',
            "pre-tokenizer was not recognized",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_the_converter_does_not_know_costs_no_download(
    fleet, nodes, repository, converted, stays_up, name, old, new, told
):
    text = json.dumps(json.loads((repository / name).read_text()))
    (repository / name).write_text(
        text.replace(old, new).replace('"normalizer": null', '"normalizer": {"type": "Lowercase"}')
    )
    lab.control.publish("lab/novel", repository)
    with stays_up(nodes[1]):
        fleet.run("lab-large", model="lab/novel").failed(told, "its weights were not fetched")
    assert whole_weights() == []
    assert "partial" not in nodes[1].sh(f"ls {CACHE}")


@pytest.mark.slow
def test_an_embedding_model_in_a_folder_of_the_node_agrees_with_transformers(fleet, nodes):
    large, folder = nodes[1], "/home/nvidia/all-MiniLM-L6-v2"
    sh("scp", "-rF", lab.SSH_CONFIG, safetensors.published(safetensors.MINILM), f"lab-large:{folder}")
    settings = {"model": "~/all-MiniLM-L6-v2"}
    fleet.run("lab-large", **settings).succeeded()
    assert fleet.run("lab-large", **settings).succeeded().changed == 0
    ours = [each["embedding"] for each in large.request("/v1/embeddings", {"input": TEXTS})[1]["data"]]
    theirs = json.loads(
        large.sh(f"{CACHE}/converter-*/bin/python {shlex.join(['-c', REFERENCE, folder, json.dumps(TEXTS)])}")
    )
    cosines = [np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]
    print("cosines:", cosines)
    assert min(cosines) >= 0.999
