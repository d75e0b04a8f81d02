"""Today's code takes over a fleet that a release has deployed. Each test starts from fresh hosts.

Today's code may restart the servers, and may word its output as it likes.
"""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import lab
from lab import released
from lab.clients import chat, client_of, load, loses_no_request
from lab.common import wait_until
from lab.fleet import KEY, TINY, Fleet, Node, project_with_other_jobs

GATEWAY, OTHER, WORKER = "lab-up-a", "lab-up-b", "lab-up-w"
SMALL = "lab/tiny-GGUF:Q8_0"
PREVIOUS_CONTEXT, CONTEXT = 512, 1024
INSTANCES = "/var/lib/llamafleet/instances"
UNLOADABLE = "--override-kv llama.block_count=int:99"
MAX_LARGE_REQUESTS = 2000
BOB, LEAVER = "bobs-key-0123456789", "leavers-key-0123456789"
QUEUE_SECONDS = 600


@pytest.fixture(scope="module", autouse=True)
def _services():
    lab.up()


def instance(alias, port, **settings):
    settings = {"model": SMALL, "alias": alias, "port": port, **settings}
    return {f"llama_{name}": value for name, value in settings.items()}


class OldFleet:
    """Two nodes that serve `tiny`, with the gateway and a second instance on the first. Each has a previous release."""

    def __init__(self, version, folder):
        self.project, self.inventory, self.output = released.tree(version), folder / "hosts.yml", folder / "output"
        self.fleet = Fleet(self.inventory)
        self.settings = {"llama_parallel": 2, "llama_ctx_size": PREVIOUS_CONTEXT}
        self.instances = {GATEWAY: {"default": None, "second": instance("second", 8081)}, OTHER: {"default": None}}
        self.places = [(GATEWAY, "default", 8080), (GATEWAY, "second", 8081), (OTHER, "default", 8080)]
        self.models = ["second", "tiny"]
        self.hosts = [GATEWAY, OTHER]

    def start(self, *flags, limit="all", **how):
        nodes = {
            host: {"llama_instances": self.instances[host]} if host in self.instances else None for host in self.hosts
        }
        groups = {"llama_nodes": {"hosts": nodes, "vars": self.settings}, "llama_gateway": {"hosts": {GATEWAY: None}}}
        self.inventory.write_text(yaml.safe_dump(groups, sort_keys=False))
        return self.fleet.start(limit, *flags, **how)

    def run(self, *flags, **how):
        return self.start(*flags, **how).finish()

    def deploy(self):
        lab.up(*(lab.Host(name, memory="4g") for name in self.hosts))
        self.servers = [Node(*place) for place in self.places]
        self.run(project=self.project).succeeded()
        self.change()
        self.run(project=self.project, client_settings=True, output_dir=str(self.output)).succeeded()
        self.editions = self.read_editions()
        lab.control.reset()
        return self

    def change(self):
        self.settings["llama_ctx_size"] = CONTEXT

    def read_editions(self):
        """An engine or a model gets a new edition whenever it is compiled, downloaded or copied."""
        command = "cd /var/lib/llamafleet && grep -rH --include=manifest.json '\"edition\"' engines models | sort"
        return {host: lab.run(host, command) for host in self.hosts}

    def require_nothing_fetched(self):
        assert [request.path for request in lab.control.requests() if request.service != "apt"] == []
        assert self.read_editions() == self.editions

    def require_answers(self, context):
        client = client_of(GATEWAY)
        assert sorted(chat(client, model=model.id).model for model in client.models.list()) == self.models
        for server in self.servers:
            assert server.request("/props")[1]["default_generation_settings"]["n_ctx"] == context


