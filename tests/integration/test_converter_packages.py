"""The converter's pins, as real pip sees them."""

import os
import sys
import zipfile

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.layout import DataDir
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models import converter
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._sharing.converting import PYTHONS
from lab.common import sh

TORCH_VERSION = converter.TORCH.partition("==")[2].partition("+")[0]


@pytest.mark.parametrize(
    ("python", "machine"), [(PYTHONS[0], "aarch64"), pytest.param(PYTHONS[1], "x86_64", marks=pytest.mark.slow)]
)
def test_the_pins_install_on_the_oldest_and_the_newest_python(tmp_path, python, machine):
    """The first is JetPack 6."""
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_17", "_2_27", "_2_28")]
    options = ["--only-binary=:all:", "--python-version={}.{}".format(*python), *platforms, f"--dest={tmp_path}"]
    sh(sys.executable, "-m", "pip", "download", *options, *converter.PACKAGES)
    assert len(list(tmp_path.iterdir())) == len(converter.PACKAGES), "a dependency has no pin"


def write_wheel(folder, name, version, requires=""):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_torch_with_cuda_is_never_taken_for_the_cpu_build(tmp_path, monkeypatch):
    requirements = tmp_path / "requirements/requirements-convert_hf_to_gguf.txt"
    requirements.parent.mkdir()
    requirements.write_text("--extra-index-url https://torch.example/whl/cpu\n")
    monkeypatch.setattr(converter, "PACKAGES", ())
    for name, value in {"NO_INDEX": "1", "FIND_LINKS": str(tmp_path), "CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    data = DataDir(str(tmp_path / "data"))
    data.cache.mkdir(parents=True)
    write_wheel(tmp_path, "cudnn", "1")
    write_wheel(tmp_path, "torch", TORCH_VERSION, "Requires-Dist: cudnn\n")
    with pytest.raises(FleetError, match=r"the build without CUDA, from https://torch\.example/whl/cpu"):
        converter.python(tmp_path, data, print)
    write_wheel(tmp_path, "torch", f"{TORCH_VERSION}+cpu")
    python = converter.python(tmp_path, data, print)
    assert sh(python, "-m", "pip", "freeze") == f"torch=={TORCH_VERSION}+cpu"
