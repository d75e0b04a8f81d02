import json

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.client_settings import save_client_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports import client_files as files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_files import Keys, Known
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import GatewayEntry, Server
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.reader import Reader

A = Server("a", "default", "coder", "http://a:8080/v1", True, False, 8192, "completion")
B = A._replace(node="b", url="http://b:8080/v1", context=4096)
C = A._replace(node="c", url="https://c:8080/v1", model="poet")
D = A._replace(node="d", url="http://d:8080/v1", model="vectors", kind="embedding")
GATEWAY = GatewayEntry("g", "http://g:8000/v1", True, ["coder", "poet", "vectors"])
KEYS = Keys({(node, "default"): "s3cret" for node in "abcd"})
NOTHING = Known([], [])


def save(folder, fleet, keys):
    save_client_files(folder, files.render(folder, fleet, keys))


def test_opencode_gets_the_chat_models_with_their_least_context(tmp_path):
    save(tmp_path, Known([D, A, B, C], [GATEWAY]), KEYS)
    config = json.loads((tmp_path / "opencode.json").read_text())
    assert config["model"] == config["small_model"] == "llamafleet/coder"
    (provider,) = config["provider"].values()
    assert provider["options"] == {"baseURL": GATEWAY.url, "apiKey": f"{{file:{tmp_path}/llamafleet-a+default.key}}"}
    assert {name: each["limit"]["context"] for name, each in provider["models"].items()} == {
        "coder": 4096,
        "poet": 8192,
    }


def test_without_a_gateway_each_model_is_on_its_first_node(tmp_path):
    save(tmp_path, Known([A, B, C], []), KEYS)
    providers = json.loads((tmp_path / "opencode.json").read_text())["provider"].values()
    assert [(each["options"]["baseURL"], *each["models"]) for each in providers] == [(A.url, "coder"), (C.url, "poet")]


def test_prometheus_gets_a_job_for_each_scheme_and_key(tmp_path):
    save(tmp_path, Known([A, B, C, D._replace(node_only=True)], [GATEWAY]), KEYS)
    jobs = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    found = [(job["scheme"], *(each["targets"][0] for each in job["static_configs"])) for job in jobs]
    assert found == [("http", "a:8080", "b:8080"), ("https", "c:8080"), ("http", "g:8000")]
    assert all((tmp_path / job["authorization"]["credentials_file"]).read_text() == "s3cret" for job in jobs)


def test_keys_are_only_in_private_files_and_old_ones_go(tmp_path):
    save(tmp_path, Known([A, B], []), Keys({("a", "default"): "s3cret", ("b", "default"): "s3cret-old"}))
    (tmp_path / "openai.env").chmod(0o644)
    save(tmp_path, Known([A, B], []), KEYS)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir() if "s3cret" in path.read_text()}
    assert modes == {"openai.env": 0o600, "llamafleet-a+default.key": 0o600}


def test_what_a_run_did_not_see_stays_until_it_leaves_the_inventory(tmp_path):
    a, b, c, gateway = (each._replace(key_tags=[key_tag("s3cret")]) for each in (A, B, C, GATEWAY))
    whole = Known([a, b, c], [gateway])
    save(tmp_path, whole, KEYS)
    listed = [each._replace(context=0) for each in whole.servers]
    assert files.best_known(listed, ["g"], files.recall(tmp_path), Known([a._replace(kind="")], [])) == whole
    assert files.best_known(listed[:1], [], files.recall(tmp_path), NOTHING) == Known([a], [])


@pytest.mark.parametrize(
    ("args", "kind"), [("--embedding", "embedding"), ("--reranking", "rerank"), ({"embeddings": False}, "completion")]
)
def test_a_node_never_seen_is_as_the_inventory_describes_it(args, kind):
    variables = {"llama_model": "/m.gguf", "llama_alias": "vectors", "llama_api_key": "k", "llama_args": args}
    (settings,) = Reader({}, str).node(variables).instances
    listed = files.listed_servers("d", "d", settings)
    assert files.best_known(listed, ["g"], NOTHING, NOTHING) == Known([D._replace(context=0, kind=kind)], [])


@pytest.mark.parametrize("text", ["", "[]", '{"servers": [{"odd": 1}]}'])
def test_a_damaged_record_is_forgotten(tmp_path, text):
    (tmp_path / files.RECORD).write_text(text)
    assert files.recall(tmp_path) == NOTHING


def test_a_folder_that_cannot_be_written_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FleetError, match="llama_output_dir"):
        save(tmp_path / "file", Known([A], []), KEYS)


@pytest.mark.parametrize(("at_gateway", "chosen"), [(["old"], "old"), (["old", "new"], "new")])
def test_the_key_is_the_first_that_the_server_and_its_gateway_both_accept(at_gateway, chosen):
    server = A._replace(key_tags=[key_tag("old"), key_tag("new")])
    fleet = Known([server], [GATEWAY._replace(key_tags=list(map(key_tag, at_gateway)))])
    assert files.working_keys(fleet, {"a": {"default": ["refused", "new", "old"]}}).of(server) == chosen
