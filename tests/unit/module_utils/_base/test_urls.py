import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.urls import redact


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8443/a.gguf?sig=1#x", "https://host:8443/a.gguf"),
        ("http://[::1]:80/a", "http://[::1]:80/a"),
        ("https://me:pa/ss@host/a", "an invalid URL"),
    ],
)
def test_redact(url, shown):
    assert redact(url) == shown
