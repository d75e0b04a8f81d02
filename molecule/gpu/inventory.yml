---
llama_nodes:
  hosts:
    lab-cuda:
      lab_memory: 6g
      lab_mounts:
        - "{{ lab_cache }}/cuda-12.6:/usr/local/cuda-12.6"
        - "{{ lab_cache }}/cuda-13.0:/usr/local/cuda-13.0"
      llama_engine: source
      llama_backend: cuda
      llama_cuda_architectures: 87-real
      llama_cmake_options: -DLLAMA_USE_PREBUILT_UI=OFF -DGGML_CUDA_NO_VMM=ON  # VMM links against the driver
    lab-vulkan:
      lab_memory: 6g
      lab_packages: [mesa-vulkan-drivers]
      lab_mounts: ["{{ lab_old_engine }}", "{{ lab_cache }}/vulkan-headers:/opt/vulkan-sdk"]
      llama_engine: existing
      llama_engine_path: "{{ lab_old_engine }}/bin/llama-server"
      llama_backend: vulkan
      llama_flash_attn: "off"
      llama_ctx_size: 512
      llama_args: -lv 4  # the older build tells its placement in the log alone
      llama_env:
        VK_DRIVER_FILES: /opt/driver/lvp.json
        GGML_VK_VISIBLE_DEVICES: 0  # or llama.cpp passes over a software device
