"""The stand-in Hub's limits, as the real client reads them and as ours deals with them."""

from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils import parse_ratelimit_headers

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import http
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.resolve import resolve
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.jobs import transfer_reporter
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer import download
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.model_source import parse_model
from lab.hub import TOKEN, WINDOW, CdnHandler, Hub, HubHandler
from lab.traffic import Traffic
from lab.web import Server
from unit.module_utils.model_fakes import model, sha256

REPO, FILE, DATA = "lab/m-GGUF", "m-Q4_0.gguf", model(weights=3 * MIB)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / FILE).write_bytes(DATA)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made, traffic, loopback = Hub({REPO: tmp_path}), Traffic(), ("127.0.0.1", 0)
    with (
        Server("cdn", loopback, CdnHandler, traffic, hub=made) as cdn,
        Server("hub", loopback, HubHandler, traffic, hub=made, cdn=lambda _: cdn.url) as front,
    ):
        made.url, made.requests = front.url, traffic.requests
        yield made


@pytest.fixture
def waits(hub, monkeypatch):
    """Our pauses take no time. One that lasts to the end of the window starts the next."""
    waited = []

    def sleep(seconds):
        waited.append(seconds)
        if seconds > WINDOW - 30:
            hub.start_window()

    for module in (http, download):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=sleep, monotonic=module.time.monotonic))
    return waited


def look_up(hub, token=None):
    return resolve({"model": parse_model(REPO, hub.url), "mmproj": None, "endpoint": hub.url, "token": token}, None)


def fetch(hub, partial, report=lambda line: None):
    url = hf_hub_url(REPO, FILE, endpoint=hub.url)
    progress = transfer_reporter(report, FILE)
    download.fetch(url, partial, size=len(DATA), sha256=sha256(DATA), token=None, progress=progress)
    assert partial.read_bytes() == DATA


def test_the_real_client_reads_the_rate_limit(hub):
    hub.quotas["api"] = 0
    with pytest.raises(errors.HfHubHTTPError) as caught:
        HfApi(endpoint=hub.url, token=False).model_info(REPO)
    limit = parse_ratelimit_headers(caught.value.response.headers)
    assert (limit.resource_type, limit.remaining, limit.window_seconds) == ("api", 0, WINDOW)
    assert "Retry-After" not in caught.value.response.headers


def test_the_real_client_knows_the_egress_limit(hub):
    hub.egress_used_up = True
    with pytest.raises(errors.EgressLimitError):
        get_hf_file_metadata(hf_hub_url(REPO, FILE, endpoint=hub.url), token=False)


@pytest.mark.parametrize("bucket", ["api", "resolvers"])
@pytest.mark.parametrize(("token", "advice"), [(None, "llama_hf_token raises the limit"), (TOKEN, "share its limit")])
def test_a_look_up_does_not_wait_for_the_window(hub, waits, bucket, token, advice):
    hub.quotas[bucket] = 0
    with pytest.raises(FleetError, match=rf"429.*rate limit ends in \d+ s.*{advice}") as caught:
        look_up(hub, token)
    assert (waits, [request.status for request in hub.requests].count(429)) == ([], 1)
    assert not [word for word in (TOKEN, "unreachable", "llama_model") if word in str(caught.value)]


def test_a_download_waits_for_the_window_and_says_so(hub, waits, tmp_path):
    hub.quotas["resolvers"] = 1
    look_up(hub)
    lines = []
    fetch(hub, tmp_path / "partial", lines.append)
    assert len(waits) == 1
    assert lines[0] == f"fetching {FILE}: 0% of 3 MiB; waiting {waits[0]:.0f} s, as the server asks"
    assert lines[-1] == f"fetching {FILE}: 100% of 3 MiB"


def test_a_download_gives_up_after_ten_minutes(hub, waits, tmp_path):
    hub.quotas["resolvers"] = 0
    with pytest.raises(FleetError, match=r"rate limit.*Run again.*llama_hf_token raises the limit"):
        fetch(hub, tmp_path / "partial")
    assert sum(waits) == pytest.approx(2 * WINDOW, abs=30)


def test_the_egress_limit_blames_no_name_and_costs_no_progress(hub, waits, tmp_path):
    hub.egress_used_up, partial = True, tmp_path / "partial"
    partial.write_bytes(DATA[:5000])
    for attempt in (lambda: look_up(hub), lambda: fetch(hub, partial)):
        with pytest.raises(FleetError, match=r"402.*download allowance is used up.*llama_hf_token") as caught:
            attempt()
        assert not [word for word in ("llama_model", "Check") if word in str(caught.value)]
    assert (waits, partial.read_bytes()) == ([], DATA[:5000])


@pytest.mark.parametrize("present", [0, 5000])
def test_a_file_that_the_cdn_will_not_send_at_once_is_fetched(hub, waits, tmp_path, monkeypatch, present):
    hub.largest_answer, partial = MIB, tmp_path / "partial"
    monkeypatch.setattr(download, "SPAN", MIB)
    assert look_up(hub)["files"][0]["size"] == len(DATA)
    hub.requests.clear()
    partial.write_bytes(DATA[:present])
    fetch(hub, partial)
    assert sum(request.sent for request in hub.requests if request.status == 206) == len(DATA) - present
    assert (waits, [request.status for request in hub.requests].count(400)) == ([], 1)