class FleetWithEveryFeature(OldFleet):
    """Also a router, a head and its worker, a lock, a bundle, a stopped instance and one that left the inventory."""

    def __init__(self, version, folder):
        super().__init__(version, folder)
        self.instances[GATEWAY]["parked"] = instance("second", 8082)
        self.instances[GATEWAY]["unlisted"] = instance("second", 8083)
        self.instances[OTHER] = {
            "router": {"llama_model": None, "llama_models": {"tiny": {"model": TINY}, "spare": {"model": SMALL}}},
            "head": instance("split", 8081, workers=WORKER),
        }
        self.places[2] = (OTHER, "head", 8081)
        self.models = ["second", "spare", "split", "tiny"]
        self.hosts.append(WORKER)

    def change(self):
        super().change()
        self.settings["llama_bundle"] = "bundle"
        self.instances[GATEWAY]["parked"]["llama_state"] = "stopped"
        del self.instances[GATEWAY]["unlisted"]
        for playbook in ("lock.yml", "bundle.yml"):
            self.run(project=self.project, playbook=playbook).succeeded()


FLEETS = {"0.1.0": OldFleet, "0.2.0": FleetWithEveryFeature}


def deployed(version, folder):
    return FLEETS[version](version, folder).deploy()


def formats(host):
    """Of all its releases."""
    return set(
        lab.run(host, f"grep -h '^ \"format\"' {INSTANCES}/*/releases/*/manifest.json | tr -dc '0-9\\n'").split()
    )


def what_starts_at_boot(host):
    links = f"for link in {INSTANCES}/*/current {INSTANCES}/*/previous; do readlink $link; done"
    return lab.run(host, f"{links}; sha256sum /usr/local/sbin/llamafleet /etc/systemd/system/llamafleet@.service")


def stored(host):
    return lab.run(host, "find /var/lib/llamafleet /usr/local /etc/systemd -printf '%p %l %T@\\n' | sort")


def require_migrated(host):
    assert formats(host) == {"2"}
    (agent,) = lab.run(host, "ls -d /usr/local/lib/llamafleet/*").split()
    lab.run(host, f"cmp {agent} /usr/local/sbin/llamafleet")


@contextlib.contextmanager
def losing_no_request():
    """One of the clients sends bodies so large that they pass through the old gateway's second HAProxy."""
    client, enough = client_of(GATEWAY), threading.Event()

    def send_large_requests():
        for _number in range(MAX_LARGE_REQUESTS):
            chat(client, extra_body={"padding": "A" * 2**20})
            if enough.wait(0.3):
                return

    with load(client, workers=2) as attempts, ThreadPoolExecutor(1) as pool:
        large = pool.submit(send_large_requests)
        try:
            wait_until(lambda: len(attempts) >= 4, "requests before the run")
            yield
            during = len(attempts)
            wait_until(lambda: len(attempts) >= during + 8, "requests after the run")
        finally:
            enough.set()
    assert [attempt for attempt in attempts if attempt.error] == []
    large.result()


def told_to_clients(folder):
    (provider,) = json.loads((folder / "opencode.json").read_text())["provider"].values()
    jobs = yaml.safe_load((folder / "prometheus.yml").read_text())["scrape_configs"]
    labels = [group["labels"] for job in jobs for group in job["static_configs"]]
    return {
        "url": provider["options"]["baseURL"],
        "contexts": {name: model["limit"]["context"] for name, model in provider["models"].items()},
        "targets": sorted((own["node"], own["instance"]) for own in labels),
        "environment": (folder / "openai.env").read_text(),
    }


def look_without_changing(old, folder):
    before = [stored(host) for host in old.hosts]
    old.run(playbook="status.yml", output_dir=str(folder)).succeeded()
    nodes = json.loads((folder / "status.json").read_text())["nodes"]
    assert [(node["name"], node["healthy"], node["refusals"]) for node in nodes] == [
        (name, True, []) for name in old.hosts
    ]
    assert "the agent" in old.run("--check").succeeded().text
    assert [stored(host) for host in old.hosts] == before


def fail_the_second_trial(old):
    """The first instance has then answered in format 2, and must go back."""
    before = what_starts_at_boot(GATEWAY)
    old.instances[GATEWAY]["second"]["llama_args"] = UNLOADABLE
    first = old.servers[0]
    first.sh(f"systemctl disable {first.unit}")
    start = first.start
    with losing_no_request():
        old.run().failed("second did not start", "serving again")
    del old.instances[GATEWAY]["second"]["llama_args"]
    assert (first.start != start, first.show("UnitFileState")) == (True, "disabled")
    first.sh(f"systemctl enable {first.unit}")
    assert what_starts_at_boot(GATEWAY) == before
    old.require_answers(CONTEXT)


