"""A sparse model of any architecture, with the tensors that the engine asks for. Its weights are all zero."""

import json
import math
import os
import re
import sys

import gguf
import numpy as np

from lab import source, sparse
from lab.common import PACKAGE, LabError, sh
from lab.engine import engine_dir

_UNPREFIXED = ("tokenizer.", "xielu.")
_QUIET = {"GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger
# The engine names its optional tensors too, and cannot use all of them together.
_SCALES = r"\.(input_)?scale$"
_UNUSABLE = {"chameleon": r"_norm\.bias", "rwkv6qwen2": "time_mix_first"}


def architectures():
    """Every name that the engine's source has."""
    table = sh("git", f"--git-dir={source.repository()}", "show", f"{source.TAG}:src/llama-arch.cpp")
    return sorted(re.findall(r'\{\s*LLM_ARCH_(?!UNKNOWN)\w+,\s*"([^"]+)"', table))


def write(path, architecture, metadata):
    """`metadata` holds the architecture's keys without their prefix."""
    _write(path, architecture, metadata, {})
    command = [sys.executable, "-I", "-S", PACKAGE / "tensor_names.py", engine_dir() / "libllama.so", path]
    shapes = json.loads(sh(*command, env=_QUIET))
    unusable = re.compile("|".join({_SCALES, _UNUSABLE.get(architecture, _SCALES)}))
    _write(path, architecture, metadata, {name: shape for name, shape in shapes.items() if not unusable.search(name)})
    return path


def context_bytes(path, *flags):
    """What llama-server would allocate for its context. It is asked as a router asks it, and loads no weights."""
    role = {"LLAMA_SERVER_ROUTER_PORT": "1", "LLAMA_SERVER_CHILD_ROLE": "measure", "HOME": str(path.parent)}
    command = [engine_dir() / "llama-server", "--model", path, "--threads", 1, "--fit", "off", *flags]
    output = sh(*command, env=role | _QUIET, input="", timeout=120)
    report = json.loads(output[output.index("{") :])["payload"]
    if report["result"] != "measured":
        raise LabError(f"llama-server could not measure {path.name}: {report['error']}")
    return sum(device["context"] for device in report["max"]["devices"])


def _write(path, architecture, metadata, shapes):
    writer = gguf.GGUFWriter(path, architecture)
    sparse.add_vocabulary(writer, metadata["vocab_size"])
    for key, value in metadata.items():
        name = key if key.startswith(_UNPREFIXED) else f"{architecture}.{key}"
        if isinstance(value, list):
            writer.add_key_value(name, value, gguf.GGUFValueType.ARRAY, _type_of(value[0]))
        else:
            writer.add_key_value(name, value, _type_of(value))
    size = 0
    for name, shape in shapes.items():
        length = math.prod(shape) * 4
        writer.add_tensor_info(name, shape[::-1], np.dtype(np.float32), length)
        size += sparse.aligned(length)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, sparse.aligned(path.stat().st_size) + size)


def _type_of(value):
    kinds = gguf.GGUFValueType
    return {bool: kinds.BOOL, int: kinds.UINT32, float: kinds.FLOAT32, np.uint64: kinds.UINT64}[type(value)]
