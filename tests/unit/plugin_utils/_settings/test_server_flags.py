import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings import pasted
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.server_flags import MAX_LENGTH, problems
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.values import BadValueError

DANGEROUS_SWITCHES = [
    "-ag", "--agent", "--connect", "--ui-mcp-proxy", "--webui-mcp-proxy", "--ui-mcp-proxy-allow-private-urls",
    "--media-allow-private-urls", "--allow-unauthenticated-tools",
]  # fmt: skip
DANGEROUS_WITH_VALUE = [
    "--tools", "--tools-runtime", "--mcp-servers-config", "--mcp-servers-json", "--connect-code", "--media-path",
    "--slot-save-path", "--log-prompts-dir", "--path",
]  # fmt: skip
DANGEROUS_VARIABLES = [
    "TOOLS", "TOOLS_RUNTIME", "AGENT", "CONNECT", "CONNECT_CODE", "MCP_SERVERS_CONFIG", "MCP_SERVERS_JSON",
    "UI_MCP_PROXY", "WEBUI_MCP_PROXY", "UI_MCP_PROXY_ALLOW_PRIVATE_URLS", "MEDIA_ALLOW_PRIVATE_URLS",
    "ALLOW_UNAUTHENTICATED_TOOLS", "SLOT_SAVE_PATH", "STATIC_PATH",
]  # fmt: skip


def parse(args):
    return pasted.read(args).flags


def objections(args, allow_tools=False):
    return problems(parse(args), {}, allow_tools)


@pytest.mark.parametrize(
    "args",
    [
        "--temp 0.7 --seed -1 --jinja",
        "--temp=0.7 \\\n  --seed=-1\n--jinja",
        ["--temp", 0.7, "--seed", -1, "--jinja"],
        ["--temp 0.7", "--seed=-1", "--jinja"],
        ["--temp 0.7 --seed -1 --jinja"],
        '["--temp", "0.7", "--seed", "-1", "--jinja"]',
        {"temp": 0.7, "--seed": -1, "jinja": None},
        '{"temp": 0.7, "seed": -1, "jinja": null}',
    ],
)
def test_every_form_gives_the_same_flags(args):
    assert parse(args) == {"--temp": "0.7", "--seed": "-1", "--jinja": None}


@pytest.mark.parametrize("args", ["-ctk q8_0", "--cache_type_k q8_0", {"ctk": "q8_0"}, {"cache_type_k": "q8_0"}])
def test_a_flag_that_the_plan_reads_has_one_spelling(args):
    assert parse(args) == {"--cache-type-k": "q8_0"}


def test_booleans_lists_and_mappings_keep_their_type():
    given = {"jinja": False, "lora": ["/a", 1], "chat_template_kwargs": {"think": False}}
    assert parse(given) == {"--jinja": False, "--lora": ["/a", "1"], "--chat-template-kwargs": {"think": False}}
    assert parse(["--reasoning", False]) == {"--reasoning": "off"}


@pytest.mark.parametrize(
    "text",
    [
        "two  words",
        'it\'s "so"',
        "$(id) `id` $HOME %h; #",
        "a\nb\\",
        "ü 你好",
        "{{ x }}",
        r"root ::= [^\x00]",
        "a=b",
        "",
    ],
)
def test_awkward_text_stays_text(text):
    quoted = "'" + text.replace("'", "'\\''") + "'"
    for args in ({"grammar": text}, ["--grammar", text], [f"--grammar={text}"], f"--grammar {quoted}"):
        assert parse(args) == {"--grammar": text}


def test_json_after_a_flag_in_one_item_keeps_its_quotes():
    assert parse(['--chat-template-kwargs {"a": "b c"}']) == {"--chat-template-kwargs": '{"a": "b c"}'}


def test_flags_that_add_up_may_be_repeated_and_others_only_with_one_value():
    assert parse("-l 1+1 -l 2-1 -l 3+1 --temp 1 --temp 1") == {"-l": ["1+1", "2-1", "3+1"], "--temp": "1"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("temp 0.7", "must start with a flag"),
        ("--grammar 'open", "cannot be split"),
        ("-b 1 --batch-size 2", "--batch-size twice"),
        ({"--temp 0.7": None}, "flags as its keys"),
        ({1: 2}, "flags as its keys"),
        ([{"temp": 1}], "plain words"),
        (["--grammar", "a\0"], "NUL"),
        ({"grammar": "\\\0"}, "NUL"),
        ({"grammar": "x" * MAX_LENGTH}, "must be under"),
    ],
)
def test_what_cannot_be_read_is_refused(args, message):
    with pytest.raises(BadValueError, match=message):
        parse(args)


