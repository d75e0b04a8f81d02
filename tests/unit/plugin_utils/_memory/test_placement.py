"""The memory plan follows the command line that will really run."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import GIB, MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._gguf.header import block_tensors, joined
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab import sparse
from unit import boards
from unit.recipes import HEADERS
from unit.states import HEADER, bare, flags, idle, plan, resolution

ATTENTION = {"attention.head_count": 8, "attention.key_length": 64, "attention.value_length": 64}
DENSE = {"block_count": 16, "embedding_length": 512, "feed_forward_length": 1024, **ATTENTION}
# Each of its 12 blocks has 96 MiB of experts, and its cache takes 192 MiB for 32768 tokens.
EXPERTS = DENSE | {"block_count": 12, "attention.head_count_kv": 2, "expert_count": 32, "expert_used_count": 2}
EXPERTS |= {"expert_feed_forward_length": 1024, "context_length": 32768}
# 80 MiB of weights, and 32 KiB of cache for a token.
LONG = DENSE | {"context_length": 131072}
MAX = {"llama_ctx_size": "max"}


@pytest.fixture
def header(tmp_path):
    return lambda metadata: read_local(sparse.write(tmp_path / "model.gguf", "llama", metadata))[0].header


def node(*mebibytes, main=8 * GIB, instances=("default",)):
    state = bare(instances=instances)
    rows = [f"NVIDIA GeForce RTX 3050, 8.6, {size}" for size in mebibytes]
    if rows:
        state["hardware"] = boards.hardware("nvidia", boards.nvidia_cards(*rows))
    state["hardware"]["memory"]["total"] = main
    return idle(state)


def context(planned, instance=0):
    assert planned.problems == []
    return int(flags(planned, instance)["--ctx-size"])


def memory(planned):
    """Without the cache that fills what is spare."""
    order = planned.work["releases"][0]
    spent = order["spec"]["model"].get("spare", {"cache": 0})["cache"]
    return order["memory"] | {"main": order["memory"]["main"] - spent * MIB}


@pytest.mark.parametrize(
    ("variables", "blocks"),
    [
        ({"llama_args": "--n-cpu-moe 9"}, 9),
        ({"llama_args": "-ncmoe 9"}, 9),
        ({"llama_env": {"LLAMA_ARG_N_CPU_MOE": "9"}}, 9),
        ({"llama_args": "--cpu-moe"}, 12),
        ({"llama_args": "-ot exps=CPU"}, 12),
        ({"llama_args": {"override-tensor": r"blk\.[0-8]\.ffn_.*_exps=CPU"}}, 9),
        ({"llama_args": {"override-tensor": r"blk\.1[01]\.=CUDA0,exps=CPU"}}, 10),
        ({"llama_args": "-ot up_exps=CPU -ot down_exps=CPU --override-tensor gate_exps=CPU"}, 12),
        ({"llama_args": "-ot up_exps=CPU", "llama_env": {"LLAMA_ARG_OVERRIDE_TENSOR": "(down|gate)_exps=CPU"}}, 12),
    ],
)
def test_experts_that_stay_in_main_memory_leave_the_card_to_the_rest(header, variables, blocks):
    found = resolution(header(EXPERTS))
    planned = plan(variables | {"llama_parallel": 1}, node(1536, main=2 * GIB), found)
    assert (context(planned), flags(planned)["--n-gpu-layers"], planned.warnings) == (32768, "all", [])
    all_on_card = memory(plan({"llama_parallel": 1}, node(8192, main=2 * GIB), found))
    assert memory(planned)["main"] - all_on_card["main"] == blocks * 96 * MIB


def test_without_such_a_flag_that_model_loses_layers(header):
    assert flags(plan({}, node(1536), resolution(header(EXPERTS))))["--n-gpu-layers"] != "all"


def test_the_tensors_of_all_parts_of_a_split_model_count(header):
    part = header(EXPERTS)
    whole = joined([{**part, "block_tensors": {}, "tensor_bytes": 0}, part, part])
    assert sum(size for _, name, size in block_tensors(whole) if "exps" in name) == 2 * 12 * 96 * MIB


@pytest.mark.parametrize(("flag", "mebibytes"), [("--n-cpu-ffn 4", 4 * 3), ("--no-kv-offload", 128), ("-nkvo", 128)])
def test_other_parts_can_stay_in_main_memory(header, flag, mebibytes):
    found, size = resolution(header(LONG)), {"llama_ctx_size": 4096, "llama_parallel": 1}
    before, after = (memory(plan(size | {"llama_args": each}, node(8192), found)) for each in ("", flag))
    assert after["main"] - before["main"] == mebibytes * MIB


@pytest.mark.parametrize(
    ("variables", "devices"),
    [
        ({"llama_args": "--device CUDA1"}, "CUDA1"),
        ({"llama_env": {"CUDA_VISIBLE_DEVICES": "1"}}, "CUDA0"),
        ({"llama_env": {"CUDA_VISIBLE_DEVICES": "GPU-5b1c"}}, "CUDA0"),
        ({"llama_args": "--split-mode none --main-gpu 1"}, "CUDA0,CUDA1"),
        ({"llama_args": "-ts 0,1"}, "CUDA0,CUDA1"),
    ],
)
def test_one_card_of_two_holds_what_a_single_card_does(header, variables, devices):
    found = resolution(header(LONG))
    planned = plan(MAX | variables, node(1536, 1536), found)
    assert context(planned) == context(plan(MAX, node(1536), found)) < context(plan(MAX, node(1536, 1536), found))
    assert (flags(planned)["--device"], planned.warnings) == (devices, [])
    assert planned.work["releases"][0]["spec"]["devices"] == devices.split(",")


def test_the_fuller_card_limits_an_uneven_split(header):
    found = resolution(header(LONG))
    even, uneven = (context(plan(MAX | {"llama_args": f"-ts {x}"}, node(1536, 1536), found)) for x in ("1,1", "3/1"))
    assert context(plan(MAX, node(1536), found)) < uneven < even


def test_cards_get_whole_layers_by_their_number_and_not_by_their_size(header):
    def refused(split):
        variables = {"llama_args": f"--n-cpu-moe 6 {split}", "llama_ctx_size": 2048, "llama_gpu_layers": "all"}
        return bool(plan(variables, node(1200, 1200), resolution(header(EXPERTS))).problems)

    # An even split gives the second card five blocks with their experts, and 9 to 4 gives each card three.
    assert [refused(each) for each in ("", "-ts 1,1", "-ts 9,4")] == [True, True, False]


@pytest.mark.parametrize(
    ("environment", "devices"),
    [
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, "SYCL0"),
        ({"ZE_AFFINITY_MASK": "1"}, "SYCL0"),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0;level_zero:1"}, "SYCL0,SYCL1"),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:*"}, "SYCL0,SYCL1"),
    ],
)
def test_intel_cards_can_be_hidden(environment, devices):
    state = bare() | {"hardware": boards.hardware("intel-oneapi", boards.pci("0000:04:00.0", "0x8086", "xe"))}
    assert flags(plan({"llama_env": environment}, idle(state)))["--device"] == devices


@pytest.mark.parametrize("number", "01")
def test_a_number_that_may_be_an_integrated_gpus_gets_a_warning(number):
    gpus = boards.amd_gpu(0, 100306, 1, apu=True) | boards.amd_gpu(1, 110000, 24)
    gpus["sys/bus/pci/devices/0000:11:00.0/hwmon/hwmon3/in1_label"] = None
    state = bare() | {"hardware": boards.hardware("amd-rocm", gpus)}
    planned = plan({"llama_env": {"HIP_VISIBLE_DEVICES": number}}, idle(state))
    assert (planned.problems, flags(planned)["--device"]) == ([], "ROCm0")
    assert "HIP_VISIBLE_DEVICES beside an integrated GPU" in planned.warnings[0]


@pytest.mark.parametrize(
    "variables",
    [
        {"llama_args": "-ot exps=CUDA0", "llama_gpu_layers": 4},
        {"llama_args": "-ot token_embd=CUDA0"},
        {"llama_args": "-ot ^output.weight=CPU"},
        {"llama_args": "-ot blk.[[:digit:]]+.ffn_up_exps=CPU"},
    ],
)
def test_an_override_that_is_not_followed_gets_a_warning(header, variables):
    (warning,) = plan(variables, node(8192), resolution(header(EXPERTS))).warnings
    assert "does not account for --override-tensor" in warning


def test_instances_compete_only_for_the_cards_that_they_share(header):
    def contexts(*devices):
        listed = {f"i{n}": {"port": 8080 + n, "args": f"--device {x}"} for n, x in enumerate(devices)}
        planned = plan(MAX | {"llama_instances": listed}, node(2048, 2048, instances=listed), found)
        return [context(planned, index) for index in range(len(devices))]

    found = resolution(header(LONG))
    alone = context(plan(MAX, node(2048), found))
    assert contexts("CUDA0", "CUDA1") == [alone, alone]
    assert sum(contexts("CUDA1", "CUDA1")) < alone


def test_no_device_is_planned_as_the_cpu(header):
    planned = plan({"llama_args": "--device none"}, node(1536), resolution(header(LONG)))
    assert (memory(planned)["gpu"], planned.work["releases"][0]["spec"]["devices"]) == (0, [])


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"llama_env": {"CUDA_VISIBLE_DEVICES": "2"}}, "CUDA_VISIBLE_DEVICES to '2', and this node's GPUs have"),
        ({"llama_env": {"CUDA_VISIBLE_DEVICES": "-1"}}, "llama_backend=cpu"),
        ({"llama_args": "-sm none -mg 2"}, "--main-gpu a number from 0 to 1"),
        ({"llama_args": "-ts half,half"}, "--tensor-split a number for each card"),
    ],
)
def test_a_card_that_is_not_there_is_refused(variables, cause):
    (problem,) = plan(variables, node(8192, 8192)).problems
    assert cause in problem


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"llama_args": "--rpc worker.example:50052"}, "--rpc"),
        ({"llama_args": "--override-kv llama.attention.head_count_kv=int:2"}, "--override-kv"),
        ({"llama_args": "--split-mode row"}, "--split-mode"),
        ({"llama_args": "--ple /srv/extra.gguf"}, "--shard"),
        ({"llama_unified_memory": True}, "unified memory"),
        ({"llama_env": {"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1"}}, "unified memory"),
        ({"llama_env": {"NVIDIA_VISIBLE_DEVICES": "1"}}, "NVIDIA_VISIBLE_DEVICES, which should be"),
        ({"llama_env": {"CUDA_VISIBLE_DEVICES": "MIG-5b1c"}}, "the MIG slice"),
        ({"llama_args": "--device CUDA1"}, "--device on cards of different sizes"),
    ],
)
def test_what_is_not_modelled_gets_a_warning_and_no_figure(variables, named):
    planned = plan(variables, node(8192, 12288))
    (warning,) = planned.warnings
    assert f"does not account for {named}" in warning
    assert "memory not certain" in planned.steps[-1]


def test_tensors_that_are_not_known_yet_get_a_warning(header):
    unconverted = resolution({**header(LONG), "block_tensors": None})
    (warning,) = plan({"llama_args": "--cpu-moe"}, node(8192, 12288), unconverted).warnings
    assert "does not account for --cpu-moe" in warning


def test_cards_of_different_sizes_are_certain_in_the_order_of_the_bus(header):
    found, order = resolution(header(LONG)), {"llama_env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}}
    planned = plan(MAX | order | {"llama_args": "--device CUDA1"}, node(8192, 1536), found)
    assert (context(planned), planned.warnings) == (context(plan(MAX, node(1536), found)), [])


def test_a_draft_model_counts_with_a_cache_of_its_own(header):
    found, state = resolution(header(LONG)), node()
    alone, both = (
        memory(plan({"llama_ctx_size": 4096, "llama_args": each}, state, found))["main"]
        for each in ("", "--spec-type draft-simple --model-draft /srv/draft.gguf")
    )
    assert (80 + 128) * MIB < both - alone < (80 + 128 + 32) * MIB


def test_a_draft_model_that_does_not_fit_is_refused(header):
    large, draft = (header(LONG | {"feed_forward_length": each}) for each in (24576, 20480))
    state, size = node(main=2 * GIB), {"llama_ctx_size": 1024}
    sides = {"default/model-draft": resolution(draft)}
    assert plan(size, state, resolution(large)).problems == []
    (problem,) = plan(size | {"llama_args": "-md /srv/draft.gguf"}, state, resolution(large), sides=sides).problems
    assert "2.1 GiB for weights, with the draft model" in problem


@pytest.mark.parametrize("scale", [":0.5", " 0.5"])
def test_adapters_count_as_weights(scale):
    state = node()
    sides = {f"default/{x}": resolution(HEADER | {"tensor_bytes": 50 * MIB}) for x in ("lora", "lora-scaled")}
    adapters = f"--lora /srv/a.gguf --lora-scaled /srv/b.gguf{scale}"
    alone, adapted = (
        memory(plan({"llama_ctx_size": 4096, "llama_args": x}, state, sides=sides))["main"] for x in ("", adapters)
    )
    assert adapted - alone == 100 * MIB


@pytest.mark.parametrize(
    ("share", "gibibytes", "fits"), [(96, 40, True), (96, 110, True), (96, 130, False), (1, 40, False)]
)
def test_an_apu_has_its_share_of_the_bios_and_then_the_main_memory(share, gibibytes, fits):
    state = bare()
    state["hardware"] = boards.hardware("amd-apu", boards.amd_gpu(0, 110501, share, apu=True))
    model = resolution(HEADER | {"tensor_bytes": gibibytes * GIB})
    assert (not plan({}, idle(state), model).problems) == fits
    assert flags(plan({"llama_memory_check": False}, idle(state), model))["--n-gpu-layers"] == "all"


@pytest.mark.parametrize(
    ("architecture", "pooling", "args", "sizes"),
    [
        ("bert", 1, "--embeddings", ("2048", "2048")),
        ("bert", 2, "--reranking", ("2048", "2048")),
        ("bert", 1, "--embeddings -b 1024", ("1024", "1024")),
        ("bert", 1, "--embeddings -ub 256", (None, "256")),
        ("bert", 1, "--embeddings -ub 4096", ("4096", "4096")),
        ("llama", 1, "--embeddings", ("2048", "2048")),
        ("llama", 3, "--embeddings", (None, None)),
        ("llama", 1, "--embeddings --pooling last", (None, None)),
        ("llama", 1, "", ("2048", "2048")),  # its header makes it an embedding model
        ("llama", 0, "", (None, None)),
    ],
)
def test_a_model_that_reads_a_text_at_once_gets_a_batch_as_long_as_its_context(architecture, pooling, args, sizes):
    metadata = HEADER["metadata"] | {"context_length": 2048, "pooling_type": pooling}
    found = resolution(HEADER | {"architecture": architecture, "metadata": metadata})
    planned = flags(plan({"llama_args": args}, node(), found))
    assert (planned.get("--batch-size"), planned.get("--ubatch-size")) == sizes


def test_the_buffers_of_sparse_attention_are_not_modelled():
    metadata = HEADER["metadata"] | {"attention.indexer.key_length": 128}
    (warning,) = plan({}, node(), resolution(HEADER | {"architecture": "deepseek32", "metadata": metadata})).warnings
    assert "does not account for the buffers of this model's sparse attention" in warning


@pytest.mark.parametrize("args", ["--embeddings", "--embeddings --reranking"])
@pytest.mark.parametrize("cards", [[], [4096]])
def test_an_encoder_has_no_logits_however_large_its_vocabulary(args, cards):
    def needs(vocabulary):
        metadata = HEADER["metadata"] | {"context_length": 8192}
        found = resolution(HEADER | {"architecture": "bert", "metadata": metadata, "vocab_size": vocabulary})
        planned = plan({"llama_args": args, "llama_ctx_size": 8192, "llama_memory_check": False}, node(*cards), found)
        return sum(memory(planned).values())

    assert needs(250_000) - needs(30_000) < 128 * MIB  # the tokenizer alone. Logits would take 6.7 GiB


def test_every_draft_head_keeps_recurrent_states_to_go_back_to():
    def needs(kind):
        variables = {"llama_args": f"--spec-type {kind} --spec-draft-n-max 15", "llama_ctx_size": 4096}
        found = resolution(HEADERS["qwen3.6-35b-mtp"]) | {"draft_header": HEADER}
        return memory(plan(variables, node(49152), found))["gpu"]

    assert needs("draft-dflash") == needs("draft-eagle3") > needs("ngram-simple") + 800 * MIB


def apu(gtt, main):
    state = bare()
    card = "sys/bus/pci/devices/0000:10:00.0"
    sizes = {f"{card}/mem_info_vram_total": f"{64 * MIB}\n", f"{card}/mem_info_gtt_total": f"{gtt}\n"}
    state["hardware"] = boards.hardware("amd-apu", sizes)
    state["hardware"]["memory"]["total"] = main
    return idle(state)


def test_an_apu_gets_no_more_than_it_can_address():
    variables = {"llama_ctx_size": 4096, "llama_engine": "existing", "llama_engine_path": "/opt/llama-server"}
    roomy, tight = (plan(variables, apu(gtt, main=8 * GIB)) for gtt in (4 * GIB, 3 * GIB // 2))
    assert (flags(roomy)["--n-gpu-layers"], roomy.warnings) == ("all", [])
    assert 0 < int(flags(tight)["--n-gpu-layers"]) < 20
    assert any("ttm.pages_limit" in warning for warning in tight.warnings)

    (problem,) = plan({**variables, "llama_gpu_layers": "all"}, apu(3 * GIB // 2, main=8 * GIB)).problems
    assert "to the GPU" in problem and "llama_gpu_layers to auto" in problem
