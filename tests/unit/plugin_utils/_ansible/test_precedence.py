"""With Ansible's own inventory and variables."""

import functools

import pytest
import yaml
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.vars.manager import VariableManager

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.precedence import outranked_by
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.reader import Reader

ONE = {"llama_model": "lab/tiny-GGUF:F16", "llama_alias": "tiny", "llama_profile": "qwen-coder-3b"}
SEVERAL = {"llama_models": {"chat": "lab/chat-GGUF", "code": "lab/code-GGUF"}}


@pytest.mark.parametrize(
    ("one", "several", "warns"),
    [
        ("all", "host", False),
        ("child", "host_vars", False),
        ("group_vars", "child", False),
        ("host", "extra", False),
        ("host", "play", False),
        ("host", "host_vars", True),
        ("host_vars", "all", True),
        ("child", "group_vars", True),
        ("extra", "host", True),
        ("play", "host", True),
    ],
)
def test_llama_models_replaces_only_what_is_inherited_without_a_warning(tmp_path, one, several, warns):
    places = {one: ONE, several: SEVERAL}
    child = {"vars": places.get("child", {}), "hosts": {"orin": places.get("host", {})}}
    files = {
        "hosts.yml": {"all": {"vars": places.get("all", {}), "children": {"parent": {"children": {"child": child}}}}},
        "group_vars/parent.yml": places.get("group_vars", {}),
        "host_vars/orin.yml": places.get("host_vars", {}),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(yaml.safe_dump(content))
    loader = DataLoader()
    manager = VariableManager(loader, InventoryManager(loader, [str(tmp_path / "hosts.yml")]))
    manager._extra_vars = places.get("extra", {})
    reader = Reader({}, str, outranked_by=functools.partial(outranked_by, host="orin", manager=manager))
    (server,) = reader.node({**ONE, **SEVERAL, "llama_api_key": "a-key"}).instances
    assert ([model.alias for model in server.served], reader.mistakes) == (["chat", "code"], [])
    assert len(reader.warnings) == (len(ONE) if warns else 0)
