import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.diagnosis import account_of, explain
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.known_failures import FAILURES


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: failure.sample)
def test_each_sample_gets_its_own_row_and_no_earlier_one(failure):
    assert explain(failure.sample) == f"{failure.cause}. {failure.fix}."


def test_an_nvmap_line_alone_is_no_failure():
    """Healthy servers log it too."""
    assert explain("NvMapMemAllocInternalTagged: 1075072515 error 12") is None


def test_the_cause_wins_over_the_lines_that_follow_from_it():
    log = (
        "0.00.1 I loading\n0.00.2 E cudaMalloc failed: out of memory\n0.00.3 E exiting due to model loading error\n"
        "x.service: Main process exited, code=exited, status=1/FAILURE"
    )
    told = account_of(log, "x.service")
    assert "do not fit in memory" in told
    assert "I loading" not in told


@pytest.mark.parametrize(
    "earlier", ["W srv unauthorized: Invalid API Key", "E request exceeds the available context size"]
)
def test_a_clients_mistake_is_not_taken_for_the_cause_of_a_later_failure(earlier):
    told = account_of(f"0.00.1 {earlier}\nx.service: Main process exited, code=killed, status=9/KILL", "x.service")
    assert "lack of memory" in told
    assert earlier not in told


def test_an_unknown_failure_shows_the_log_and_where_the_rest_is():
    assert account_of("something new", "x.service") == (
        "  something new\nThe cause is unknown. See `journalctl -u x.service` on the node."
    )


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("CMake Error at ui-assets.cmake:148 (message):\n  UI: current asset files:", "LLAMA_USE_PREBUILT_UI=OFF"),
        ("ggml-cuda.cu:102:10: fatal error: nvml.h: No such file or directory", "a complete toolkit"),
        ('Target "ggml-cuda" links to:\n    CUDA::cublas\n  but the target was not found.', "a complete toolkit"),
    ],
)
def test_a_build_that_lacks_a_part_is_told_which(line, fix):
    assert fix in explain(line)


ABORT = "x.service: Main process exited, code=killed, status=6/ABRT"


@pytest.mark.parametrize(
    ("log", "quoted", "says", "never"),
    [
        (
            "ggml_vulkan: 0 = AMD Radeon 780M (RADV PHOENIX) (radv) | uma: 1\n"
            "terminate called after throwing an instance of 'vk::DeviceLostError'\n"
            "  what():  vk::Queue::submit: ErrorDeviceLost",
            "ErrorDeviceLost",
            "amdgpu.lockup_timeout",
            "unknown",
        ),
        (
            "ggml_vulkan: 0 = Intel(R) Arc\n  what():  vk::Device::waitForFences: ErrorDeviceLost",
            "waitFor",
            "ubatch",
            "amdgpu",
        ),
        (
            "ggml_cuda_compute_forward: RMS_NORM failed\nROCm error: invalid device function",
            "invalid device function",
            "no code for this AMD GPU",
            "nvidia-smi",
        ),
        (
            "ggml_vulkan: 0 = Intel(R) Arc\nggml_vulkan: 1 = AMD Radeon (radv)\n  what():  submit: ErrorDeviceLost",
            "submit",
            "ubatch",
            "amdgpu",
        ),
        ("HW Exception by GPU node-1 reason :GPU Hang", "GPU Hang", "llama_backend=vulkan", "unknown"),
        ("0.1 E ROCm error: CUBLAS_STATUS_INTERNAL_ERROR", "ROCm error", "hipBLAS", "CUDA"),
        ("0.1 E CUDA error: CUBLAS_STATUS_NOT_SUPPORTED", "CUDA error", "cuBLAS", "llama_runtime"),
        ("0.1 E alloc_buffer: can't allocate 9 Bytes of memory on device", "9 Bytes", "fit in memory", "unknown"),
        ("failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", "39", "fit in memory", "unknown"),
        ("0.1 E mmap failed: Cannot allocate memory", "mmap", "fit in memory", "unknown"),
        ("0.1 I loading\nthe driver gave up", "the driver gave up", "the cause is unknown", "memory"),
        (
            "0.1 E cudaMalloc failed: out of memory\n0.1 E failed to allocate CUDA0 buffer of size 9\n"
            "0.1 W compute buffer allocation failed, retrying without pipeline parallelism\n"
            "0.2 E failed to load multimodal model",
            "multimodal",
            "llama_mmproj",
            "memory",
        ),
        (
            "0.1 W Failed to allocate pinned memory (ErrorOutOfDeviceMemory)\n0.2 E missing tensor",
            "tensor",
            "newer",
            "fit",
        ),
        ("0.1 E missing tensor\n0.2 E failed to load draft model", "draft", "--model-draft", "llama_model"),
        ("0.1 E failed to load lora adapter 'a.gguf'", "a.gguf", "--lora", "unknown"),
        ("0.1 E unknown model architecture: 'gemma9'", "gemma9", "llama_version", "llama_image"),
        ("invalid device: Vulkan0", "Vulkan0", "does not find the GPU", "nvidia-smi"),
        (
            "E error loading model: missing tensor 'blk.1.attn_k.weight'\nE failed to load model",
            "blk.1.attn_k",
            "newer llama_version",
            "llama_args",
        ),
        ("ggml.c:1720: GGML_ASSERT(ne > 0) failed", "GGML_ASSERT", "the cause is unknown", "llama_args"),
    ],
)
def test_the_deciding_line_is_quoted_and_only_advice_that_fits_follows(log, quoted, says, never):
    *lines, advice = account_of(f"{log}\n{ABORT}", "x.service", ["gpu"]).splitlines()
    assert (quoted in "".join(lines), says in advice, never in advice) == (True, True, False)


def test_a_tip_is_for_the_servers_that_it_suits():
    assert "nvidia-smi" in explain("invalid device: CUDA0", ["gpu", "nvidia"])
    assert "llama_args" in explain(ABORT, ["args"])
    assert "amdgpu.lockup_timeout" in explain("ErrorDeviceLost", ["gpu", "amd"])
    assert "llama_image" in explain("no kernel image is available", ["gpu", "nvidia", "docker"])
    assert "image" not in explain("CUBLAS_STATUS_NOT_SUPPORTED", ["gpu", "nvidia", "jetson"])
    assert "llama_archive_url" in explain("unknown model architecture", ["archive"])
    assert "Orin" not in explain("[stuck]", ["gpu", "nvidia"])


def test_the_deciding_line_is_quoted_however_much_follows_it():
    log = ["E an earlier trouble", "W out of memory", *(f"E consequence {number}" for number in range(30))]
    assert "W out of memory" in account_of("\n".join(log), "x.service")


def test_a_server_for_the_cpu_does_not_miss_a_gpu():
    log = "0.1 E failed to initialize CUDA: no device\nx.service: Main process exited, code=killed, status=9/KILL"
    assert "lack of memory" in account_of(log, "x.service")
    assert "does not find the GPU" in account_of(log, "x.service", ["gpu", "nvidia"])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("/b/libggml-cuda.so.0(_Z24ggml_cuda_flash_attn_extR25ggml_backend+0x100)[0xffff8]", "llama_flash_attn=off"),
        ("#4  0x00007f1c in clip_image_batch_encode(clip_ctx*) () from libmtmd.so", "llama_mmproj"),
        ("ggml_cuda_init: failed to initialize CUDA: forward compatibility was attempted", "Reboot"),
    ],
)
def test_an_abort_is_explained_by_where_it_happened(line, advice):
    assert advice in account_of(f"{line}\n{ABORT}", "x.service")
