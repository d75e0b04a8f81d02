import errno
import shutil
import tracemalloc
from types import SimpleNamespace

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer import download
from unit.module_utils.model_fakes import HTML, FileServer, dead_url, model, running, sha256

DATA, OTHER = model(weights=20000), model(weights=20000, seed="b")
KNOWN = {"size": len(DATA), "sha256": sha256(DATA)}
TRIES = len(download.RETRY_DELAYS) + 1
CUT = {"stop_after": 1000}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(download.time, "sleep", waited.append)
    return waited


@pytest.fixture
def server():
    with running(FileServer()) as made:
        yield made


@pytest.fixture
def url(server):
    return server.put("/m.gguf", DATA)


@pytest.fixture
def partial(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store/m.partial"


def fetch(origin, partial, **options):
    defaults = {"size": None, "sha256": None, "token": None, "progress": lambda *_: None}
    return download.fetch(origin, partial, **{**defaults, **options})


def assert_fetches(origin, partial, data=DATA, **options):
    assert fetch(origin, partial, **options) == sha256(data)
    assert partial.read_bytes() == data
    assert list(partial.parent.iterdir()) == [partial]


def interrupt(server, url, partial):
    server.faults = [CUT] + [{"status": 503}] * (TRIES - 1)
    with pytest.raises(FleetError, match="Run again to continue"):
        fetch(url, partial)
    server.requests.clear()


def set_free_space(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


@pytest.mark.parametrize("known", [KNOWN, {}])
def test_downloads_and_reports_progress(url, partial, known):
    seen = []
    assert_fetches(url, partial, progress=lambda done, total, _pause: seen.append((done, total)), **known)
    assert seen[0][0] < len(DATA)
    assert seen[-1] == (len(DATA), len(DATA))


@pytest.mark.parametrize("known", [KNOWN, {}])
def test_progress_resets_the_count_of_tries(server, url, partial, known):
    server.faults = [CUT] * 15
    assert_fetches(url, partial, **known)
    assert server.sent("Range") == [None] + [f"bytes={n}000-" for n in range(1, 16)]


def test_a_stall_is_resumed(server, url, partial, monkeypatch):
    monkeypatch.setattr(download, "STALL_TIMEOUT", 0.5)
    server.faults = [{**CUT, "stall": True}]
    assert_fetches(url, partial, **KNOWN)
    assert server.sent("Range") == [None, "bytes=1000-"]


def test_a_cut_is_noticed_without_a_content_length(server, url, partial):
    server.faults = [{**CUT, "sized": False}]
    assert_fetches(url, partial, **KNOWN)


def test_a_busy_server_is_waited_for_within_bounds(server, url, partial, waits):
    server.faults = [{"status": 500}, {"status": 502}, {"status": 429, "headers": {"Retry-After": "86400"}}]
    assert_fetches(url, partial)
    assert waits == [*download.RETRY_DELAYS[:2], download.MAX_RETRY_AFTER]


def test_a_server_that_ignores_ranges_starts_over(server, url, partial):
    server.ranges, server.faults = False, [CUT]
    assert_fetches(url, partial, **KNOWN)


def test_the_same_bytes_again_are_no_progress(server, url, partial):
    server.ranges, server.faults = False, [CUT] * 50
    with pytest.raises(FleetError, match=f"was interrupted. Gave up after {TRIES} tries"):
        fetch(url, partial, **KNOWN)
    assert len(server.requests) == TRIES


def test_a_host_that_never_answers_fails_early(partial, waits):
    with dead_url() as url, pytest.raises(FleetError, match="Cannot reach"):
        fetch(url, partial)
    assert len(waits) == download.FIRST_CONTACT_RETRIES


@pytest.mark.parametrize(
    ("present", "size", "ranges"),
    [
        (DATA[:5000], len(DATA), ["bytes=5000-"]),
        (DATA, len(DATA), []),
        (DATA, None, [f"bytes={len(DATA)}-"]),
        (OTHER[:5000], len(DATA), ["bytes=5000-", None]),
        (OTHER, len(DATA), [None]),
        (DATA + b"x", len(DATA), [None]),
    ],
    ids=["half", "whole", "whole of unknown size", "corrupt half", "corrupt whole", "too long"],
)
def test_a_partial_file_is_used_as_far_as_it_is_good(server, url, partial, present, size, ranges):
    partial.write_bytes(present)
    assert_fetches(url, partial, size=size, sha256=sha256(DATA))
    assert server.sent("Range") == ranges


@pytest.mark.parametrize(("validator", "sent"), [("ETag", "bytes=1000-"), ("Last-Modified", "bytes=1000-"), ("", None)])
def test_without_a_checksum_resuming_needs_a_validator(server, url, partial, validator, sent):
    server.validator = validator
    interrupt(server, url, partial)
    assert_fetches(url, partial)
    assert server.sent("Range") == [sent]


@pytest.mark.parametrize("if_range", [True, False])
def test_two_versions_of_a_file_are_never_joined(server, url, partial, if_range):
    interrupt(server, url, partial)
    server.if_range = if_range
    assert_fetches(server.put("/m.gguf", OTHER), partial, OTHER)


@pytest.fixture
def spans(server, monkeypatch):
    """The server refuses the first request, as one does that will not send a whole file."""
    monkeypatch.setattr(download, "SPAN", 8000)
    server.faults = [{"status": 400}]


@pytest.mark.usefixtures("spans")
@pytest.mark.parametrize("known", [KNOWN, {}])
def test_a_file_that_is_refused_whole_comes_in_spans(server, url, partial, known, waits):
    server.faults += [{}, CUT]
    assert_fetches(url, partial, **known)
    assert server.sent("Range") == [None, "bytes=0-7999", "bytes=8000-15999", "bytes=9000-16999", "bytes=17000-24999"]
    assert len(waits) == 1


@pytest.mark.usefixtures("spans")
def test_spans_of_two_versions_are_never_joined(server, url, partial):
    assert_fetches(url, partial, OTHER, progress=lambda *_: server.put("/m.gguf", OTHER))


@pytest.mark.usefixtures("spans")
def test_spans_need_a_validator_or_a_checksum(server, url, partial):
    server.validator = ""
    with pytest.raises(FleetError, match=r"only in ranges.*llama_model_sha256"):
        fetch(url, partial)


@pytest.mark.usefixtures("spans")
def test_the_same_span_again_is_no_progress(server, url, partial):
    server.faults += [{"body": DATA[:8000], "headers": {"Content-Range": f"bytes 0-7999/{len(DATA)}"}}] * 50
    with pytest.raises(FleetError, match=f"Gave up after {TRIES} tries"):
        fetch(url, partial, **KNOWN)


@pytest.mark.parametrize("second", [400, 416])
def test_a_refusal_of_a_span_too_is_final(server, url, partial, second):
    server.faults = [{"status": 400}, {"status": second}]
    with pytest.raises(FleetError, match=f"HTTP {second}.*Check llama_model"):
        fetch(url, partial)
    assert len(server.requests) == 2


def test_a_wrong_range_is_not_appended(server, url, partial):
    server.faults = [CUT, {"headers": {"Content-Range": f"bytes 7-99/{len(DATA)}"}}]
    assert_fetches(url, partial, **KNOWN)


@pytest.mark.parametrize(
    ("served", "options", "message"),
    [
        (OTHER, KNOWN, "has SHA-256 .*llama_model_sha256"),
        (OTHER, {**KNOWN, "gguf": False}, "has SHA-256 .*llama_archive_sha256"),
        (DATA + b"x", KNOWN, "bytes, not the .* expected.*llama_update_model"),
        (DATA[:-1], {}, "truncated"),
    ],
    ids=range(4),
)
def test_a_corrupt_file_is_deleted(server, partial, served, options, message):
    with pytest.raises(FleetError, match=message):
        fetch(server.put("/m", served), partial, **options)
    assert list(partial.parent.iterdir()) == []
    assert len(server.requests) == 1


def test_more_than_the_known_size_is_not_stored(server, url, partial):
    server.faults = [{"body": DATA * 2, "sized": False}]
    with pytest.raises(FleetError, match="longer than"):
        fetch(url, partial, **KNOWN)


@pytest.mark.parametrize("gguf", [True, False])
def test_a_login_page_is_named_and_costs_no_progress(server, url, partial, gguf):
    partial.write_bytes(DATA[:5000])
    server.faults = [{"status": 200, "body": HTML}]
    with pytest.raises(FleetError, match="HTML page"):
        fetch(url, partial, gguf=gguf, **KNOWN)
    assert partial.read_bytes() == DATA[:5000]


def test_only_a_model_must_be_a_gguf(server, partial):
    url = server.put("/engine.tar.gz", b"\x1f\x8b archive")
    assert_fetches(url, partial, b"\x1f\x8b archive", gguf=False)
    with pytest.raises(FleetError, match="not a GGUF"):
        fetch(url, partial)


def test_a_refusal_is_final_and_holds_no_secret(server, url, partial):
    server.faults = [{"status": 403}]
    with pytest.raises(FleetError, match=r"HTTP 403.*llama_hf_token") as caught:
        fetch(url + "?key=secret", partial, token="secret")
    assert "secret" not in str(caught.value)
    assert server.sent("Authorization") == ["Bearer secret"]


def test_space_is_checked_before_any_request(server, url, partial, monkeypatch):
    set_free_space(monkeypatch, GIB)
    with pytest.raises(FleetError, match=r"needs 2.0 GiB.*1.0 GiB free.*llama_data_dir"):
        fetch(url, partial, size=2 * GIB)
    assert server.requests == []


def test_only_the_rest_needs_space(url, partial, monkeypatch):
    set_free_space(monkeypatch, download.SPACE_MARGIN + 100)
    with pytest.raises(FleetError, match="Not enough disk space"):
        fetch(url, partial)
    partial.write_bytes(DATA[:-100])
    assert_fetches(url, partial, **KNOWN)


def test_space_can_be_required_of_a_folder_to_come(tmp_path):
    with pytest.raises(FleetError, match=f"for the build.* {tmp_path} has"):
        download.require_space(tmp_path / "not/yet", 2**60, "the build")


def test_a_disk_that_fills_up_gets_its_space_back(url, partial, monkeypatch):
    def full(_read):
        raise OSError(errno.ENOSPC, "No space left on device")

    partial.write_bytes(DATA[:5000])
    monkeypatch.setattr(download, "_chunks", full)
    with pytest.raises(FleetError, match=r"filled up.*llama_data_dir"):
        fetch(url, partial, **KNOWN)
    assert not partial.exists()


def test_a_path_is_copied_and_never_altered(tmp_path, partial):
    original = tmp_path / "mine.gguf"
    original.write_bytes(DATA)
    partial.symlink_to(original)
    assert_fetches(str(original), partial)
    assert not partial.samefile(original)
    with pytest.raises(FleetError, match="has SHA-256"):
        fetch(str(original), partial, sha256="0" * 64)
    assert original.read_bytes() == DATA


def test_memory_does_not_grow_with_the_file(tmp_path, partial):
    original = tmp_path / "large.gguf"
    original.write_bytes(model(weights=16 * MIB))
    tracemalloc.start()
    try:
        fetch(str(original), partial)
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()