def cut_the_power_between_two_instances(old):
    """One instance is then in format 2 and the other in format 1, under the old unit file."""
    first, second = old.servers[:2]
    old_first, old_second = first.release, second.release
    running = old.start()
    try:
        wait_until(lambda: first.release != old_first, "the first instance's new release", 300)
        lab.power_cut(GATEWAY, meanwhile=running.kill)
    finally:
        running.process.kill()
    assert (first.release != old_first, second.release) == (True, old_second)
    wait_for_boot(old)


def wait_for_boot(old):
    for server in old.servers:
        server.wait_until_it_answers()
    for model in old.models:
        wait_until(lambda model=model: answers(model), f"the gateway to reach {model}")
    old.require_answers(CONTEXT)


def answers(model):
    with contextlib.suppress(Exception):
        return chat(client_of(GATEWAY), model=model).model == model
    return False


def migrate(old):
    with losing_no_request():
        old.run().succeeded()
    for host in (GATEWAY, OTHER):
        require_migrated(host)
    old.require_answers(CONTEXT)
    starts = [server.start for server in old.servers]
    assert old.run().succeeded().changed == 0
    assert [server.start for server in old.servers] == starts
    old.require_nothing_fetched()


def metric(series, port=8000):
    lines = lab.run(GATEWAY, f"curl -s -H 'Authorization: Bearer {BOB}' localhost:{port}/metrics || true").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{series} "))


def migrate_with_a_queue(old):
    """Two streams fill `second`, so a small and a large request wait in the old gateway when the router takes over."""
    gateway, bob = Node(GATEWAY, port=8000), client_of(GATEWAY, key=BOB).with_options(timeout=QUEUE_SECONDS)
    with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as streams:
        cuts = [streams.enter_context(gateway.kept_busy(model="second")) for _slot in range(2)]
        queued = [pool.submit(chat, bob, model="second", extra_body={"padding": "A" * size}) for size in (1, 2**20)]
        wait_until(lambda: metric('llamafleet_queue_length{model="second"}') == 2, "the old gateway's queue")
        running = old.start()

        def has_handed_over():
            """The router knows nothing of the streams, so it passes both requests on at once."""
            return running.process.poll() is not None or metric("llamacpp:requests_deferred", 8081) >= 2

        try:
            wait_until(has_handed_over, "the router to take the queue", QUEUE_SECONDS)
            were_cut = [cut.wait(2) for cut in cuts]
            streams.close()
            running.finish().succeeded()
        finally:
            running.process.kill()
    assert (were_cut, [request.result().model for request in queued]) == ([False] * 2, ["second"] * 2)
    assert metric('llamafleet_requests_total{key="bob",model="second",status="200"}') == 2


def require_keys_only_at_the_gateway(old):
    for key in (KEY, BOB):
        assert [chat(client_of(GATEWAY, key=key), model=model).model for model in old.models] == old.models
        assert {server.request("/props", key=key)[0] for server in old.servers} == {401}
    assert {each.request("/props", key=LEAVER)[0] for each in [Node(GATEWAY, port=8000), *old.servers]} == {401}


def roll_back(old):
    with losing_no_request():
        old.run(playbook="rollback.yml").succeeded()
    old.require_answers(PREVIOUS_CONTEXT)
    assert [formats(host) for host in old.hosts] == [{"2"}] * len(old.hosts)
    old.require_nothing_fetched()


def update_without_a_restart(old, folder):
    later, starts = project_with_other_jobs(folder), [server.start for server in old.servers]
    shared = lab.run(GATEWAY, "sha256sum /usr/local/sbin/llamafleet")
    masked = old.servers[-1]
    masked.sh(f"systemctl disable {masked.unit} && systemctl mask {masked.unit}")
    old.run(project=later).succeeded()
    assert masked.show("UnitFileState") == "enabled"
    assert lab.run(GATEWAY, "sha256sum /usr/local/sbin/llamafleet") != shared
    assert old.run(project=later).succeeded().changed == 0
    assert [server.start for server in old.servers] == starts


