"""The one place where what a run has read becomes the input of a plan, whatever the playbook."""

from __future__ import annotations

import secrets
from collections.abc import Collection

from .._admit.pools import may_join_a_pool
from .._resolve.fleet import Fleet, aliases_of, may_give_up_a_model
from . import scratch
from .action import FleetAction
from .run import EXTERNALS, GATEWAY_PLANS, GATEWAY_PROGRESS, GATEWAYS, NODE_PLANS, STORES, outcomes, unplanned_nodes
from .shape import with_shape
from .variables import plain


def fleet_of(action: FleetAction) -> Fleet:
    """Of the play's hosts that have been read, and have no plan yet."""
    hosts = plain(action.variables["ansible_play_hosts"])
    nodes = unplanned_nodes(hosts)
    gateways = GATEWAYS.of(host for host in hosts if host not in GATEWAY_PLANS)
    members = list(dict.fromkeys(node for gateway in gateways.values() for node in gateway.nodes))
    tried = GATEWAY_PROGRESS.of(plain(action.variables["ansible_play_hosts_all"]))
    lost = [name for name, progress in tried.items() if progress.failure or name not in hosts]
    others = [name for name in action.gateways() if name not in gateways and name not in lost]
    # In a play of the user's own, the gateway may follow in a later play.
    skipped = [name for name in others if name not in tried] if action.playbook else []
    unread = {}
    # Evaluating the settings of other hosts is slow, and matters only where a model may be going.
    if any(map(may_give_up_a_model, nodes.values())):
        unread = {name: action.listed(name) for name in members if name not in nodes}
    purpose = action.playbook.purpose if action.playbook else "deploy"
    unread_settings = {}
    if any(map(may_join_a_pool, nodes.values())):
        unread_settings = {name: action.listed(name).settings for name in action.members() if name not in nodes}
    fleet = Fleet(
        nodes,
        gateways,
        purpose=purpose,
        run=scratch.once(["run"], secrets.token_hex),
        lost_nodes=_lost_nodes(action, nodes) if purpose == "rollback" else (),
        externals=EXTERNALS.of(host for host in hosts if host not in NODE_PLANS),
        lost_gateways=lost,
        skipped_gateways=skipped,
        later_gateways=[name for name in others if name not in skipped],
        unread_models={name: aliases_of(listed.settings) for name, listed in unread.items()},
        unread_workers=_workers_of_others(action, nodes) if nodes else (),
        unread_settings=unread_settings,
        earlier_stores=STORES.of(hosts),
        earlier_outcomes=outcomes(members, settled=True),
    )
    fleet = with_shape(action, fleet)
    if not gateways and not skipped and not fleet.shape.old_gateways:
        return fleet
    from .keys import with_orders  # many fleets have no gateway

    return with_orders(action, fleet)


def _lost_nodes(action: FleetAction, read: Collection[str]) -> list[str]:
    """An external server has nothing to roll back."""
    in_run = set(plain(action.variables["ansible_play_hosts_all"]))
    unread = [name for name in action.nodes() if name in in_run and name not in read]
    return [name for name in unread if not action.listed(name).settings.is_external]


def _workers_of_others(action: FleetAction, read: Collection[str]) -> set[str]:
    """A worker must not take itself for a server because its head is not in the run."""
    workers = set()
    for name in action.members():
        variables = {} if name in read else action.variables["hostvars"].raw_get(name)
        if variables.get("llama_workers") or variables.get("llama_instances"):
            for server in action.listed(name).settings.instances:
                workers.update(server.workers)
    return workers
