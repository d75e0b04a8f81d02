"""The lines are in the formats of llama.cpp's source. PRIVATE stands for what a client sent, or a model answered."""

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.known_failures import FAILURES
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.public_log import public_lines

KEPT = [
    "Starting llamafleet@default.service - llama-server default...",
    "Started llama-server default.",
    "llamafleet@default.service: Main process exited, code=killed, status=9/KILL",
    "llamafleet: release 0123abcd answers",
    "ggml_cuda_init: found 1 CUDA devices:",
    "  Device 0: Orin, compute capability 8.7, VMM: yes",
    "0.00.120 I srv    load_model: loading model 'tiny'",
    "[40123] 0.00.400 E llama_model_load: error loading model: missing tensor 'output.weight'",
    "NvMapMemAllocInternalTagged: 1075072515 error 12",
    "/src/ggml/src/ggml-cuda/ggml-cuda.cu:98: CUDA error",
    "/opt/engine/libggml-base.so.0(ggml_abort+0x11e)[0x7f00aa]",
    "llama-server: error while loading shared libraries: libcublas.so.12: cannot open shared object file",
    "[ALERT] (1) : Binding for frontend fleet: cannot bind socket",
    "orin-01 for tiny is DOWN, no connection",
]


@pytest.mark.parametrize("line", KEPT)
def test_a_line_of_a_known_source_is_kept(line):
    assert public_lines(line) == [line]


@pytest.mark.parametrize(
    "log",
    [
        "PRIVATE",
        "PRIVATE: a line of a dialogue",
        '0.05.000.001 D srv  log_server_r: request: {"prompt": "PRIVATE"}',
        "0.05.000.001 D llama_context: PRIVATE",
        'srv  log_server_r: request: {"prompt": "PRIVATE"}',
        '0.05.000.001 W srv    operator(): got exception: {"error": {"message": "last read: PRIVATE"}}',
        "0.05.000.001 E srv    send_error: task id = 3, error: Invalid API Key PRIVATE",
        "0.05.000.001 I srv          init: chat template, example_format: 'PRIVATE\nPRIVATE'",
        "0.05.000.001 W common_chat_peg_parse: unparsed output: a\nmain: PRIVATE\nKeyError: PRIVATE\nPRIVATEError: a",
        "[40123] 0.05.000.001 D prompt: a\n[40123] ggml_x: PRIVATE",
        "terminate called after throwing 'std::runtime_error'\n  what():  Failed to parse: PRIVATE\nmain: PRIVATE",
        'client=192.0.2.1 key="PRIVATE" model="tiny" node=a route=/v1/models status=200',
        "KeyError: 'PRIVATE'",
        "parse: error parsing grammar: expecting ::= at \nmain: PRIVATE",
        "0.05.000.001 I slot release: id 0\nan unknown source quotes\nI think\nsrv  main: PRIVATE",
    ],
)
def test_what_a_client_may_have_written_is_left_out(log):
    lines = public_lines(log)
    assert lines and "PRIVATE" not in "\n".join(lines)


def test_a_quote_ends_with_the_next_line_that_has_a_level():
    log = "0.01.000.000 W srv  operator(): got: a\nb\nc\n0.02.000.000 I slot release: id 0\nggml_abort: now\n"
    assert public_lines(log) == ["0.01.000 W srv  operator(): <left out>", "<lines left out: 3>", "ggml_abort: now"]


def test_an_older_build_has_no_levels_and_its_lines_stay_between_unknown_ones():
    log = "print_info: a\nggml_a: b\nparse: bad grammar\nggml_c: d\nslot release: id 0\nCUDA error: e"
    assert public_lines(log) == ["<lines left out: 1>", "ggml_a: b", "<lines left out: 3>", "CUDA error: e"]


def test_a_known_failure_from_an_unknown_source_is_still_told():
    (line,) = public_lines("PRIVATE Memory access fault by GPU node-1")
    assert line == "<left out, and means: ROCm reports that the GPU faulted or hung>"


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: failure.sample[:40])
def test_no_known_failure_is_merely_counted(failure):
    assert public_lines(failure.sample) != ["<lines left out: 1>"]
