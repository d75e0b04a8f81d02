"""Each folder in tests/reports holds a support.json, and what the planner must make of it."""

import json
from pathlib import Path

import pytest
import yaml

from unit.reports import replay

FOLDERS = sorted(path for path in (Path(__file__).parents[1] / "reports").iterdir() if path.is_dir())


def part_of(found, wanted):
    """As much of `found` as `wanted` speaks of."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return {key: part_of(found.get(key), value) for key, value in wanted.items()}
    return found


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_report_is_planned_as_expected(folder):
    document = json.loads((folder / "support.json").read_text())
    expected = yaml.safe_load((folder / "expected.yml").read_text())
    assert expected["origin"]
    assert folder.name.startswith("made-up-") == ("made_up" in document), "Only a real report may look like one."
    plans = replay(document)
    assert plans.keys() == expected["hosts"].keys()
    for name, wanted in expected["hosts"].items():
        if "refused" in wanted:
            assert wanted["refused"] in "\n".join(plans[name]["refusals"])
        else:
            assert plans[name]["refusals"] == []
            assert part_of(plans[name]["releases"], wanted["releases"]) == wanted["releases"]
