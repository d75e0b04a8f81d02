import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.info import gguf_info
from lab import sparse, tiny
from unit.module_utils.model_fakes import FileServer, running


def info(path, ctx_size=None, parallel=1):
    return gguf_info(str(path), ctx_size, parallel, "f16", "f16")


def test_the_context_is_the_trained_one_unless_given(tmp_path):
    model = sparse.write_llama(tmp_path / "model.gguf", 40 * GIB, context=8192)
    found = info(model)
    assert (found["architecture"], found["ctx_size"], found["kv_cache_bytes"]) == ("llama", 8192, 256 * MIB)
    assert found["tensor_bytes"] == pytest.approx(40 * GIB, rel=0.01)
    assert info(model, 0) == found
    assert info(model, 1024, parallel=2)["kv_cache_bytes"] == 64 * MIB


@pytest.mark.parametrize(
    ("option", "value"), [("ctx_size", -1), ("ctx_size", 2**40), ("parallel", 0), ("parallel", 257)]
)
def test_numbers_out_of_range_are_refused_before_the_file_is_read(option, value):
    with pytest.raises(FleetError, match=f"^{option} must be"):
        info("absent.gguf", **{option: value})


def test_a_url_is_read_by_range_and_its_secrets_are_not_repeated(tmp_path):
    model = sparse.write_llama(tmp_path / "model.gguf", 8 * MIB)
    with running(FileServer()) as server:
        url = server.put("/model.gguf", model.read_bytes()).replace("://", "://me:s3cret@") + "?key=s3cret"
        assert info(url) == info(model)
        assert server.sent("Range") == [f"bytes=0-{MIB - 1}"]
        with pytest.raises(FleetError, match="404") as caught:
            info(url.replace("model.gguf", "absent.gguf"))
    assert "s3cret" not in str(caught.value)


def test_a_projector_is_not_a_model(tmp_path):
    tiny.write_projector(tmp_path / "mmproj.gguf")
    with pytest.raises(FleetError, match="projector"):
        info(tmp_path / "mmproj.gguf")
