import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.inventory import require_plain_names


@pytest.mark.parametrize("name", ["orin 01", "a,b", "rack:orin", "!orin", "&orin", " orin"])
def test_a_name_that_a_play_would_miss_is_refused(name):
    require_plain_names(["orin-01.example", "192.0.2.7", "2001:db8::7", "bäckerei_1"])
    with pytest.raises(FleetError, match="cannot be used as a host pattern"):
        require_plain_names(["orin-01.example", name])
