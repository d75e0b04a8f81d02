---
# Real safetensors become GGUF files on the roomiest node.
scenario:
  test_sequence: [destroy, create, verify, destroy]
