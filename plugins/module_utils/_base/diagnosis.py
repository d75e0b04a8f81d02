"""The one table of known failures. Every failure path reads it, and docs/troubleshooting.md is made from it."""

from __future__ import annotations

import re
from typing import NamedTuple


class Failure(NamedTuple):
    sample: str  # a line that shows it, for the docs and the tests
    signature: str
    cause: str
    fix: str


_LESS_MEMORY = "Lower llama_ctx_size or llama_parallel, choose a smaller quant, or stop other programs"
# A server logs these and continues. Our own probe causes the first, when it checks that a key is needed.
_TOLD_TO_A_CLIENT = re.compile(r"^(?!llamafleet: ).*(Invalid API Key|exceeds the available context size)")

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
        "CUDA driver version is insufficient for CUDA runtime version",
        r"driver version is insufficient|unsupported toolchain",
        "The node has no NVIDIA driver, or an older one than the engine's CUDA needs",
        "Check `nvidia-smi`. Set llama_image to a tag for this JetPack or driver, or build with its toolkit",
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
        "invalid device: CUDA0",
        r"invalid device|failed to initialize CUDA|no usable GPU found",
        "The engine does not find the GPU",
        "Check the driver (`nvidia-smi`, `sudo dmesg`), that the engine was built for this GPU, and that no drop-in "
        "of the unit hides devices; or set llama_backend=cpu",
    ),
    Failure(
        "CUDA error: out of memory, in cuMemAddressReserve",
        r"cuMemAddressReserve",
        "The GPU refused to reserve addresses for llama.cpp's memory pool",
        "Add GGML_CUDA_NO_VMM=ON to llama_cmake_options",
    ),
    Failure(
        "NvMapMemAllocInternalTagged: 1075072515 error 12, then cudaMalloc failed",
        r"(?s)NvMapMemAlloc\w+: \d+ error 12.*(cudaMalloc failed|unable to allocate)",
        "The Jetson's kernel refused a GPU allocation: a bug in L4T 36.4.7 and 35.6.3, or the memory is in use",
        "Upgrade to L4T 36.5 or 35.6.4, stop other GPU programs (Ollama, the desktop), reboot, or lower llama_ctx_size",
    ),
    Failure(
        "CUDA error: the resource allocation failed, in cublas_handle",
        r"CUDA error: (an internal operation|the resource allocation) failed|CUBLAS_STATUS_",
        "The engine's CUDA libraries were made for another kind of GPU",
        "Use a Jetson image in llama_image or llama_runtime=native, and no LD_LIBRARY_PATH in llama_env",
    ),
    Failure(
        "CUDA error: no kernel image is available for execution on the device",
        r"no kernel image is available",
        "The engine was not compiled for this GPU",
        "Unset llama_cuda_architectures, and build with llama_engine=source",
    ),
    Failure(
        "cudaMalloc failed: out of memory",
        r"out of memory|OutOfDeviceMemory|(failed|unable) to allocate|std::bad_alloc|NV_ERR_NO_MEMORY",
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
        r"status=4/ILL|Illegal instruction|exit status -4\b|[Ee]xec format error",
        "The engine was built for another CPU",
        "Build on the node with llama_engine=source",
    ),
    Failure(
        "unknown or invalid runtime name: nvidia",
        r"runtime name: nvidia|could not select device driver|invoking the NVIDIA Container Runtime Hook",
        "Docker cannot give a container access to the GPU",
        "Run `sudo nvidia-ctk runtime configure --runtime=docker`, then restart Docker",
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
        "data is not within the file bounds, model is corrupted or incomplete",
        r"not within the file bounds|invalid magic|failed to read (magic|tensor)|failed to open GGUF",
        "A model file is damaged or missing",
        "Run site.yml with llama_verify=true, and check any file that llama_args names",
    ),
    Failure(
        "unknown model architecture: 'gemma5'",
        r"unknown (model architecture|pre-tokenizer|projector type)|has invalid ggml type",
        "The engine is older than this model",
        "Set a newer llama_version or llama_image",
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
        "The model made sense before, but now answers ... [nonsense]",
        r"\[nonsense\]",
        "The change garbles the model's output",
        "Check llama_args, llama_env and llama_version. If the answers are as you want them, set llama_force=true",
    ),
    Failure(
        "refuses /v1/embeddings, as its model does no pooling [no_pooling]",
        r"\[no_pooling\]",
        "The model gives a vector for each token, and OpenAI's route needs one for each text",
        "Add --pooling mean to llama_args",
    ),
    Failure(
        "llamafleet: ending a server that failed its probe [probe_failed]",
        r"\[(probe_failed|stuck|failing)\]",
        "The server ran, but did not answer as it should",
        "Check llama_args and llama_env (CUDA_SCALE_LAUNCH_QUEUES above 1x hangs an Orin), or try another "
        "llama_version; for garbled text, add GGML_CUDA_FORCE_MMQ=ON to llama_cmake_options",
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
        "The model did not load with these settings",
        "Check llama_args against the lines above",
    ),
    Failure(
        "Main process exited, code=killed, status=6/ABRT",
        r"Main process exited, code=\w+, status=[1-9]",
        "The server crashed",
        "Check llama_args against the lines above, or try another llama_version",
    ),
]


def explain(log: str) -> str | None:
    """The cause and the fix of a known failure."""
    known = next((each for each in FAILURES if re.search(each.signature, log, re.MULTILINE)), None)
    return f"{known.cause}. {known.fix}." if known else None


def account_of(log: str, unit: str) -> str:
    """A server's log cut to the lines that matter, followed by their cause and fix."""
    log = "\n".join(line for line in log.splitlines() if not _TOLD_TO_A_CLIENT.search(line))
    lines = [line[:300] for line in log.splitlines()]
    telling = [
        line
        for line in lines
        if re.search(r"^(\S+ )?E |^llamafleet: |error|ERROR|cannot open|Main process exited|Failed at", line)
    ]
    quoted = "".join(f"  {line}\n" for line in list(dict.fromkeys(telling or lines))[-8:])
    return quoted + (explain(log) or f"See `journalctl -u {unit}` on the node.")
