import shutil

import pytest
import yaml

import lab
from lab.common import ADDRESS, PORTS
from lab.fleet import KEY, Fleet

GROUPS = {
    "native": {"hosts": {"lab-n1": None, "lab-n2": None}},
    "docker": {
        "hosts": {"lab-d1": None, "lab-d2": None},
        # By address, as the controller reads these too.
        "vars": {"llama_runtime": "docker", "llama_image": f"{ADDRESS}:{PORTS['registry']}/llama.cpp:server"},
    },
}
SHARED = {
    "llama_hf_endpoint": lab.HUB_URL,
    "llama_source_url": f"http://{ADDRESS}:{PORTS['git']}/llama.cpp.git",
    "llama_cmake_options": {"LLAMA_USE_PREBUILT_UI": False},
    "llama_backend": "cpu",
    "llama_serial": "100%",
}


class Site(Fleet):
    """A user's folder, with an inventory that holds nothing of the other scenarios'."""

    def __init__(self, folder):
        self.folder, self.inventories = folder, [folder / "hosts.yml"]
        self.lock = folder / "llamafleet.lock"

    def set(self, **settings):
        variables = SHARED | {f"llama_{name}": value for name, value in settings.items()}
        self.inventories[0].write_text(yaml.safe_dump({"llama_nodes": {"children": GROUPS, "vars": variables}}))

    def copy_to(self, folder):
        return Site(shutil.copytree(self.folder, folder))

    def serve(self, **settings):
        self.set(**{"model": "lab/tiny-GGUF:F16", "api_key": KEY, "threads": 1, "ctx_size": 512, **settings})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))
