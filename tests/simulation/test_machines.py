"""Hosts as people really have them: with only IPv6, or with a package that someone has left unfinished."""

import contextlib
import re
from urllib.parse import urlsplit

import pytest

from simulation.history import History, Run
from simulation.machines import apt
from simulation.machines.host import Host
from simulation.shape_events import ChangingWorld
from simulation.test_shape import EVERYWHERE, SMOL
from simulation.world import world_for

FIRST_RUN = Run(edits=(("all", EVERYWHERE), ("a", SMOL), ("b", SMOL)), must_succeed=True)


@contextlib.contextmanager
def before_the_first_run(*gateways):
    with world_for(History(gateways, (FIRST_RUN,))) as world:
        yield ChangingWorld(world)


def move_to_ipv6(world, by_name):
    for number, (name, host) in enumerate(list(world.site.hosts.items()), 10):
        host.remove()
        address = Host(world.site, name, f"2001:db8::{number}", host.memory).address
        if by_name:
            world.addresses[name], world.site.names[f"{name}.example"] = f"{name}.example", address


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("gateways", [(), ("gate",), ("a",)])
def test_every_printed_url_answers_on_ipv6(gateways, by_name):
    with before_the_first_run(*gateways) as world:
        move_to_ipv6(world, by_name)
        record = world.run(FIRST_RUN)
        urls = set(re.findall(r"http://\S+:80\d\d/v1", "\n".join(record.playbook.output)))
        assert len(urls) == 2 + len(gateways)
        for url in map(urlsplit, urls):
            assert world.site.connect(None, url.hostname, url.port)
        assert record.said("from a") or record.said("from b")


def test_a_host_with_ipv4_does_not_listen_on_ipv6():
    with before_the_first_run("gate") as world:
        world.run(FIRST_RUN)
        listening = {
            each.address for host in world.site.hosts.values() for each in host.processes.values() if each.port
        }
        assert listening == {"0.0.0.0"}


def test_nodes_and_gateways_get_their_packages_beside_an_unfinished_one():
    with before_the_first_run("gate") as world:
        for host in world.site.hosts.values():
            with world.site.on(host):
                apt.leave_half_configured("nvidia-l4t-bootloader")
        record = world.run(FIRST_RUN)
        for name in ("a", "b", "gate"):
            assert record.said(f"{name}: An earlier installation left nvidia-l4t-bootloader (half-configured)")
