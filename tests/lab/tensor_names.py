"""Prints as JSON the shape of each tensor that libllama wants for a header. Arguments: the library, and a GGUF.

It is a program of its own, because the library aborts on a header that it does not like.
"""

import json
import sys
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int32, c_int64, c_void_p


class Tensor(Structure):
    """The start of a ggml_tensor."""

    _fields_ = (("type", c_int32), ("buffer", c_void_p), ("shape", c_int64 * 4))


class GgufOptions(Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


class ModelOptions(Structure):
    """llama_model_params, of which only the last field is set here."""

    _fields_ = (
        ("placement", c_void_p * 2),
        ("modes", c_int32 * 5),
        ("hooks", c_void_p * 4),
        ("switches", c_bool * 5),
        ("load_mtp", c_bool),
    )


def shapes_for(library, path):
    """A model that is made from metadata alone asks its caller to fill each tensor."""
    llama, shapes = CDLL(library), {}
    llama.gguf_init_from_file.restype = llama.llama_model_init_from_user.restype = c_void_p
    llama.ggml_get_name.restype = c_char_p
    llama.llama_model_default_params.restype = ModelOptions

    @CFUNCTYPE(None, POINTER(Tensor), c_void_p)
    def note(tensor, _data):
        shapes[llama.ggml_get_name(tensor).decode()] = tensor.contents.shape[: llama.ggml_n_dims(tensor)]

    llama.llama_backend_init()
    header = c_void_p(llama.gguf_init_from_file(path.encode(), GgufOptions(no_alloc=True)))
    options = llama.llama_model_default_params()
    options.load_mtp = True
    if not llama.llama_model_init_from_user(header, note, None, options):
        sys.exit(1)
    return shapes


if __name__ == "__main__":
    print(json.dumps(shapes_for(*sys.argv[1:])))
