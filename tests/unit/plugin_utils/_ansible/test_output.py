import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.keys import key_tag
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.output import file_with_key
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import Route, Server
from unit.entries import entry

SERVER = Server("orin", "default", "tiny", "http://orin:8080/v1", True, False, key_tags=[key_tag("right")])
ROUTE = Route(SERVER, SERVER, 512, "completion")


def write(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return str(folder / name)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (".credentials/api_key", "{{ lookup('llamafleet.llamacpp.api_key') }}"),
        ("credentials/api_key", None),
        ("keys/team", "{{ lookup('file', 'keys/team') }}"),
        ("keys/team", {"team": '{{ lookup("password", "keys/team length=40") }}'}),
        ("keys/team", "{{ lookup('password', inventory_dir ~ '/keys/team') }}"),
    ],
)
def test_the_file_of_a_key_is_named_only_if_the_key_works(tmp_path, name, setting):
    assert file_with_key(ROUTE, tmp_path, setting) is None
    write(tmp_path, name, "wrong\n")
    assert file_with_key(ROUTE, tmp_path, setting) is None
    path = write(tmp_path, name, "right\n")
    assert file_with_key(ROUTE, tmp_path, setting) == path


@pytest.mark.parametrize(("at_gateway", "is_named"), [("older", False), ("alices", True)])
def test_behind_a_gateway_only_that_must_accept_it(tmp_path, at_gateway, is_named):
    path = write(tmp_path, ".credentials/api_key", "alices\n")
    route = ROUTE._replace(entry=entry([(SERVER, [at_gateway, "right"])]))
    assert file_with_key(route, tmp_path, None) == (path if is_named else None)


def test_text_that_is_no_path_is_passed_over(tmp_path):
    assert file_with_key(ROUTE, tmp_path, ["~nobody-here/key", "a" * 5000, "nul\0"]) is None
