import os

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.jobs import proxies, transfer_reporter


def test_proxies_come_from_the_system_file_and_the_task_wins(tmp_path, monkeypatch):
    lines = [
        'PATH="/bin"',
        "# all_proxy=http://old.example",
        'export HTTPS_PROXY="http://me:a=b@proxy.example:3128"',
        " no_proxy='a,b'",
        "http_proxy=http://system.example",
    ]
    (tmp_path / "environment").write_text("\n".join(lines))
    own = {"http_proxy": "http://task.example", "SSL_CERT_FILE": "/ca.pem"}
    monkeypatch.setattr(os, "environ", own | {"HF_TOKEN": "secret"})
    assert proxies(tmp_path / "environment") == own | {
        "HTTPS_PROXY": "http://me:a=b@proxy.example:3128",
        "no_proxy": "a,b",
    }
    assert proxies(tmp_path / "missing") == own


def lines_for(total):
    reports = []
    progress = transfer_reporter(reports.append, "a.gguf")
    for done in range(0, GIB + 1, MIB):
        progress(done, total, 0)
    return list(dict.fromkeys(reports))


def test_a_transfer_is_reported_in_twentieths():
    assert lines_for(GIB) == [f"fetching a.gguf: {percent}% of 1.0 GiB" for percent in range(0, 101, 5)]


def test_a_transfer_of_unknown_size_is_reported_in_large_steps():
    assert len(lines_for(None)) == 5
    assert lines_for(None)[-1] == "fetching a.gguf: 1.0 GiB"


def test_the_tasks_proxy_wins_in_another_case_of_letters(tmp_path, monkeypatch):
    (tmp_path / "environment").write_text("https_proxy=http://system.example\n")
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "http://task.example"})
    assert proxies(tmp_path / "environment") == {"HTTPS_PROXY": "http://task.example"}