def uninstall(old):
    old.run(playbook="uninstall.yml", remove_models=True, remove_only_copies=True).succeeded()
    for node in map(Node, old.hosts):
        # /usr/local covers both sbin and lib.
        assert node.sh("find /etc /opt /run /usr/local /var/cache /var/lib -path '*llamafleet*'") == ""
        assert node.sh("grep ^llamafleet /etc/passwd /etc/group; pgrep -lx 'llama-server|haproxy'; :") == ""
        assert node.sh("systemctl list-units --all --plain --no-legend 'llamafleet*'") == ""


def test_the_first_release_is_migrated_through_a_failed_trial_and_a_power_cut(tmp_path):
    old = deployed("0.1.0", tmp_path)
    fail_the_second_trial(old)
    cut_the_power_between_two_instances(old)
    migrate(old)
    update_without_a_restart(old, tmp_path / "later")
    roll_back(old)


def test_routers_workers_a_lock_and_a_bundle_are_migrated(tmp_path):
    old = deployed("0.2.0", tmp_path)
    look_without_changing(old, tmp_path / "status")
    lock, unlisted = (tmp_path / "llamafleet.lock").read_text(), Node(GATEWAY, "unlisted", 8083)
    start = unlisted.start
    migrate(old)
    assert (unlisted.start, Node(GATEWAY, "parked").show("ActiveState")) == (start, "inactive")
    assert (tmp_path / "llamafleet.lock").read_text() == lock
    unlisted.sh(f"systemctl restart {unlisted.unit}")
    assert unlisted.answers()
    roll_back(old)


@pytest.mark.slow
def test_a_compiled_engine_and_the_files_for_clients_are_kept(tmp_path):
    old = OldFleet("0.1.0", tmp_path)
    old.settings["llama_engine"] = "source"
    old.deploy()
    look_without_changing(old, tmp_path / "status")
    migrate(old)
    before = told_to_clients(old.output)
    assert (before["url"], sorted(before["contexts"])) == (f"http://{GATEWAY}:8000/v1", old.models)
    for name in ("opencode.json", "prometheus.yml", "openai.env"):
        (old.output / name).unlink()
    old.run(limit=OTHER, client_settings=True, output_dir=str(old.output)).succeeded()
    assert told_to_clients(old.output) == before
    lab.reboot(GATEWAY)
    wait_for_boot(old)
    uninstall(old)


@pytest.mark.slow
def test_the_second_release_survives_a_failed_trial_and_a_power_cut(tmp_path):
    old = deployed("0.2.0", tmp_path)
    fail_the_second_trial(old)
    cut_the_power_between_two_instances(old)
    migrate(old)
    uninstall(old)


@pytest.mark.slow
def test_named_keys_streams_and_a_queue_pass_from_the_old_gateway_to_the_router(tmp_path):
    old, staying = OldFleet("0.2.0", tmp_path), {"alice": KEY, "bob": BOB}
    everybody = old.settings["llama_api_key"] = {**staying, "leaver": LEAVER}
    old.instances[GATEWAY]["second"]["llama_args"] = "--context-shift"  # so that its streams never end
    old.deploy()
    assert chat(client_of(GATEWAY, key=LEAVER)).model == "tiny"

    old.settings["llama_api_key"] = staying
    with losing_no_request(), loses_no_request(client_of(GATEWAY, key=BOB), "tiny"):
        migrate_with_a_queue(old)
    for host in old.hosts:
        require_migrated(host)
    require_keys_only_at_the_gateway(old)
    assert old.run().succeeded().changed == 0

    old.settings["llama_api_key"] = everybody
    old.run().failed("the key leaver, which a gateway has revoked")
    with losing_no_request():
        old.run(playbook="rollback.yml").succeeded()
    require_keys_only_at_the_gateway(old)
    uninstall(old)  # with no reboot since the update, so the old gateway's second HAProxy still runs


@pytest.mark.slow
@pytest.mark.parametrize("version", released.COMMITS)
def test_a_rollback_may_be_the_first_run(version, tmp_path):
    old = deployed(version, tmp_path)
    roll_back(old)
    old.run().failed("was rolled back from these settings")
