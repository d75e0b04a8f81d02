"""Runs with a release's own code on the path: plans servers as that release does, and stores them in a folder.

Standard input has the folder and the cases. Standard output gets the order of each release.
"""

import json
import sys
from pathlib import Path

from unit import states

PLUGINS = "ansible_collections.llamafleet.llamacpp.plugins"


def load(*names):
    """The modules have moved between the releases."""
    for name in names:
        try:
            return __import__(f"{PLUGINS}.{name}", fromlist=["*"])
        except ImportError:
            continue
    raise ImportError(names)


store = load("module_utils._base.store", "module_utils._store")
files = load("module_utils._base.files", "module_utils._files")
node_files = load("plugin_utils._plan.node_files", "plugin_utils._node_files")


def order_for(case):
    if case.get("worker"):
        from unit.plugin_utils._fleet import test_workers

        planned = test_workers.plans({"head": test_workers.machine(8), "w": test_workers.machine(8)})
        return planned[case["worker"]].work["releases"][0]
    state = states.idle(states.bare(case["board"], engines=case["engines"]))
    planned = states.plan(case["variables"], state, **case["how"])
    assert not planned.problems, planned.problems
    return planned.work["releases"][0]


def main():
    root, cases = json.load(sys.stdin)
    Path(root, "agent").write_bytes(node_files.agent("/usr/bin/python3"))
    orders = {name: order_for(case) for name, case in cases.items()}
    for name, order in orders.items():
        entry = Path(root, "releases", name)
        draft = store.draft(entry)
        files.write(draft / "keys", f"key of {name}\n")
        details = {key: value for key, value in order.items() if key != "instance"}
        store.publish(draft, entry, {**details, "arguments": ["--api-key-file", str(entry / "keys")]})
    json.dump(orders, sys.stdout)


main()
