"""What the hooks look for in a log. It is apart from the table of failures, so that new advice restarts no server."""

from __future__ import annotations

LOST_WORKER = r"\[lost_worker\]|invalid device: RPC|Remote RPC server crashed|Failed to connect to [\d.]+:\d+"
