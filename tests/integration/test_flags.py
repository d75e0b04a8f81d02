"""Flags, against the parser of each real build. Every command line here ends in the parser, and starts no server."""

import json
import os
import re
import subprocess
import urllib.request

import pytest

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.flag_paths import path_flag
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.flags import parse_help, spell
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings import pasted, side_files
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import PROFILES
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.server_flags import parse, problems
from lab import sparse
from unit.recipes import RESOLUTIONS
from unit.states import bare, flags, plan
from unit.test_profiles import HARDWARE

ENDS_AT_ONCE = {"--version", "--cache-list", "--list-devices", "--license"}
UNKNOWN = ["--unknown-0", "--unknown-1", "--unknown-2"]
COMMAND_LINES = [
    {"jinja": False, "no-warmup": False, "cb": False, "nkvo": False, "swa_full": True, "no-host": False},
    {"reasoning": False, "cpu-strict": True, "fit": False, "flash-attn": None, "no-webui": None},
    {"ctk": "q8_0", "ub": 64, "sps": 0.5, "top_k": 20, "n-gpu-layers": "all", "device": "none", "cram": 0},
    {"chat_template_kwargs": {"a": "it's $b"}, "reasoning-budget-message": 'Time\'s up.\n"Stop" $(now)'},
    {"override-kv": ["a=int:1", "b=bool:false"], "tags": ["a", "b"], "spec-type": ["ngram-mod", "ngram-simple"]},
    *({"load-mode": mode} for mode in ("auto", "none", "mmap", "mlock", "mmap+mlock", "dio")),
    "--no-mmap",
    "--mlock",
    "--no-mmap --mlock",
    "--direct-io",
    "--draft-max 3 --draft-min 1 --swa-checkpoints 2",
    "--temp=0.7 --seed -1 -l 1+1 -l 2-1 --control-vector-layer-range 1 2",
]