@pytest.mark.parametrize("flag", DANGEROUS_SWITCHES + DANGEROUS_WITH_VALUE)
def test_every_spelling_of_a_dangerous_flag_needs_the_opt_in(flag):
    bare = flag.lstrip("-")
    underscored = bare.replace("-", "_")
    for args in (flag, f"--temp 1 {flag}=on", f"--{underscored}", [f"{flag} on"], {bare: True}, {underscored: None}):
        (problem,) = objections(args)
        assert "llama_allow_tools=true" in problem
        assert objections(args, allow_tools=True) == []


@pytest.mark.parametrize("off", [False, "false", "Off", "no", 0])
def test_false_is_judged_by_what_it_would_do(off):
    assert objections(dict.fromkeys(DANGEROUS_SWITCHES, off)) == []
    assert objections({"no-host": off, "no-metrics": off, "kv-unified": off}) == []
    negatives = ["no-agent", "-no-ag", "no_ui_mcp_proxy", "no-webui-mcp-proxy"]
    for flag in [*negatives, *DANGEROUS_WITH_VALUE, "metrics"]:
        assert len(objections({flag: off})) == 1, flag


@pytest.mark.parametrize("name", DANGEROUS_VARIABLES)
def test_a_dangerous_variable_needs_the_opt_in(name):
    (problem,) = problems({}, {f"LLAMA_ARG_{name}": "1"}, False)
    assert f"LLAMA_ARG_{name}" in problem
    assert problems({}, {f"LLAMA_ARG_{name}": "1"}, True) == []


@pytest.mark.parametrize(
    ("flag", "variable", "advice"),
    [
        ("-m", "LLAMA_ARG_MODEL", "llama_model"),
        ("-hf", "LLAMA_ARG_HF_REPO", "llama_model"),
        ("-dr", "LLAMA_ARG_DOCKER_REPO", "llama_model"),
        ("--no-mmproj-auto", "LLAMA_ARG_MMPROJ_AUTO", "llama_mmproj"),
        ("--port", "LLAMA_ARG_PORT", "llama_port"),
        ("--api-key", "LLAMA_API_KEY", "llama_api_key"),
        ("--api_key_file", "LLAMA_ARG_API_KEY_FILE", "llama_api_key"),
        ("--no-webui", "LLAMA_ARG_NO_UI", "llama_web_ui"),
        ("-c", "LLAMA_ARG_CTX_SIZE", "llama_ctx_size"),
        ("-np", "LLAMA_ARG_N_PARALLEL", "llama_parallel"),
        ("-ngl", "LLAMA_ARG_N_GPU_LAYERS", "llama_gpu_layers"),
        ("--models-dir", "LLAMA_ARG_MODELS_DIR", "llama_models"),
        ("--api-prefix", "LLAMA_ARG_ENDPOINT_METRICS", "hide the routes"),
    ],
)
def test_what_a_setting_owns_is_refused_even_with_the_opt_in(flag, variable, advice):
    found = problems(parse(f"{flag} 1"), {variable: "1"}, True)
    assert [advice in each for each in found] == [True, True]


@pytest.mark.parametrize("flag", ["--fim-qwen-1.5b-default", "--gpt-oss-20b-default", "--embd-gemma-default"])
def test_a_preset_that_fetches_its_own_model_is_refused(flag):
    assert "another model" in objections(flag)[0]


def test_ordinary_flags_and_variables_pass():
    args = "-C ff --no-host --no-agent --metrics --spec-default --embd-normalize 2 --lora /srv/a.gguf --cache-ram 0"
    assert problems(parse(args), {"LLAMA_ARG_TOP_K": "1", "TOOLS": "1", "LLAMA_ARG_NO_AGENT": "1"}, False) == []


@pytest.mark.parametrize(
    "name", ["BATCH", "UBATCH", "CACHE_TYPE_K", "CACHE_RAM", "DEVICE", "FIT", "RERANKING", "KV_UNIFIED"]
)
def test_what_the_plan_reads_cannot_hide_in_the_environment(name):
    assert "in llama_args instead" in problems({}, {f"LLAMA_ARG_{name}": "1"}, False)[0]


def test_the_prompt_cache_needs_a_limit():
    assert "size in MiB" in objections("-cram -1")[0]
