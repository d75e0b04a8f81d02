"""Rows of a gateway's record of use."""

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.usage import UsageRow

_ROW = UsageRow("2027-01-31", "alice", "coder", "a", 1, 0, 0, 100, 20, 0.5)


def row(**changes):
    return _ROW._replace(**changes)