@pytest.fixture
def run(build, tmp_path):
    program = (lab.engine_dir() if build == "current" else lab.old_engine_dir()) / "llama-server"
    environment = {"HOME": str(tmp_path), "PATH": os.defpath}
    return lambda *arguments: subprocess.run(
        [program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60, check=False
    )


@pytest.fixture
def options(run):
    return parse_help(run("--help").stdout)


def distinct(options):
    return [option for name, option in options.items() if name == option.names[-1]]


def test_every_flag_in_the_help_is_found(run, options):
    usage = run("--help").stdout.splitlines()
    lines = [line for line in usage if re.match(r"--?\w", line) and "has been removed" not in line]
    assert len(distinct(options)) == len(lines) > 200


def test_every_flag_takes_as_many_values_as_we_read(run, options):
    wrong = []
    for option in distinct(options):
        flag = option.names[-1]
        if ENDS_AT_ONCE.isdisjoint(option.names) and flag != "--rpc":  # --rpc would look its value up as a host
            # The parser stops at the first word that the flag leaves over, or else at a value that it dislikes.
            left_over = re.search(r"invalid argument: --unknown-(\d)", run(flag, *UNKNOWN).stderr)
            taken = int(left_over[1]) if left_over else None
            if (taken == 0) == bool(option.placeholder) or (taken == 2 and not spell([(flag, "1 2")], options)[2:]):
                wrong.append(flag)
    assert wrong == []


def test_spelled_command_lines_pass_the_parser(run, options):
    results = [run(*spell(list(pasted.read(args).flags.items()), options), "--help") for args in COMMAND_LINES]
    assert [(result.args[1:], result.stderr[:300]) for result in results if result.returncode] == []
    assert run("--temp", "hot", "--help").returncode  # --help hides no mistake


def test_false_is_a_value_that_the_parser_takes_wherever_the_help_offers_off(run, options):
    flags = [(each.names[-1], False) for each in distinct(options) if re.search(r"\|off|- off:|0\|1", each.description)]
    assert len(flags) > 5
    assert run(*spell(flags, options), "--help").returncode == 0


def test_what_is_refused_is_refused_by_all_of_its_names(options):
    def refused(flag):
        return bool(problems(parse([flag, "1"]), {}, False))

    def plain_names(option):
        return [name for name in option.names if not re.match("--?no-", name)]

    guarded = [option for option in distinct(options) if any(map(refused, plain_names(option)))]
    assert {"--model", "--port", "--api-key", "--path"} <= {name for option in guarded for name in option.names}
    for option in guarded:
        variables = re.findall(r"env: (LLAMA_\w+)", option.description)
        assert all(map(refused, plain_names(option))), option.names
        assert all(problems({}, {variable: "1"}, False) for variable in variables), variables


def test_every_flag_that_names_a_path_is_followed_by_all_of_its_names(options):
    def is_followed(name):
        if name.startswith("-"):
            flags, environment = parse([name, "/srv/x:1"]), {}
        else:
            flags, environment = {}, {name: "/srv/x"}
        return path_flag(name) or problems(flags, environment, True) or side_files.split(flags, environment, "")[2]

    named = [x for x in distinct(options) if re.match("FNAME|PATH|DIR|(.*_)?FILE", x.placeholder)]
    names = [name for x in named for name in (*x.names, *re.findall(r"env: (LLAMA_\w+)", x.description))]
    assert {"--log-file", "--lora", "--model"} <= set(names)
    # --tts-lang takes a language, and other programs of llama.cpp take the rest.
    others = {"--tts-lang", "-mv", "--model-vocoder", "-f", "--file", "-bf", "--binary-file"}
    others |= {"-hffv", "--hf-file-v", "LLAMA_ARG_HF_FILE_V"}  # the vocoder again, by its name in a repository
    assert [name for name in names if name not in others and not is_followed(name)] == []


def test_no_name_and_no_boolean_turns_on_a_refused_switch(options):
    switches = [name for name, option in options.items() if not option.placeholder]
    assert "--no-webui" in switches
    assert problems(parse({"--no-webui": True}), {}, False)
    for flag in switches:
        for value in (True, False):
            flags = parse({flag: value})
            if not problems(flags, {}, False):
                spelled = spell(list(flags.items()), options)
                assert problems(parse(spelled), {}, False) == [], flags


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profiles_command_line_passes_the_parser(profile, run, options):
    planned = plan({"llama_profile": profile, "llama_model": ""}, bare(HARDWARE[profile][0]), RESOLUTIONS[profile])
    # The parser also looks for the named GPU, which this machine lacks.
    arguments = spell([*(flags(planned) | {"--device": "none"}).items()], options)
    result = run(*arguments, "--help")
    assert result.returncode == 0, result.stderr
    assert {"--cache-ram", "--ctx-checkpoints", "--n-gpu-layers"} <= set(arguments)


CHAT = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Bye")]


@pytest.mark.parametrize(
    ("profile", "prompt"),
    [
        ("llama2-7b-chat", "[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nHi [/INST] Hello </s><s>[INST] Bye [/INST]"),
        (
            "deepseek-coder-6.7b",
            "Be brief.\n### Instruction:\nHi\n### Response:\nHello\n<|EOT|>\n### Instruction:\nBye\n### Response:\n",
        ),
    ],
)
def test_a_profiles_template_gives_the_prompt_that_its_model_was_trained_on(profile, prompt, start_server, tmp_path):
    model = sparse.write_llama(tmp_path / "model.gguf", 8 * 2**20)
    server = start_server("--model", model, "--chat-template", PROFILES[profile]["llama_args"]["chat-template"])
    body = json.dumps({"messages": [{"role": role, "content": text} for role, text in CHAT]}).encode()
    with urllib.request.urlopen(f"http://{server.url}/apply-template", body, timeout=60) as reply:
        assert json.load(reply)["prompt"] == prompt
