import copy
import shutil

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base import files, layout, store
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.provide import provide_models
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models.resolve import resolve
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing import pins
from unit.nodes import server


@pytest.fixture(scope="module")
def running_hub():
    with lab.local_hub(files=lab.models.tiny()) as running:
        yield running


@pytest.fixture
def hub(running_hub, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "STATE", tmp_path / "state")
    monkeypatch.setattr(layout, "RUN", tmp_path / "run")
    running_hub.control.reset()
    return running_hub


class Order:
    """A resolved model. Each `provide` is a run of the job, with the pin that the one before left."""

    def __init__(self, hub, model, **variables):
        (wanted,) = server({"llama_model": str(model), "llama_hf_endpoint": hub.url, **variables}).assets
        self.access = wanted.access
        self.pin = pins.make(wanted, resolve(self.access, None))
        self.data = layout.DataDir(str(layout.STATE))

    def provide(self, verify=False):
        models = [{"asset": "default", "pin": copy.deepcopy(self.pin)}]
        request = {"data_dir": str(self.data.path), "verify": verify, "models": models}
        outcome = provide_models(request, {"models": {"default": self.access}}, print)
        self.pin = files.load(layout.pin_file(self.pin["name"]))
        return outcome["changed"]

    @property
    def stored(self):
        return [self.data.models / file["sha256"] / "data.gguf" for file in self.pin["resolution"]["files"]]

    def is_whole(self):
        return all(
            files.sha256_of(each) == each.parent.name and store.is_untouched(each.parent) for each in self.stored
        )


@pytest.mark.parametrize(
    ("model", "files"), [("lab/tiny-GGUF:F16", 1), ("lab/tiny-split-GGUF:Q8_0", 3), ("lab/tiny-vision-GGUF:F16", 2)]
)
def test_a_model_is_fetched_once_and_then_needs_no_network(hub, model, files):
    order = Order(hub, model)
    assert order.provide()
    assert len(order.stored) == files
    assert order.is_whole()
    assert list(order.data.cache.iterdir()) == []
    hub.control.reset()
    assert not order.provide()
    assert not order.provide(verify=True)
    assert hub.control.requests() == []


def test_damage_is_repaired_from_the_pinned_revision(hub):
    order = Order(hub, "lab/tiny-GGUF:F16")
    order.provide()
    hub.control.publish("lab/tiny-GGUF", lab.models.tiny(seed=2))
    order.stored[0].write_bytes(b"damaged")
    assert order.provide()
    assert order.stored[0].read_bytes() == (lab.models.tiny() / "tiny-F16.gguf").read_bytes()


def test_verify_repairs_damage_that_changed_no_stamp(hub):
    order = Order(hub, "lab/tiny-GGUF:F16")
    entry = order.stored[0].parent
    folder = store.draft(entry)
    (folder / "data.gguf").write_bytes(b"rotten")
    store.publish(folder, entry, {}, {"data.gguf": entry.name})
    assert not order.provide()
    assert order.provide(verify=True)
    assert order.is_whole()


def test_a_url_gets_its_checksum_and_the_same_bytes_are_stored_once(hub):
    on_hub, at_url = Order(hub, "lab/tiny-GGUF:F16"), Order(hub, f"{hub.url}/files/tiny-F16.gguf")
    on_hub.provide()
    assert not at_url.provide()
    assert at_url.stored == on_hub.stored
    assert list(at_url.data.cache.iterdir()) == []


def test_the_token_goes_to_the_hubs_repositories_alone_and_is_not_stored(hub):
    for model in ("lab/tiny-gated-GGUF:F16", f"{hub.url}/files/tiny-F16.gguf"):
        assert Order(hub, model, llama_hf_token=lab.HUB_TOKEN).provide()
    elsewhere = hub.control.requests(service="cdn") + hub.control.requests("/files/*")
    assert {request.authorized for request in elsewhere} == {False}
    assert not any(lab.HUB_TOKEN in each.read_text() for each in layout.STATE.rglob("*.json"))


def test_a_users_file_is_copied_unaltered_and_may_then_be_deleted(hub, tmp_path):
    original = tmp_path / "my model.gguf"
    shutil.copy(lab.models.tiny() / "tiny-F16.gguf", original)
    before, order = store.stamp(original), Order(hub, original)
    assert order.provide()
    assert store.stamp(original) == before
    assert order.pin["originals"] == {str(original): store.original_stamp(str(original))}
    original.unlink()
    assert not order.provide(verify=True)
    assert order.is_whole()


def test_wrong_bytes_are_neither_stored_nor_pinned(hub):
    order = Order(hub, "lab/tiny-GGUF:F16")
    order.pin["resolution"]["files"][0]["sha256"] = "0" * 64
    with pytest.raises(FleetError, match="0" * 12):
        order.provide()
    assert [each for each in layout.STATE.rglob("*") if each.is_file()] == []
