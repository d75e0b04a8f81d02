"""What an uninstall leaves standing."""

from __future__ import annotations

from collections.abc import Collection


def keeps_gateway(members: Collection[str], named: Collection[str], in_run: Collection[str]) -> bool:
    """A gateway stays for the fleet's `members` that stay. `named` are those that llama_hosts leaves in the run.

    Only a --limit that holds no node asks for the gateway alone to go.
    """
    leaving = set(named).intersection(in_run)
    if leaving:
        return not leaving.issuperset(members)
    return not set(named).issuperset(members)
