"""The gateway follows what the nodes run, and not what the inventory wishes."""

import shlex

import pytest

from lab.common import FILES_URL
from lab.fleet import KEY, TINY, Fleet, Node, fresh_key
from lab.promises import BAD, SECOND_KEY, USUAL, without_ssh

ON_BOTH = {"alias": "smol", "api_key": KEY}


def test_a_refused_node_keeps_its_route_and_its_key(site):
    with site.loses_no_request("second", SECOND_KEY):
        site.run(b={"model": "typo"}).failed("lab-b REFUSED")
    site.serves()


@pytest.mark.slow
def test_a_model_that_could_not_be_fetched_is_not_listed(site):
    site.run(b={"alias": "new", "model": f"{FILES_URL}/missing.gguf"}).failed("404")
    site.serves()


def test_the_gateway_follows_a_change_of_keys_that_has_failed_on_the_nodes(changed_site):
    new = fresh_key()
    changed_site.run(api_key=new, replace_keys=True, args=BAD).failed("serving again", "THE KEYS DID NOT CHANGE")
    changed_site.serves(dict.fromkeys(USUAL, new))
    assert (changed_site.gateway.request("/v1/models")[0], Node("lab-a").answers()) == (401, True)


@pytest.mark.slow
def test_llama_hosts_drops_no_route(site):
    assert site.run(hosts="lab-a").succeeded().changed == 0
    site.serves()


@pytest.mark.slow
def test_a_model_is_not_taken_from_its_last_node_while_its_new_one_stays_as_it_is(site):
    b = {"alias": "other"}
    a = {"instances": {"default": None, "moved": {"alias": "second", "port": 8081, "model": "lab/tiny-GGUF:F61"}}}
    site.run(a=a, b=b).failed("no quant F61", "last node of second", "lab-a, which is refused")
    site.run(limit="lab-b,lab-c", a=a, b=b).failed("last node of second", "this run has not read")
    site.serves()


@pytest.mark.slow
def test_the_client_files_follow_a_rollout_that_stops_halfway(changed_site):
    a, b = {"alias": "renamed"}, {"instances": {"default": None, "new": {"alias": "never", "port": 8081, "args": BAD}}}
    changed_site.run(client_settings=True).succeeded()
    changed_site.run(a=a, b=b, client_settings=True).failed("never did not start")
    written = "".join(
        (changed_site.folder / "output" / name).read_text() for name in ("opencode.json", "prometheus.yml")
    )
    assert [
        model
        for model in ("smol", "renamed", "second", "never")
        if model in written.replace(str(changed_site.folder), "")
    ] == ["renamed", "second"]


def test_a_limit_that_leaves_out_the_gateway_breaks_no_route(site):
    site.run(limit="lab-a", port=8090).failed("--limit or --tags leaves that out", "Nothing was changed")
    site.run("--skip-tags=gateway", port=8090).failed("--limit or --tags leaves that out")
    site.serves()


@pytest.mark.slow
def test_without_its_gateway_a_fleet_makes_only_changes_that_keep_the_routes(changed_site):
    a, b = Node("lab-a"), Node("lab-b")
    start = b.start
    with without_ssh(changed_site.gateway):
        run = changed_site.run(a={"ctx_size": 1024}, b={"port": 8081})
    run.failed("lab-c", "UNREACHABLE", "This change needs the gateway lab-c")
    assert (a.value_of("--ctx-size"), b.start) == ("1024", start)
    changed_site.serves()


@pytest.mark.slow
def test_a_gateway_with_a_full_disk_is_like_one_that_is_off(changed_site):
    home = "/var/lib/llamafleet"
    changed_site.gateway.sh(
        f"mkdir -p /mnt/small && mount -t tmpfs -o size=4m small /mnt/small && cp -a {home}/. /mnt/small"
        f" && mount --bind /mnt/small {home}"
    )
    try:
        run = changed_site.run(a={"ctx_size": 1024}, b={"port": 8081})
    finally:
        changed_site.gateway.sh(f"umount {home} /mnt/small")
    run.failed(f"{home} is full", "This change needs the gateway lab-c")
    assert ("Errno" in run.text, Node("lab-a").value_of("--ctx-size")) == (False, "1024")
    changed_site.serves()


def test_a_rollback_needs_no_valid_setting_and_the_gateway_follows(changed_site):
    changed_site.run(a={"alias": "one"}, b={"alias": "two"}).succeeded()
    changed_site.serves({"one": KEY, "two": SECOND_KEY})
    changed_site.run(playbook="rollback.yml", model="typo").succeeded()
    changed_site.serves()


def test_a_model_moves_to_another_node_without_a_gap(changed_site):
    with changed_site.loses_no_request("smol"):
        changed_site.run(a={"alias": "third"}, b=ON_BOTH, replace_keys=True).succeeded()
    changed_site.serves({"smol": KEY, "third": KEY})


@pytest.mark.slow
def test_the_plan_tells_of_a_gap_that_cannot_be_avoided(site):
    run = site.run("--check", a={"alias": "second"}, b={"alias": "smol"}).succeeded()
    assert "Nobody will serve smol for a while" in run.text


@pytest.mark.slow
def test_a_queue_survives_a_reload_and_a_rollout(changed_site):
    changed_site.run(b=ON_BOTH, replace_keys=True, drain_timeout=15).succeeded()
    with changed_site.loses_no_request("smol", workers=70, tokens=60):
        changed_site.run(b=ON_BOTH, drain_timeout=15, parallel=2).succeeded()


