---
# Settings under which a lab host serves within seconds. A scenario's inventory overrides what it is about.
all:
  vars:
    llama_model: lab/tiny-GGUF:F16
    llama_hf_endpoint: "{{ lab_hub }}"
    llama_engine: archive
    llama_archive_url: "{{ lab_archive_url }}"
    llama_archive_sha256: "{{ lab_archive_sha256 }}"
    llama_source_url: "{{ lab_source_url }}"
    llama_cmake_options:
      LLAMA_USE_PREBUILT_UI: false
    llama_backend: cpu  # a lab host sees this machine's GPU, if it has one
    llama_threads: 1
    llama_api_key: lab-key-0123456789abcdef
