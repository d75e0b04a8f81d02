"""All that differs from a reader's own fleet: the hosts, the origins and the models."""

import pytest
import yaml

import lab
from lab import inventory, release, source, sparse
from lab.common import ADDRESS, NAME, PROJECT
from lab.reader import Reader, sections

HOSTS = {"orin-01.example": "lab-orin-01", "orin-02.example": "lab-orin-02"}
PLACEHOLDERS = {"NEWER_TAG": source.LATER_TAG}
HOST_SETTINGS = {
    "llama_backend": "cpu",  # a lab host sees this machine's GPU, if it has one
    "llama_threads": 1,  # and shares its cores with all the others
    "llama_calibrate_minutes": 1,
}
ORIGINS = {
    "llama_hf_endpoint": lab.HUB_URL,
    "llama_source_url": lab.SOURCE_URL.replace(NAME, ADDRESS),  # lock.yml reads it on the controller
    "llama_cmake_options": {"LLAMA_USE_PREBUILT_UI": False},  # the build would download the chat page
}
# The lab's Hub holds a very small model under each name that the pages use.
MODELS = {
    "Qwen/Qwen2.5-Coder-3B-Instruct-GGUF": "qwen2.5-coder-3b-instruct-q4_k_m.gguf",
    "unsloth/gemma-4-E2B-it-GGUF": "gemma-4-E2B-it-Q4_K_M.gguf",
}
SHAPE = {"block_count": 1, "embedding_length": 64, "feed_forward_length": 64, "attention.head_count": 1}


@pytest.fixture
def read():
    def sections_of(path):
        page = (PROJECT / path).read_text()
        for theirs, ours in (HOSTS | PLACEHOLDERS).items():
            page = page.replace(theirs, ours)
        return sections(page)

    return sections_of


@pytest.fixture(autouse=True)
def calm_services():
    """Takes the place of the other scenarios' fixture: here the services start with the hosts."""


@pytest.fixture
def reader(tmp_path):
    """In a fresh clone, with two bare hosts."""
    lab.up(*(lab.Host(name, memory="4g") for name in HOSTS.values()))
    lab.control.reset()
    for number, (repository, file) in enumerate(MODELS.items()):
        folder = tmp_path / repository
        folder.mkdir(parents=True)
        sparse.write(folder / file, "llama", SHAPE | {"context_length": 32768 + number})
        lab.control.publish(repository, folder)

    clone = release.copy_of_checkout(tmp_path / "clone")
    of_the_lab = yaml.safe_load(inventory.PATH.read_text())["all"]["vars"]
    connection = {name: of_the_lab[name] for name in ("ansible_ssh_common_args", "ansible_control_path_dir")}
    (clone / "group_vars/all").mkdir(parents=True)
    (clone / "group_vars/all/lab.yml").write_text(yaml.safe_dump(connection | HOST_SETTINGS | ORIGINS))
    return Reader(clone)
