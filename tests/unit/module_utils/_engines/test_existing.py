import os

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import layout, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._engines.existing import adopt, fingerprint
from unit.boards import program


def write(path, text="library", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


@pytest.fixture
def adopted(tmp_path, monkeypatch):
    """`adopted(executable, *linked)` is what to run and what was copied, where only tmp_path/home is hidden."""
    monkeypatch.setattr(layout, "HIDDEN", (f"{tmp_path}/home/",))
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.defpath}")

    def run(executable, *linked):
        write(tmp_path / "tools/ldd", program("\n".join(f"\t{each.name} => {each} (0x7f00)" for each in linked)))
        folder = store.draft(tmp_path / "engine")
        return adopt(str(executable), folder), {each.name: each.read_text() for each in folder.iterdir()}

    return run


def test_the_fingerprint_follows_the_executable_and_its_libraries_only(tmp_path):
    path = str(write(tmp_path / "llama-server"))
    first = fingerprint(path)
    write(tmp_path / "libother.so")
    assert fingerprint(path) == first
    write(tmp_path / "libggml-cuda.so.1")
    second = fingerprint(path)
    os.utime(path, (1, 1))
    assert len({None, first, second, fingerprint(path)}) == 4


def test_what_cannot_be_run_has_no_fingerprint(tmp_path):
    for path in (tmp_path, tmp_path / "missing", write(tmp_path / "text", mode=0o644)):
        assert fingerprint(str(path)) is None


def test_a_visible_engine_is_used_where_it_is(tmp_path, adopted):
    executable = write(tmp_path / "opt/llama-server")
    assert adopted(executable, write(tmp_path / "lib/libc.so.6")) == (str(executable), {})


def test_a_hidden_engine_is_copied_with_its_libraries_and_left_as_it_was(tmp_path, adopted):
    executable = write(tmp_path / "home/bin/server", "server", 0o700)
    write(tmp_path / "home/bin/libggml-cpu.so")
    (tmp_path / "link").symlink_to(executable)
    before = store.stamp(executable)
    found = adopted(tmp_path / "link", write(tmp_path / "home/my lib/libblas.so"), write(tmp_path / "lib/libc.so.6"))
    assert found == ("llama-server", {"llama-server": "server", "libggml-cpu.so": "library", "libblas.so": "library"})
    assert store.stamp(executable) == before


def test_a_visible_engine_with_hidden_libraries_is_copied_too(tmp_path, adopted):
    found = adopted(write(tmp_path / "usr/llama-server", "server"), write(tmp_path / "home/build/libllama.so"))
    assert found == ("llama-server", {"llama-server": "server", "libllama.so": "library"})
