"""What a run says is so."""

import json

import pytest

from lab.fleet import Fleet, Node
from lab.promises import certificate


@pytest.mark.slow
def test_nothing_that_a_run_writes_is_read_as_an_inventory(changed_site, tmp_path):
    folder = tmp_path / "inventory"
    folder.mkdir()
    (folder / "hosts").write_text(
        "[llama_nodes]\nlab-a llama_api_key=\"{{ lookup('llamafleet.llamacpp.api_key') }}\" llama_replace_keys=true\n"
    )
    first, second = (Fleet(folder).run("all").succeeded() for _ in range(2))
    key = (folder / ".credentials/api_key").read_text().strip()
    assert (key in first.output + second.output, second.changed, second.warnings) == (False, 0, [])
    assert Node("lab-a").answers(key=key)

    (folder / ".credentials").rename(folder / "credentials")
    third = Fleet(folder).run("all").succeeded()
    assert (key in third.output, third.changed, "as an inventory" in third.text) == (False, 0, True)


@pytest.mark.slow
def test_certificates_are_judged(changed_site, tmp_path):
    short, expired = certificate(tmp_path, 10), certificate(tmp_path, -1)
    text = changed_site.run(a=short).succeeded().text
    assert ("the gateway serves plain HTTP" in text, "is for fleet.example" in text) == (True, True)
    changed_site.serves()
    changed_site.run(a=expired).failed("llama_tls_cert expired on", "Nothing was changed")
    assert "expires on" in changed_site.run(playbook="status.yml", a=short).succeeded().text
    swapped = {"tls_cert": short["tls_key"], "tls_key": short["tls_cert"]}
    changed_site.run("--check", a=swapped).failed("llama_tls_cert")


def test_a_run_that_matches_nothing_fails(tmp_path):
    (tmp_path / "hosts").write_text("[jetsons]\nlab-a\n[sparks]\nlab-b\n[llama_gateways]\nlab-c\n")
    Fleet(tmp_path / "hosts").run("sparks", playbook="status.yml").failed(
        "matches no node", "The group sparks has a model", "Did you mean llama_gateway?"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "settings", "phrase"),
    [
        ([], {"args": "--tmep 0.2"}, "--tmep"),
        ([], {"args": "--chat-template-file /missing.jinja"}, "/missing.jinja"),
        (["-e", "llama_args=--temp 0.2 --top-k 20"], {}, "second pair of quotes"),
    ],
)
def test_check_mode_refuses_what_the_run_would(site, flags, settings, phrase):
    site.run("--check", *flags, limit="lab-a", a=settings).failed(phrase)


@pytest.mark.slow
def test_one_mistake_gives_one_message(site):
    run = site.run(limit="lab-a", a={"model": "models/x.gguf"}).failed("models/x.gguf")
    assert "llama_remove_instances" not in run.text


def test_status_of_a_part_of_the_fleet_says_so_and_shows_each_command_and_log(site):
    run = site.run(limit="lab-a", playbook="status.yml").succeeded()
    saved = json.loads((site.folder / "output/status.json").read_text())
    assert ("only a part of the fleet" in run.text, saved["left_out"]) == (True, ["lab-b", "lab-c"])
    (instance,) = saved["nodes"][0]["instances"]
    assert instance["log"] == "journalctl -u llamafleet@default.service"
    assert " ".join(Node("lab-a").arguments[1:3]) in instance["command"]


@pytest.mark.slow
def test_a_data_disk_that_is_not_mounted_is_named_and_waited_for(changed_site):
    node, on_disk = Node("lab-a"), {"limit": "lab-a", "a": {"data_dir": "/mnt/ssd/llama"}}
    mount = "mount --bind /srv/ssd /mnt/ssd"
    node.sh(f"mkdir -p /srv/ssd /mnt/ssd && {mount}")
    changed_site.run(**on_disk).succeeded()
    node.sh(f"systemctl stop {node.unit} && umount /mnt/ssd && systemctl start --no-block {node.unit}")
    try:
        changed_site.run(**on_disk).failed("/mnt/ssd, which holds llama_data_dir, is not mounted")
        changed_site.run(playbook="status.yml", **on_disk).failed(
            "/mnt/ssd, which holds llama_data_dir, is not mounted"
        )
        assert node.sh("ls -A /mnt/ssd") == ""
    finally:
        node.sh(mount)
    node.wait_until_it_answers()
