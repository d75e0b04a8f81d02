"""The one table of known failures. Every failure path reads it, and docs/troubleshooting.md is made from it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .signatures import LOST_WORKER

# What is true of a server: which GPU and kind of engine it has, and whether it was given flags or variables.
Trait = Literal["gpu", "nvidia", "jetson", "amd", "docker", "jetson_image", "archive", "existing", "args", "env"]


class Failure(NamedTuple):
    sample: str  # a line that shows it, for the docs and the tests
    signature: str
    cause: str
    fix: str
    tips: tuple[tuple[Trait, str], ...] = ()  # each is given only for a server with that trait
    vague: bool = False  # it names no cause


_CHECK_ARGS: tuple[Trait, str] = ("args", "Check llama_args against the lines above")
_OTHER_IMAGE: tuple[Trait, str] = ("docker", "Choose another llama_image, or set llama_runtime=native")
_NEWER_ENGINE: tuple[tuple[Trait, str], ...] = (
    ("docker", "If you have set llama_image, name a newer one there"),
    ("archive", "If you have set llama_archive_url, name a newer archive there, with its llama_archive_sha256"),
    ("existing", "To keep llama_engine=existing, update the build at llama_engine_path instead"),
)
_FRAME = r"(?:\.so[.\d]*\(|#\d+ +0x\w+ in )\S*"  # up to a function's name, in glibc's backtrace or gdb's
_LESS_MEMORY = "Lower llama_ctx_size or llama_parallel, choose a smaller quant, or stop other programs"

# The first match wins, so a cause stands before the vaguer lines that follow it in a log.
# The agent ends each of its own errors with the kind in brackets, and only that is matched.
FAILURES = [
    Failure(
        "llamafleet: the agent crashed in pick [agent_crashed]",
        r"\[agent_crashed\]",
        "The agent, which starts the server, has a bug in this version of the collection",
        "Go back to the earlier version of the collection, and report the lines above",
    ),
    Failure(
        "llamafleet: This node does not enforce IPAddressDeny, so the worker was not started. [unfenced]",
        r"\[unfenced\]",
        "A worker's port gives a shell to whoever connects, and this kernel cannot keep other hosts from it",
        "Use a kernel with CONFIG_CGROUP_BPF and cgroup v2, or take this node out of llama_workers",
    ),
    Failure(
        "llamafleet: ending a server that has lost its worker on spark-2 [lost_worker]",
        LOST_WORKER,
        "A worker of this server does not answer",
        "status.yml names it. The server starts again by itself when the worker is back",
    ),
    Failure(
        "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0",
        r"unsatisfied condition: cuda",
        "The image needs a newer NVIDIA driver than the node has",
        "Set llama_image to one for an older CUDA, upgrade the driver, or set llama_runtime=native",
    ),
    Failure(
        "error running createContainer hook #2: panic: runtime error: slice bounds out of range",
        r"(?s)(hook|nvidia).*panic: runtime error: slice bounds out of range",
        "NVIDIA's container toolkit crashed. Version 1.19.1 does that on an Orin, with images that hold compat_orin",
        "Install another version of nvidia-container-toolkit, or set llama_runtime=native",
    ),
    Failure(
        "CUDA driver version is insufficient for CUDA runtime version",
        r"driver version is insufficient|unsupported toolchain",
        "The node has no NVIDIA driver, or an older one than the engine's CUDA needs",
        "Check `nvidia-smi`. Use an engine or a llama_image for this driver's CUDA, or build with its own toolkit",
    ),
    Failure(
        "failed to initialize CUDA: system has unsupported display driver / cuda driver combination",
        r"unsupported display driver / cuda driver|forward compatibility was attempted|(?i:cuda.*error:? 80[34]\b)",
        "A libcuda was loaded that does not belong to the running driver, though `nvidia-smi` may work",
        "Reboot if the driver has been upgraded",
        (
            ("docker", "An image for a newer CUDA brings its own, in /usr/local/cuda/compat"),
            _OTHER_IMAGE,
            ("env", "Take any LD_LIBRARY_PATH out of llama_env"),
        ),
    ),
    Failure(
        "NvRmMemInitNvmap failed with Permission denied",
        r"NvRmMemInitNvmap failed|initialize CUDA: operation not supported",
        "The service account cannot open the GPU",
        "Give the groups video and render access to /dev/nvmap and /dev/dri; site.yml adds the account to both",
    ),
    Failure(
        "Failed to initialize NVML: Unknown Error",
        r"Failed to initialize NVML: Unknown Error",
        "The container lost access to the GPU when systemd was reloaded",
        "Run site.yml again, which recreates it; `nvidia-ctk system create-dev-char-symlinks --create-all` prevents it",
    ),
    Failure(
        "ROCm error: invalid device function",
        r"ROCm error: (invalid device function|no kernel image)|hipErrorNoBinaryForGpu|rocBLAS error: Cannot read",
        "The engine or rocBLAS holds no code for this AMD GPU",
        "Set llama_backend=vulkan, or name a supported GPU of the same family with HSA_OVERRIDE_GFX_VERSION in "
        "llama_env (10.3.0 for RDNA 2)",
    ),
    Failure(
        "ggml_vulkan: 0 = AMD Radeon 780M (radv), then vk::Queue::submit: ErrorDeviceLost",
        r"\b0 = .*(radv|RADV|Radeon)[\s\S]*ErrorDeviceLost",
        "The kernel reset the GPU, most likely because one job ran too long",
        "Lower --ubatch-size in llama_args, or raise the kernel's amdgpu.lockup_timeout. `sudo dmesg` shows the reset",
    ),
    Failure(
        "vk::Queue::submit: ErrorDeviceLost",
        r"ErrorDeviceLost|DeviceLostError|UR_RESULT_ERROR_DEVICE_LOST",
        "The driver reset the GPU, most likely because one job ran too long",
        "Lower --ubatch-size in llama_args. `sudo dmesg` shows the reset",
        (("amd", "Raising the kernel's amdgpu.lockup_timeout gives a job more time"),),
    ),
    Failure(
        "CUDA error: the launch timed out and was terminated",
        r"the launch timed out",
        "The driver ended a job that ran too long on a card that also drives a display",
        "Lower --ubatch-size in llama_args, or stop the desktop",
    ),
    Failure(
        "Memory access fault by GPU node-1",
        r"(Memory access fault|HW Exception) by GPU",
        "ROCm reports that the GPU faulted or hung",
        "Set llama_backend=vulkan, or try another llama_version. `sudo dmesg` shows the fault",
        (("env", "A wrong HSA_OVERRIDE_GFX_VERSION in llama_env can cause it"),),
    ),
    Failure(
        "ROCm error: CUBLAS_STATUS_INTERNAL_ERROR",
        r"ROCm error: (CU|HIP)BLAS_STATUS_",
        "hipBLAS failed. The GPU's memory is full, or this ROCm does not support the GPU",
        "Lower llama_ctx_size, or set llama_backend=vulkan",
    ),
    Failure(
        "invalid device: CUDA0",
        r"invalid device: |failed to initialize (CUDA|ROCm)|no usable GPU found",
        "The engine does not find the GPU",
        "Check the driver in `sudo dmesg`, that the engine was built for this GPU, and that no drop-in of the unit "
        "hides devices; or set llama_backend=cpu",
        (
            ("nvidia", "`nvidia-smi` must list it"),
            ("env", "A variable in llama_env may hide it"),
            ("docker", "If the image is for another backend, run site.yml again, which can now ask the image"),
        ),
    ),
    Failure(
        "CUDA error: out of memory, in cuMemAddressReserve",
        r"cuMemAddressReserve",
        "The GPU refused to reserve addresses for llama.cpp's memory pool",
        "Use llama.cpp v1.1.0 or later, which tries a smaller range, or compile it with GGML_CUDA_NO_VMM=ON",
        (
            (
                "docker",
                "For an image, that means llama_runtime=native. Only pictures may fail, so llama_mmproj=none helps",
            ),
        ),
    ),
    Failure(
        "NvMapMemAllocInternalTagged: 1075072515 error 12, then cudaMalloc failed",
        r"(?s)NvMapMemAlloc\w+: \d+ error 12.*(cudaMalloc failed|unable to allocate)",
        "The Jetson's kernel refused a GPU allocation: a bug in L4T 36.4.7 and 35.6.3, or the memory is in use",
        "Upgrade to L4T 36.5 or 35.6.4, stop other GPU programs (Ollama, the desktop), reboot, or lower llama_ctx_size",
    ),
    Failure(
        "CUDA error: the resource allocation failed, in cublas_handle",
        r"CUDA error: (an internal operation|the resource allocation) failed|\bCUBLAS_STATUS_",
        "cuBLAS failed. The GPU's memory is full, or the engine's CUDA libraries were made for another kind of GPU",
        "Lower llama_ctx_size",
        (
            _OTHER_IMAGE,
            ("jetson_image", "An image must be one for Jetsons: those for servers fail so"),
            ("env", "Take any LD_LIBRARY_PATH out of llama_env"),
        ),
    ),
    Failure(
        "CUDA error: no kernel image is available for execution on the device",
        r"no kernel image is available|CUDA error: invalid device function",
        "The engine was not compiled for this GPU",
        "Unset llama_cuda_architectures, and build with llama_engine=source",
        (_OTHER_IMAGE,),
    ),
    Failure(
        "cudaMalloc failed: out of memory",
        r"out of memory|OutOf(Device|Host)Memory|OUT_OF_(DEVICE|HOST)_MEMORY|std::bad_alloc|NV_ERR_NO_MEMORY"
        r"|(failed to|unable to|can't) allocate|mmap failed: Cannot allocate",
        "The model and its context do not fit in memory",
        _LESS_MEMORY,
    ),
    Failure(
        "c++: fatal error: Killed signal terminated program cc1plus",
        r"Killed signal terminated|\[code=137\]|^Killed$|died due to signal 9",
        "The compiler was killed for lack of memory",
        "Stop other programs or add swap, and run site.yml again: the build resumes where it stopped",
    ),
    Failure(
        "No CMAKE_CUDA_COMPILER could be found",
        r"No CMAKE_CUDA_COMPILER|CUDA Toolkit not found|Unsupported gpu architecture"
        r"|(nvml|cublas_v2)\.h: No such file|CUDA::(cublas|cudart|cuda_driver)",
        "The CUDA toolkit is incomplete, or does not know this GPU",
        "Point /usr/local/cuda at a complete toolkit that supports the GPU, and check llama_cuda_architectures",
    ),
    Failure(
        "CMake 3.18 or higher is required",
        r"CMake [\d.]+ or higher is required",
        "This revision needs a newer CMake than the node has",
        "Install a newer CMake in /usr/local/bin, or set an older llama_version",
    ),
    Failure(
        "UI: HF download failed",
        r"HF download failed|UI: (current asset files|missing required asset)",
        "The build could not fetch the web UI, or got one that does not suit this revision",
        "Add LLAMA_USE_PREBUILT_UI=OFF to llama_cmake_options",
    ),
    Failure(
        "No space left on device",
        r"[Nn]o space left on device",
        "The disk is full",
        "Free some space on the disk that `df -h` shows as full. If it holds llama_data_dir, you can also move that",
    ),
    Failure(
        "llama-server: Permission denied",
        r"llama-server: Permission denied",
        "The service account cannot run the engine",
        "Let all users enter each folder above llama_data_dir or llama_engine_path, and mount it without noexec",
    ),
    Failure(
        "error while loading shared libraries: libmtmd.so.0",
        r"error while loading shared libraries|version `GLIBC(XX)?_[\d.]+' not found",
        "The engine needs a library that this node lacks",
        "Install that library, or build on the node with llama_engine=source",
    ),
    Failure(
        "Intel oneMKL FATAL ERROR: Cannot load libmkl_def.so.2",
        r"(?i)cannot load .*\.so|\.so[.\d]*: cannot open shared object",
        "The engine loads a library while it runs, and cannot find it. The server's sandbox hides home folders",
        "Install the whole of that llama.cpp under /opt and point llama_engine_path there, or use llama_engine=source",
    ),
    Failure(
        "Main process exited, code=killed, status=4/ILL",
        r"status=(4/ILL|132\b)|Illegal instruction|exit status -4\b|[Ee]xec format error",
        "The engine was built for another CPU",
        "Build on the node with llama_engine=source",
        (_OTHER_IMAGE,),
    ),
    Failure(
        "unknown or invalid runtime name: nvidia",
        r"runtime name: nvidia|could not select device driver|invoking the NVIDIA Container Runtime Hook",
        "Docker cannot give a container access to the GPU",
        "Install nvidia-container-toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker`, restart Docker",
    ),
    Failure(
        "can't initialize iptables table `raw'",
        r"initialize iptables table",
        "This Docker needs a kernel module that JetPack 6 lacks",
        "Install Docker 27.5, or set llama_runtime=native",
    ),
    Failure(
        "Cannot connect to the Docker daemon",
        r"connect to the [Dd]ocker (daemon|API)",
        "Docker is not running",
        "See `journalctl -u docker`",
    ),
    Failure(
        "No such image",
        r"No such image",
        "The image was removed from the node",
        "Run site.yml, which pulls the same digest again",
    ),
    Failure(
        "failed to load draft model",
        r"failed to load draft model",
        "The engine cannot load the draft model",
        "Correct --model-draft in llama_args, or remove it. A newer draft model may need a newer llama_version",
    ),
    Failure(
        "failed to create MTP context",
        r"failed to create (MTP|draft) context|requires a draft context",
        "The model has no drafter of the kind that --spec-type names",
        "Name one with --model-draft in llama_args, or add --spec-type none there",
    ),
    Failure(
        "failed to load lora adapter",
        r"failed to (load|apply) lora adapter",
        "The file is no adapter, or was made for another model",
        "Correct --lora or --lora-scaled in llama_args",
    ),
    Failure(
        "data is not within the file bounds, model is corrupted or incomplete",
        r"not within the file bounds|invalid magic|failed to read (magic|tensor)|failed to open GGUF",
        "A model file is damaged or missing",
        "Run site.yml with llama_verify=true",
        (("args", "Check any file that llama_args names"),),
    ),
    Failure(
        "unknown model architecture: 'gemma5'",
        r"(unknown|unsupported) (model architecture|pre-tokenizer|projector type)|has invalid ggml type",
        "The engine is older than this model",
        "Set a newer llama_version",
        _NEWER_ENGINE,
    ),
    Failure(
        "missing tensor 'blk.1.attn_k.weight'",
        r"missing tensor|tensor '\S+' (not found|has wrong shape)|wrong number of tensors|key not found in model"
        r"|key \S+ has wrong (type|array length)",
        "The file does not hold what this engine expects. It is newer than the engine, or was made for another program",
        "Set a newer llama_version, or another conversion in llama_model",
        (("args", "But first check llama_args: a wrong --override-kv causes this too"), *_NEWER_ENGINE),
    ),
    Failure(
        "failed to load multimodal model",
        r"failed to load multimodal|\[no_vision\]",
        "The projector does not belong to this model",
        "Correct llama_mmproj, or set it to none",
    ),
    Failure(
        "V cache quantization requires flash_attn",
        r"(?i)(V cache quantization|quantized V cache).*(flash.att|requires)",
        "A quantised V cache needs flash attention",
        "Set llama_flash_attn=on, or remove --cache-type-v from llama_args",
    ),
    Failure(
        "couldn't bind HTTP server socket",
        r"couldn't bind|\[(stranger|not_llama_server)\]",
        "Another program uses the port, or llama_host is not an address of this node",
        "Choose another llama_port or llama_host, or set llama_take_over=true",
    ),
    Failure(
        "the server is built without SSL support",
        r"built without SSL",
        "This engine cannot serve TLS",
        "Build it on a system with OpenSSL 3, or unset llama_tls_cert and llama_tls_key",
    ),
    Failure(
        "error: invalid argument: --mmap",
        r"error: invalid argument|error while handling argument",
        "This build of llama.cpp does not accept that flag or value",
        "Correct llama_args; `llama-server --help` lists the accepted flags",
    ),
    Failure(
        "failed to parse grammar",
        r"(failed to parse|error parsing) grammar|chat template parsing error",
        "A grammar or a chat template is not valid",
        "Correct it in llama_args. If it is the model's own template, set a newer llama_version",
    ),
    Failure(
        "Invalid API Key",
        r"Invalid API Key|\[wrong_key\]",
        "The server does not accept this API key",
        "Use one of the keys in llama_api_key",
    ),
    Failure(
        "request exceeds the available context size",
        r"exceeds the available context size",
        "A prompt is longer than the context",
        "Raise llama_ctx_size, or set it to max",
    ),
    Failure(
        "is still loading its model [loading]",
        r"\[loading\]",
        "The model did not load within llama_start_timeout",
        "Raise the timeout if the disk is slow. Otherwise, check `sudo dmesg` for a stuck disk or GPU",
    ),
    Failure(
        "The model passed the output check before this change, and now fails it ... [nonsense]",
        r"\[nonsense\]",
        "The change garbles the model's output",
        "Take back the last change of the settings. If the answers are as you want them, set llama_force=output-check",
        (("args", "A flag in llama_args can cause it"), ("env", "A variable in llama_env can cause it")),
    ),
    Failure(
        "refuses /v1/embeddings, as its model does no pooling [no_pooling]",
        r"\[no_pooling\]",
        "The model gives a vector for each token, and OpenAI's route needs one for each text",
        "Add --pooling mean to llama_args",
    ),
    Failure(
        "the current context does not support logits computation",
        r"the current context does not (support )?logits computation",
        "The model cannot write text, and its header does not say what it is for",
        "Add --embeddings to llama_args, or --rerank for a reranker",
    ),
    # An abort names no cause, but its file and its backtrace tell which part to turn off.
    Failure(
        "ggml-cuda/fattn.cu:123: fatal error",
        rf"(fattn|flash.attn)[\w-]*\.(cuh?|cpp|hpp):\d+: |{_FRAME}(flash_attn|fattn)",
        "The engine aborted in its kernels for flash attention",
        "Set llama_flash_attn=off, and remove any --cache-type-v from llama_args; or try another llama_version",
    ),
    Failure(
        "tools/mtmd/clip.cpp:310: GGML_ASSERT(ok) failed",
        rf"(clip|mtmd)[\w-]*\.cpp:\d+: |{_FRAME}(clip_image|clip_model|mtmd_)",
        "The engine aborted in the projector",
        "Set llama_mmproj to none or to another file; or try another llama_version",
    ),
    Failure(
        "common/speculative.cpp:240: GGML_ASSERT(ok) failed",
        rf"speculative\.cpp:\d+: |{_FRAME}common_speculative",
        "The engine aborted while it drafted tokens",
        "Add --spec-type none to llama_args; or try another llama_version",
    ),
    Failure(
        "CUDA error: operation not permitted when stream is capturing",
        r"when stream is capturing|previous error during capture|cudaGraph(Launch|Instantiate|ExecUpdate)\(",
        "The engine aborted in a CUDA graph",
        "Set GGML_CUDA_DISABLE_GRAPHS=1 in llama_env; or try another llama_version",
    ),
    Failure(
        "ggml-cuda/mmq.cuh:98: fatal error",
        rf"(mmv?q|mmv?f|vecdotq)[\w-]*\.cuh?:\d+: |{_FRAME}mul_mat_(vec_)?q",
        "The engine aborted in the GPU's kernels for this quant",
        "Choose another quant in llama_model, such as Q4_K_M or Q8_0; or try another llama_version",
    ),
    Failure(
        "llamafleet: ending a server that failed its probe [probe_failed]",
        r"\[(probe_failed|stuck|failing)\]",
        "The server ran, but did not answer as it should",
        "Try another llama_version",
        (
            _CHECK_ARGS,
            ("jetson", "CUDA_SCALE_LAUNCH_QUEUES above 1x hangs an Orin"),
            ("gpu", "llama_backend=cpu would show whether the GPU is at fault"),
        ),
        vague=True,
    ),
    Failure(
        "Main process exited, code=killed, status=9/KILL",
        r"oom-kill|OOM killer|Main process exited, code=\w+, status=(9/KILL|137)",
        "The server was killed, most likely for lack of memory",
        _LESS_MEMORY,
    ),
    Failure(
        "Failed at step GROUP spawning",
        r"Failed at step \w+ spawning|bad unit file setting",
        "systemd cannot start the unit",
        "Look for a drop-in with `systemctl cat llamafleet@default`, and remove it",
    ),
    Failure(
        "exiting due to model loading error",
        r"model loading error|failed to (load|create|init)",
        "The model did not load, and the cause is unknown",
        "Try another llama_version, or another file in llama_model",
        (_CHECK_ARGS,),
        vague=True,
    ),
    Failure(
        "Main process exited, code=killed, status=6/ABRT",
        r"Main process exited, code=\w+, status=[1-9]",
        "The server crashed, and the cause is unknown",
        "Try another llama_version",
        (_CHECK_ARGS, ("gpu", "`sudo dmesg` shows any fault of the GPU")),
        vague=True,
    ),
]
