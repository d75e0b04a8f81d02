"""What an old gateway leaves to those that stay."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ...module_utils._contracts.keys import Access


class Handover(NamedTuple):
    rows: str  # packed. Empty if it has none
    access: Access
    waiting: Collection[str]  # the gateways that have not yet taken their part


def with_revocations(access: Access, old: Access, holds_keys: bool) -> Access:
    """A key that left the inventory in the run that moves the gateway is revoked too, as it would be without a move."""
    gone = old.revoked if holds_keys else {*old.revoked, *old.names}
    return access._replace(revoked=access.revoked.union(gone).difference(access.names))
