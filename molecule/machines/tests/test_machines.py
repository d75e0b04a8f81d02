import json
import re
import shutil

import pytest

import lab
from lab import debs, models
from lab.common import SUBNET
from lab.fleet import KEY, Node, Site

BOOTLOADER = "nvidia-l4t-bootloader"
BROKEN_SOURCES = {"robots.list": f"deb {lab.FILES_URL}/gone stable main\n", "page.list": "<!doctype html>\n"}
REFUSING_PROXY = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(407)
http.server.HTTPServer(("127.0.0.1", 3128), Handler).serve_forever()
"""


def site_of(folder, nodes, gateways=()):
    """`nodes` holds the variables of each."""
    site, groups = Site("machines", folder), folder / "groups.json"
    groups.write_text(
        json.dumps({"llama_nodes": {"hosts": nodes}, "llama_gateway": {"hosts": dict.fromkeys(gateways)}})
    )
    site.inventories.append(groups)
    return site


def leave_a_bootloader_half_configured(node, folder):
    script = "#!/bin/sh\ntouch /var/tmp/stuck-ran\necho 'ERROR. This carrier board is unknown.'\nexit 1\n"
    package = debs.build(folder, BOOTLOADER, scripts={"postinst": script})
    lab.share(package)
    node.sh(f"curl -sf -o /tmp/stuck.deb {lab.FILES_URL}/{package.name} && ! dpkg --install /tmp/stuck.deb")
    node.sh("rm /var/tmp/stuck-ran")


def give_ipv6(node):
    """Its variables. The lab's own machine has no address on this network, so SSH keeps to IPv4."""
    address = f"fd00:213::{node.address.rpartition('.')[2]}"
    node.sh(f"echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6 && ip address replace {address}/64 dev eth0 nodad")
    ssh = f"-F {lab.SSH_CONFIG} -o ProxyCommand=none -o HostName={node.address}"
    return {"ansible_host": address, "ansible_ssh_common_args": ssh}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """Two nodes that reach each other only by IPv6. lab-a is also the gateway, and has the unfinished package."""
    folder, stuck, other = tmp_path_factory.mktemp("first-run"), Node("lab-a"), Node("lab-b")
    leave_a_bootloader_half_configured(stuck, tmp_path_factory.mktemp("package"))
    for node in (stuck, other):
        for name, text in BROKEN_SOURCES.items():
            node.write(f"/etc/apt/sources.list.d/{name}", text)
    site = site_of(folder, {node.name: give_ipv6(node) for node in (stuck, other)}, [stuck.name])
    with stuck.cut_off(other), other.cut_off(stuck):
        run = site.run("all", client_settings=True).succeeded()
    return run, folder / "output"


def test_broken_sources_are_named_and_left_as_they_are(first_run):
    run, _output = first_run
    for node in (Node("lab-a"), Node("lab-b")):
        assert node.sh("dpkg-query --show --showformat='${db:Status-Status}' libgomp1") == "installed"
        for name, text in BROKEN_SOURCES.items():
            assert f"{node.name}: apt cannot use a source in /etc/apt/sources.list.d/{name}" in run.text
            assert node.sh(f"cat /etc/apt/sources.list.d/{name}") == text.strip()


def test_only_our_packages_are_finished(first_run):
    run, _output = first_run
    stuck = Node("lab-a")
    stuck.sh("test ! -e /var/tmp/stuck-ran")
    states = stuck.sh("dpkg-query --show --showformat='${Package} ${db:Status-Status}\\n'").splitlines()
    at_rest = (" installed", " config-files", " not-installed")
    assert [line for line in states if not line.endswith(at_rest)] == [f"{BOOTLOADER} half-configured"]
    assert "haproxy installed" in states
    assert stuck.sh("systemctl is-active haproxy || true") == "inactive"
    assert f"{BOOTLOADER} (half-configured)" in run.text


def test_every_url_answers_on_ipv6(first_run):
    run, output = first_run
    written = "\n".join(path.read_text() for path in output.rglob("*") if path.is_file())
    printed, saved = (set(re.findall(r"http://\[[0-9a-f:]+\]:\d+/v1", text)) for text in (run.output, written))
    assert len(printed) == 3
    assert saved
    question = json.dumps({"prompt": "a b c", "max_tokens": 2})
    for url in printed | saved:
        answer = Node("lab-b").sh(f"curl -sfg -H 'Authorization: Bearer {KEY}' --json '{question}' '{url}/completions'")
        assert json.loads(answer)["choices"]
    assert "could not copy" not in run.text
    assert Node("lab-a").answers(), "IPv4 must go on working"


def test_a_proxys_refusal_is_named_and_a_range_goes_around_it(tmp_path):
    node = Node("lab-c")
    site = site_of(tmp_path, {node.name: None})
    node.write("/srv/proxy.py", REFUSING_PROXY)
    node.sh("systemd-run --unit=proxy python3 /srv/proxy.py")
    node.wait_for("curl -s localhost:3128")

    def deploy(seed, no_proxy):
        model = shutil.copy(next(models.tiny(seed=seed).glob("*F16.gguf")), tmp_path / f"proxied-{seed}.gguf")
        lab.share(model)
        node.write("/etc/environment", f"ALL_PROXY=http://me:s3cr3t@127.0.0.1:3128\nno_proxy={no_proxy}\n")
        run = site.run("all", model=f"{lab.FILES_URL}/{model.name}").succeeded()
        assert node.model == model.stem
        assert "s3cr3t" not in run.output
        return run, any(request.client == node.address for request in lab.control.requests(f"*/{model.name}"))

    run, has_fetched_it = deploy(3, "localhost,.example")
    assert "refused by the proxy 127.0.0.1:3128 in ALL_PROXY (HTTP 407" in run.text
    assert not has_fetched_it
    run, has_fetched_it = deploy(4, f"localhost,.example,{SUBNET}")
    assert "refused by the proxy" not in run.text
    assert has_fetched_it
