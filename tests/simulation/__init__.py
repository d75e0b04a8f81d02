"""Simulated fleets: the real playbooks, plugins and node code, in one process, with stand-ins only at the edges."""