def test_a_port_that_the_gateway_cannot_reach_is_undone_in_the_first_batch(site):
    b = Node("lab-b")
    start = b.start
    site.gateway.sh("ip rule add dport 8090 prohibit")
    try:
        site.run(port=8090).failed("does not reach lab-a", "serving again")
    finally:
        site.gateway.sh("ip rule del dport 8090 prohibit")
    assert b.start == start
    site.serves()


@pytest.mark.slow
def test_the_printed_command_undoes_that_run_and_no_more(changed_site):
    first = {"instances": {"default": None, "other": {"port": 8081, "alias": "old"}}}
    second = {"instances": {"default": None, "other": {"port": 8081, "alias": "new"}}}
    changed_site.run(a=first).succeeded()
    changed_site.run(a=second).succeeded()
    changed_site.serves({**USUAL, "new": KEY})
    run = changed_site.run(a={**second, "alias": "renamed"}, b={"args": BAD}).failed("To undo")
    command = shlex.split(next(line for line in run.output.splitlines() if "llamacpp.rollback" in line))
    changed_site.run(*command[2:], playbook=command[1], a={**second, "alias": "renamed"}).succeeded()
    changed_site.serves({**USUAL, "new": KEY})
    assert "left as it is" in changed_site.run(force=True).succeeded().text
    changed_site.serves({**USUAL, "new": KEY})


@pytest.mark.slow
def test_after_a_limit_the_client_files_work_and_status_tells(changed_site):
    new, env = fresh_key(), changed_site.folder / "output/openai.env"
    keys = {"a": {"api_key": [new, KEY]}, "b": {"api_key": [new, SECOND_KEY]}}
    changed_site.run(client_settings=True).succeeded()
    changed_site.run(limit="llama_nodes", client_settings=True, **keys).succeeded()
    written = dict(word.partition("=")[::2] for word in shlex.split(env.read_text(), comments=True))
    assert ":8000" in written["OPENAI_BASE_URL"]
    assert changed_site.gateway.request("/v1/models", key=written["OPENAI_API_KEY"])[0] == 200
    assert "add a key without a name at the gateway" in changed_site.run(playbook="status.yml", **keys).text
    changed_site.run(limit="lab-c", **keys).succeeded()
    changed_site.serves(dict.fromkeys(USUAL, new))


@pytest.mark.slow
def test_the_gateway_follows_nodes_that_replace_their_keys(changed_site):
    replaced = {"api_key": fresh_key(), "replace_keys": True}
    changed_site.run(a=replaced, b=replaced).succeeded()
    changed_site.serves(dict.fromkeys(USUAL, replaced["api_key"]))
    assert changed_site.gateway.request("/v1/models")[0] == 401


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", ["Restart a batch of nodes", "Wait until the gateway reaches", "Route the gateway to"]
)
def test_a_lost_controller_costs_no_request(changed_site, moment):
    changed_site.run(b=ON_BOTH, replace_keys=True).succeeded()
    with changed_site.loses_no_request("smol"):
        run = changed_site.start("-v", b=ON_BOTH, port=8090)
        run.wait_for(moment, timeout=300)
        run.kill()
        changed_site.run(b=ON_BOTH, port=8090).succeeded()
    changed_site.serves({"smol": KEY})


@pytest.mark.slow
def test_the_gateway_listens_only_on_its_chosen_address(changed_site):
    gateway = changed_site.gateway
    changed_site.run(limit="lab-c", gateway_host="192.0.2.1").failed("not an address of this host")
    changed_site.run(limit="lab-c", gateway_host=gateway.address).succeeded()
    changed_site.serves()
    gateway.wait_for("! curl -s localhost:8000/health")


@pytest.mark.slow
def test_an_uninstalled_node_loses_its_route(changed_site):
    changed_site.run(playbook="uninstall.yml", hosts="lab-b").succeeded()
    changed_site.serves({"smol": KEY})


@pytest.mark.slow
def test_a_rollback_leaves_nodes_behind_the_gateway_that_was_added(changed_site, tmp_path):
    changed_site.run(playbook="uninstall.yml").succeeded()
    (tmp_path / "alone.yml").write_text("llama_nodes: {hosts: {lab-a: {llama_alias: smol, llama_ctx_size: 2048}}}")
    Fleet(tmp_path / "alone.yml").run("all", parallel=1, ctx_size=1024).succeeded()
    Fleet(tmp_path / "alone.yml").run("all", parallel=1).succeeded()
    changed_site.run().succeeded()
    changed_site.run(limit="lab-a,lab-c", playbook="rollback.yml").succeeded()
    assert Node("lab-a").value_of("--ctx-size") == "1024"
    changed_site.serves()


def test_a_model_that_never_starts_costs_nothing_to_a_client_that_names_no_model(changed_site):
    renamed = {"alias": "new", "args": BAD}
    on_demand = {"model": None, "alias": None, "models": {"smol": TINY, "new": {"model": TINY, "args": BAD}}}
    changed_site.run(b=ON_BOTH, replace_keys=True).succeeded()
    for change in (renamed, on_demand):
        with changed_site.loses_no_request("smol", named=False):
            changed_site.run(a=change, b=ON_BOTH | change).failed("serving again")
