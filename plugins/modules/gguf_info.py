#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gguf_info
short_description: Describe a GGUF model, and size its KV cache
version_added: 0.1.0
description:
  - Reads the header of a GGUF file, and works out how much memory llama-server allocates for its context.
  - Knows dense, sliding-window, shared-KV, recurrent, hybrid, looped, MLA and sparse-attention models, and encoders,
    which have no cache. A draft model, or an architecture that is newer than the collection, gets a cautious figure
    and a warning.
author:
  - The llamafleet maintainers (!UNKNOWN)
options:
  path:
    description:
      - A file on the node, or an C(http) or C(https) URL, of which only the header is fetched.
      - For a model in several parts, give the first.
      - A URL's password and query are kept out of the result. Ansible logs a task's arguments before the module runs,
        so set C(no_log) on a task whose URL holds a secret.
    type: str
    required: true
  ctx_size:
    description:
      - Tokens that one request may use, as in C(llama_ctx_size).
      - The default, and V(0), is the context that the model was trained for.
    type: int
  parallel:
    description: Requests served at once, from 1 to 256. Each has a cache of its own.
    type: int
    default: 1
  cache_type_k:
    description: The type of the cached keys, as in the server's C(--cache-type-k).
    type: str
    choices: [f32, f16, bf16, f8_e4m3, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl]
    default: f16
  cache_type_v:
    description: The type of the cached values, as in the server's C(--cache-type-v).
    type: str
    choices: [f32, f16, bf16, f8_e4m3, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl]
    default: f16
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It only reads, and never reports a change.
  diff_mode:
    description: Reports what it changes in diff mode.
    support: N/A
    details: It changes nothing.
  platform:
    description: The systems that it runs on.
    support: N/A
    platforms: posix
notes:
  - The figure is for a server with flash attention, the default micro-batch of 512 tokens and no drafting.
  - A server needs more than its weights and this cache. The plan of the C(llama) role counts the rest.
"""

EXAMPLES = r"""
- name: Size the cache for four requests of 16384 tokens
  llamafleet.llamacpp.gguf_info:
    path: /srv/models/qwen2.5-coder-3b-instruct-q4_k_m.gguf
    ctx_size: 16384
    parallel: 4
  register: model

- name: Show the size of the cache
  ansible.builtin.debug:
    msg: "{{ model.architecture }} needs {{ model.kv_cache_bytes | human_readable }}"

- name: See how much memory a quantized cache would need, before any download
  llamafleet.llamacpp.gguf_info:
    path: https://huggingface.co/unsloth/gemma-4-E2B-it-GGUF/resolve/main/gemma-4-E2B-it-Q3_K_M.gguf
    cache_type_k: q8_0
    cache_type_v: q8_0
  delegate_to: localhost
  register: model
"""

RETURN = r"""
architecture:
  description: The model's architecture, as llama.cpp names it.
  returned: success
  type: str
  sample: gemma4
kv_cache_bytes:
  description: Bytes of KV cache and recurrent state, for all O(parallel) requests together.
  returned: success
  type: int
  sample: 817889280
known_architecture:
  description: False when RV(kv_cache_bytes) is a cautious guess, because the architecture's rule is not known.
  returned: success
  type: bool
ctx_size:
  description: The tokens for one request that RV(kv_cache_bytes) was worked out for.
  returned: success
  type: int
  sample: 131072
trained_context:
  description: The context that the model was trained for.
  returned: success
  type: int
  sample: 131072
name:
  description: The name in the header, which may be empty.
  returned: success
  type: str
block_count:
  description: The count of layers.
  returned: success
  type: int
  sample: 35
vocab_size:
  description: The count of tokens in the vocabulary.
  returned: success
  type: int
has_chat_template:
  description: Whether the model brings a chat template.
  returned: success
  type: bool
split_count:
  description: The count of files that the model consists of.
  returned: success
  type: int
  sample: 1
tensor_bytes:
  description: Bytes of weights in this one file.
  returned: success
  type: int
metadata:
  description: The header's keys for the architecture, without their prefix.
  returned: success
  type: dict
  sample: {block_count: 35, attention.head_count: 8}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import FleetError
from ..module_utils._base.urls import redact
from ..module_utils._gguf.kv_cache import CACHE_TYPES
from ..module_utils._models.info import gguf_info


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "path": {"type": "str", "required": True},
            "ctx_size": {"type": "int"},
            "parallel": {"type": "int", "default": 1},
            "cache_type_k": {"type": "str", "choices": list(CACHE_TYPES), "default": "f16"},
            "cache_type_v": {"type": "str", "choices": list(CACHE_TYPES), "default": "f16"},
        },
        supports_check_mode=True,
    )
    params = module.params
    path = params["path"].strip()
    if "://" in path:
        params["path"] = redact(path)  # Ansible returns the parameters with every result
    try:
        result = gguf_info(path, params["ctx_size"], params["parallel"], params["cache_type_k"], params["cache_type_v"])
    except FleetError as error:
        module.fail_json(msg=str(error))
    else:
        if not result["known_architecture"]:
            module.warn(f"The architecture {result['architecture']} is not known, so kv_cache_bytes is a guess.")
        module.exit_json(changed=False, **result)


if __name__ == "__main__":
    main()
