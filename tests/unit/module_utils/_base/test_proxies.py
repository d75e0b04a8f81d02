import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import OutOfReachError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.proxies import Proxy, proxy_for, spelled_out


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("localhost,10.0.0.0/8", "http://10.213.77.1:8100/a", "http://11.0.0.1/"),
        ("192.168.1.7/24", "http://192.168.1.200/", "http://192.168.2.7/"),
        ("10.0.0.1", "http://10.0.0.1:81/", "http://110.0.0.1/"),
        ("fd00::/8", "http://[fd00:89::11]:8100/", "http://[fe00::1]/"),
        ("fd00:0::11", "http://[FD00::11]/", "http://[fd00::1]:11/"),
        ("[::1]", "http://[::1]/", "http://0.0.0.1/"),
        ("[::1]:81", "http://[::1]:81/", "http://[::1]/"),
        ("10.0.0.0/8:81", "http://10.0.0.1:81/", "http://10.0.0.1/"),
        ("a.example:443", "https://a.example/", "http://a.example/"),
        ("a.example", "http://www.a.example/", "http://aa.example/"),
        (".a.example", "http://a.example/", "http://a.example.org/"),
        ("*.a.example", "http://x.y.a.example/", "http://example/"),
        ("A.Example.", "http://me:word@a.EXAMPLE./", "http://a.example@b.example/"),
        (" x , ,y\ta.example ", "http://a.example/", "http://z/"),
        ("10.0.0.0/33,.,0.0.1,x:y,a", "http://a/", "http://10.0.0.1/"),
        ("*:81", "http://a:81/", "http://a/"),
    ],
)
@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
def test_what_no_proxy_covers(name, no_proxy, direct, proxied):
    environment = {"all_proxy": "proxy.example:3128", name: no_proxy}
    assert proxy_for(direct, environment) is None
    assert proxy_for(proxied, environment).host == "proxy.example"


@pytest.mark.parametrize("url", ["http://a.example/", "https://10.0.0.1/", "http://[::1]/"])
def test_a_star_covers_all(url):
    assert proxy_for(url, {"all_proxy": "proxy.example", "no_proxy": "*"}) is None


def test_the_order_of_the_variables():
    order = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]
    environment = dict.fromkeys(["http_proxy", *order], "proxy.example")
    for name in order:
        assert proxy_for("https://a.example/", environment).variable == name
        environment[name] = ""
    assert proxy_for("https://a.example/", environment) is None


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("proxy.example", ("http", "proxy.example", 1080, None)),
        ("HTTP://me:p%40ss@proxy.example:3128/ ", ("http", "proxy.example", 3128, ("me", "p@ss"))),
        ("socks5h://[fd00::1]:9050", ("socks5h", "fd00::1", 9050, None)),
    ],
)
def test_how_a_proxy_is_written(written, meant):
    assert proxy_for("http://a.example/", {"http_proxy": written}) == Proxy("http_proxy", *meant)


@pytest.mark.parametrize("written", ["ftp://me:secret@a", "http://a:secret", "http://secret:12/34@a:3128", "http://"])
def test_an_unusable_proxy_is_named_by_its_variable_alone(written):
    with pytest.raises(OutOfReachError, match="ALL_PROXY names no proxy") as caught:
        proxy_for("http://a.example/", {"ALL_PROXY": written})
    assert "secret" not in str(caught.value)


def test_other_programs_get_what_they_understand():
    environment = {"ALL_PROXY": "proxy.example:3128", "NO_PROXY": "10.0.0.0/8", "HOME": "/root"}
    urls = ["http://10.1.2.3/debian", "http://b.example/", "file:///srv/debs"]
    assert spelled_out(environment, urls) == environment | {
        "http_proxy": "http://proxy.example:3128",
        "https_proxy": "http://proxy.example:3128",
        "no_proxy": "10.0.0.0/8,10.1.2.3",
    }
    assert spelled_out({"all_proxy": "socks5://a:1"}, urls) == {"all_proxy": "socks5://a:1"}
