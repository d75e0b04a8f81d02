"""Models as their trainers publish them, and the packages that convert them."""

import json
import math
import shutil
import sys

import huggingface_hub
import numpy as np

from lab import smollm
from lab.common import CACHE, PROJECT, LabError, cached, fingerprint, sh

WHEELS = CACHE / "wheels"
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# For the hosts, which have no package index.
PIP_CONF = f"[global]\nno-index = true\nfind-links = {WHEELS}\n"


def write_tensors(path, shapes, spread=0.02):
    random, index, start = np.random.default_rng(1), {}, 0
    for name, shape in shapes.items():
        index[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, start := start + 2 * math.prod(shape)]}
    text = json.dumps(index).encode()
    data = [random.normal(0, spread, shape).astype("<f2").tobytes() for shape in shapes.values()]
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *data]))


def published(repository):
    """A folder with a real repository's safetensors and small files."""

    def download(folder):
        patterns = ["*.json", "*.txt", "model.safetensors"]
        huggingface_hub.snapshot_download(
            repository, local_dir=folder, allow_patterns=patterns, ignore_patterns="onnx/*"
        )
        shutil.rmtree(folder / ".cache")

    return cached(f"downloads/{repository}", download)


def write_adapter(folder):
    """A PEFT LoRA for SmolLM2, with random weights."""
    folder.mkdir()
    config = {"base_model_name_or_path": smollm.REPOSITORY, "lora_alpha": 8, "r": 8, "peft_type": "LORA"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    names = [f"base_model.model.model.layers.{layer}.self_attn.o_proj" for layer in range(30)]
    shapes = {f"{name}.lora_{x}.weight": shape for name in names for x, shape in {"A": (8, 576), "B": (576, 8)}.items()}
    write_tensors(folder / "adapter_model.safetensors", shapes, spread=0.05)
    return folder


def requirements():
    sys.path.append(str(PROJECT / "collections"))
    from ansible_collections.llamafleet.llamacpp.plugins.module_utils._models import converter

    return [converter.TORCH, *converter.PACKAGES]


def wheels():
    """The converter's own pins, for the Python of the hosts."""
    stamp = WHEELS / fingerprint(requirements())
    if not stamp.exists():
        options = ["--only-binary=:all:", "--python-version=3.11", f"--dest={WHEELS}"]
        download = [sys.executable, "-m", "pip", "download", *options]
        torch, *others = requirements()
        try:
            sh(*download, "--no-deps", torch)
        except LabError:  # pip's own sources seldom have the build without CUDA
            sh(*download, "--no-deps", f"--index-url={TORCH_INDEX}", torch)
        sh(*download, *others)
        stamp.touch()
    return WHEELS
