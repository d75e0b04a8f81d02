import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import PROFILES
from unit import nodes
from unit.nodes import messages
from unit.recipes import RESOLUTIONS
from unit.states import bare, flags, idle, plan

ROOT = Path(__file__).parents[2]
HARDWARE = {
    "qwen-coder-3b": ["orin-nano-jp6", "orin-nano-jp5"],
    "deepseek-coder-6.7b": ["orin-nano-jp6"],
    "gemma4-e2b-128k": ["orin-nano-jp6"],
    "qwen3.6-35b-mtp": ["spark"],
    "lfm2-vl-1.6b": ["orin-nano-jp6"],
    "llama2-7b-chat": ["nvidia", "amd", "intel", "raspberry-pi", "cpu"],
}


@pytest.mark.parametrize(("profile", "board"), [(name, board) for name in PROFILES for board in HARDWARE[name]])
def test_each_profile_fits_its_hardware(profile, board):
    state = idle(bare(board))
    state["hardware"]["desktop"] = board.startswith(("orin", "spark"))  # as they are sold
    planned = plan({"llama_profile": profile, "llama_model": ""}, state, RESOLUTIONS[profile])
    assert (planned.problems, planned.warnings) == ([], [])
    wanted = PROFILES[profile].get("llama_ctx_size", "max")
    trained = RESOLUTIONS[profile]["header"]["metadata"]["context_length"]
    slots = int(flags(planned)["--parallel"])
    assert flags(planned)["--ctx-size"] == str(slots * (trained if wanted == "max" else wanted))


def test_the_users_own_settings_win_and_flags_are_merged():
    own = {"llama_profile": "Qwen3.6-35B-MTP", "llama_model": "", "llama_port": 8080, "llama_args": "--draft-max 2"}
    server = nodes.server(own)
    assert (server.port, server.args) == (8080, {"--spec-type": "draft-mtp", "--spec-draft-n-max": "2"})


def test_another_model_does_not_inherit_the_profiles_projector():
    assert nodes.server({"llama_profile": "lfm2-vl-1.6b", "llama_model": "a/b:Q4_0"}).mmproj == "auto"


def test_an_unknown_profile_is_met_with_the_known_ones():
    (told,) = nodes.problems({"llama_profile": "qwen", "llama_model": ""})
    assert "qwen-coder-3b" in told


@pytest.mark.parametrize("example", [ROOT / "jetsons.ini", *sorted(ROOT.glob("inventories/*/hosts.*"))], ids=str)
def test_the_example_inventories_hold_no_mistake(example, tmp_path):
    command = [Path(sys.executable).with_name("ansible-inventory"), "--list", "-i", shutil.copy(example, tmp_path)]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
    hosts = json.loads(listed.stdout)["_meta"]["hostvars"]
    assert hosts
    workers = {variables.get("llama_workers") for variables in hosts.values()} - {None}
    assert workers <= hosts.keys()
    for name, variables in ((name, hosts[name]) for name in hosts.keys() - workers):  # a worker needs no model
        settings = {key: value for key, value in variables.items() if key.startswith("llama_")}
        _, reader = nodes.read(settings | {"llama_api_key": "a-key"})
        assert (name.endswith(".example"), messages(reader), reader.warnings) == (True, [], [])
