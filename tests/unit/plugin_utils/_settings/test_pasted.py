import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.model import describe
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.pasted import inventory_lines
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings import pasted
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.role_data import PROFILES
from unit import nodes
from unit.recipes import RESOLUTIONS
from unit.states import bare, idle, plan
from unit.states import flags as planned_flags

KEY = "sk-hunter2-0123456789"
LIMIT = "--kv-unified-per-slot"
BASICS = f"-m /srv/a.gguf --api-key {KEY}"


def read(command, **others):
    settings, reader = nodes.read({"llama_args": command, **{f"llama_{x}": value for x, value in others.items()}})
    return settings.instances[0], reader


def server(command, **others):
    found, reader = read(command, **others)
    assert (reader.mistakes, reader.warnings) == ([], [])
    return found


def mistake(command, **others):
    (only,) = nodes.messages(read(command, **others)[1])
    assert KEY not in only
    assert "\0" not in only
    return only


@pytest.mark.parametrize(
    "command",
    [
        f"{BASICS} --temp 0.2",
        f"llama-server {BASICS} --temp 0.2",
        f"$ sudo -E nohup ./build/bin/llama-server \\\n  {BASICS} \\ \r\n  --temp=0.2 > /tmp/llama.log 2>&1 &",
        f"~/llama.cpp/build/bin/llama-server \\ {BASICS}\\ --temp 0.2  # YAML has folded the lines",
        f"{BASICS} \\ --temp 0.2 >/tmp/llama.log 2>&1 &",
        f"{BASICS} --temp 0.2 # a comment, isn't it",
        f"# Start it\nllama-server\n  {BASICS}\n  --temp 0.2\n",
        f"```bash\nllama serve {BASICS} --temp \u201c0.2\u201d\n```",
        f"cd /srv && llama-server -m a.gguf --api-key {KEY} --temp 0.2",
        f'DIR=/srv\nexport LLAMA_API_KEY={KEY}\nllama-server -m "${{DIR}}/a.gguf" --temp ${{T:-0.2}}',
        f"LLAMA_ARG_MODEL=/srv/b.gguf LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH llama-server {BASICS} --temp 0.2",
        f"ExecStart=/usr/local/bin/llama-server {BASICS} --temp 0.2",
        f'[Service]\nWorkingDirectory=/srv\nEnvironment="LLAMA_API_KEY={KEY}"\nExecStart=-/opt/llama-server \\\n'
        "# the model\n -m a.gguf --api-key ${LLAMA_API_KEY} --temp 0.2\nRestart=always\n"
        "[Install]\nWantedBy=multi-user.target",
        # Flags in a variable
        f'OPTS="{BASICS}"\nOPTS+=" --temp 0.2"\nNONE=\nllama-server $OPTS $NONE "$@"',
        f'export OPTS="{BASICS}"; CMD="llama-server $OPTS"; $CMD --temp 0.2',
        f'declare -a A=(\n {BASICS} # the model\n)\nA+=(--temp "0.2")\nexec llama-server "${{A[@]}}"',
        f"OPTS=\"{BASICS} --temp '0.2'\"\neval llama-server $OPTS",
        f"[Service]\nEnvironment=\"OPTS={BASICS} --temp '0.2'\"\nExecStart=/opt/llama-server $OPTS",
        f"Environment=\"OPTS={BASICS}\"\nExecStart=/bin/bash -lc 'exec llama-server $$OPTS --temp 0.2'",
        f"LLAMA_API_KEY={KEY}\nexport LLAMA_API_KEY\n: ${{M:=${{D:-/srv}}/a.gguf}}\nllama-server -m $M --temp 0.2",
        # Wrappers, and lines that change nothing
        f"numactl --cpunodebind=0 -m 0 taskset -c 0-3 nice -n -5 ionice -c2 -n0 llama-server {BASICS} --temp 0.2",
        f"sudo -u server env -i -C /srv LLAMA_API_KEY={KEY} chrt -f 50 stdbuf -oL llama-server -m a.gguf --temp 0.2",
        f"screen -dmS server timeout -k 5 1h llama-server {BASICS} --temp 0.2 2>&1 | tee -a log",
        f"tmux new-session -d -s llm 'cd /srv && llama-server -m a.gguf --api-key {KEY} --temp 0.2'",
        f'su - llm -c "llama-server {BASICS} --temp 0.2"',
        f"systemd-run --unit llm -E LLAMA_API_KEY={KEY} llama-server -m /srv/a.gguf --temp 0.2",
        "#!/bin/bash\nset -euo pipefail\nsource /opt/intel/oneapi/setvars.sh\nulimit -l unlimited\n"
        f'cd /srv || exit 1\necho "Start (at $(date))"\nllama-server {BASICS} --temp 0.2 &\necho $! > pid\nwait',
        f"sudo nvpmodel -m 2\nsudo /usr/bin/jetson_clocks\nllama-server {BASICS} --temp 0.2 &\nPID=$!\nwait $PID",
        f'llama-server {BASICS} --temp\n 0.2 &\ntrap "kill 0" EXIT',
        *(
            f"LOG=/tmp/$(date +%F).log\nllama-server {BASICS} --temp 0.2 {redirection} {target} 2>&1"
            for redirection in (">", ">>", "2>>", "&>>")
            for target in ('"$LOG"', "'my log'")
        ),
        f"M=/old/b/a.gguf.part\nN=${{M##*/}}\nllama-server -m /srv/${{N%.*}} --api-key {KEY} --temp 0.2",
        f"M=x/srv/a.b.c\nN=${{M#*/}}\nllama-server -m /${{N%%.*}}.gguf --api-key {KEY} --temp 0.2",
        # Unknown values that reach nothing
        f'HERE="$(cd "$(dirname "$0")" && pwd)"\ncd "$HERE"\n"$HERE/llama-server" {BASICS} --temp 0.2',
        f'llama-server {BASICS} --temp 0.2 > logs/$(date +%F).log 2> "$LOGS/my errors"',
        f"OMP_NUM_THREADS=$(nproc) HF_TOKEN=$HF_TOKEN $(which llama-server) {BASICS} --temp 0.2 -t $(($(nproc) / 2))",
        f"taskset -c 0-$(($(nproc) - 1)) $BUILD/bin/llama-server -m $(realpath /srv/a.gguf) --api-key {KEY} --temp 0.2",
        f"{BASICS} --temp ${{TEMP:-0.2}}",
        f"\ufeffllama-server {BASICS} \\\r\n --temp 0.2\r\n",
        ["llama-server", "-m", "/srv/a.gguf", "--api-key", KEY, "--temp", 0.2],
        {"m": "/srv/a.gguf", "api_key": KEY, "temp": 0.2},
    ],
)
def test_every_form_gives_the_same_server(command):
    assert server(command) == server("--temp 0.2", model="/srv/a.gguf", api_key=KEY)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c 4096 -np 2", {"ctx_size": 2048, "parallel": 2}),
        ("-c 4096 -np -1", {"ctx_size": 4096, "parallel": 1}),
        ("-c 0 -np 4", {"ctx_size": "max"}),
        ("-ngl 99 -fa -t -1", {"gpu_layers": "all", "flash_attn": "on", "threads": "auto"}),
        ("--n-gpu-layers 10 -fa off -t 3", {"gpu_layers": 10, "flash_attn": "off", "threads": 3}),
        ("--flash-attn auto --no-webui --no-mmproj", {"flash_attn": "auto", "web_ui": False, "mmproj": None}),
        ("-a one,two --host localhost --port 9000", {"alias": "one", "other_names": ["two"], "host": "127.0.0.1"}),
        ("--api-key -b,c", {"api_key": [KEY, "-b", "c"]}),
        ("-t $(nproc)", {"threads": "all"}),
        ('-t "`getconf _NPROCESSORS_ONLN`"', {"threads": "all"}),
        ("-c $((4 * (512 + 512))) -np 2", {"ctx_size": 2048}),
        ("-hft hf_abc", {"hf_token": "hf_abc"}),
    ],
)
def test_a_flag_means_what_it_means_to_llama_cpp(flags, expected):
    found = server(f"llama-server {BASICS} {flags}")
    assert ({name: getattr(found, name) for name in expected}, found.args) == (expected, {})


def test_the_slots_of_a_setting_divide_the_context_too():
    assert server(f"{BASICS} -c 8192", parallel=4).ctx_size == 2048


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("-hf org/x-GGUF:q4_k_m", "org/x-GGUF:Q4_K_M"),
        ("--hf-repo org/x --hf-file sub/x.gguf -m cache.gguf", "org/x/sub/x.gguf"),
        ("-mu https://files.example/x.gguf -m x.gguf", "https://files.example/x.gguf"),
        ("-m ~/models/x.gguf", "~/models/x.gguf"),
        ('-m "$HOME/my models/x.gguf"', "~/my models/x.gguf"),
        ("-m models/7b/x.gguf", "./models/7b/x.gguf"),
    ],
)
@pytest.mark.parametrize("program", ["", "llama-server "])
def test_the_model(program, flags, model):
    assert describe(server(program + flags, api_key=KEY).model) == model


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c 4096 -np 4 --kv-unified", {"--ctx-size": "4096", "--kv-unified": None}),
        ("-c 4096 -np 4 -kvu --kv-unified-per-slot 2048", {"--ctx-size": "4096", "--kv-unified": None, LIMIT: "2048"}),
        ("-c 4096 -np 4 -kvu --kv-unified-per-slot 512", {"--ctx-size": "2048"}),
        ("-c 4096 -np 4 --kv-unified-per-slot 2048", {"--ctx-size": "4096"}),
        ("-c 4096 -np 4 -kvu --no-kv-unified", {"--ctx-size": "4096"}),
        ("-c 4096 -kvu", {"--ctx-size": "4096"}),
    ],
)
def test_a_shared_cache_is_as_large_as_the_command_says(flags, expected):
    found = planned_flags(plan({"llama_args": flags}, bare("spark")))
    assert {flag: found[flag] for flag in ("--ctx-size", "--kv-unified", LIMIT) if flag in found} == expected
    understood = read(f"{BASICS} {flags}")[1].understood[0].settings
    assert nodes.read(understood | {"llama_api_key": KEY})[0].instances == [server(f"{BASICS} {flags}")]


def test_a_shared_cache_is_planned_once():
    def memory(flags):
        return plan({"llama_args": f"{flags} -ctxcp 0 -cram 0"}, bare("spark")).work["releases"][0]["memory"]["main"]

    one, shared, four = map(memory, ("-c 16384 -np 1", "-c 16384 -np 4 -kvu", "-c 65536 -np 4"))
    assert one <= shared < one + (four - one) / 10


def test_an_instance_inherits_a_shared_cache_or_ends_it():
    instances = {"a": {"args": "-c 4096"}, "b": {"args": {"c": 4096, "kv-unified": False}}}
    settings = nodes.settings({"llama_args": "-np 2 -kvu", "llama_instances": instances})
    assert [(x.ctx_size, x.args["--kv-unified"]) for x in settings.instances] == [(4096, None), (2048, False)]


def test_nproc_is_what_the_node_has():
    state = bare("spark")
    found = planned_flags(plan({"llama_args": "-t $(nproc) -tb $(nproc)"}, state))
    assert (found["--threads"], found["-tb"]) == (str(state["hardware"]["cpu"]["cores"]), "-1")


def test_a_variable_is_split_only_where_a_shell_would_split_it():
    command = pasted.read('A="x  y"; B=$A; L=(1 "2 3"); llama-server -a "$B" -r $B --tags "${L[@]}" -j "${L[*]}"')
    assert command.flags == {"-a": "x  y", "-r": ["x", "y"], "--tags": ["1", "2 3"], "-j": "1 2 3"}
    assert pasted.read('Environment="A=x y" B=\nExecStart=llama-server -a ${A} $B').flags == {"-a": "x y"}


def test_a_dropped_limit_is_told():
    (note,) = read(f"sudo numactl -N 0 llama-server {BASICS}")[1].understood[0].notes
    assert note.startswith("numactl was dropped")


def test_a_units_user_owns_its_home():
    found = server("User=llm\nExecStart=llama-server -m %h/x.gguf -r <|end|>", api_key=KEY)
    assert (describe(found.model), found.args) == ("~llm/x.gguf", {"-r": "<|end|>"})


@pytest.mark.parametrize("start", ["", "sudo ", "ExecStart=/usr/bin/"])
def test_docker_run(start):
    found = server(
        f"{start}docker run -d --rm --gpus '\"device=1\"' --name=llm -p 127.0.0.1:9000:8000 -v $HOME/models:/models:ro "
        f"--mount type=bind,source=/srv/t,target=/t -e LLAMA_API_KEY={KEY} -eGGML_X=1 registry.example/llama.cpp:full "
        "--server -m /models/sub/x.gguf --chat-template-file /t/a.jinja --host 0.0.0.0 --port 8000"
    )
    assert (found.runtime, found.image) == ("docker", "registry.example/llama.cpp:full")
    assert (found.host, found.port, found.api_key) == ("127.0.0.1", 9000, [KEY])
    assert (found.env, found.container_gpus) == ({"GGML_X": "1"}, ["1"])
    assert [asset.label for asset in found.assets] == ["~/models/sub/x.gguf", "/srv/t/a.jinja"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"llama-server {BASICS} | grep error", "a pipe (|)"),
        (f"llama-server {BASICS}|tee log|sh", "a pipe (|)"),
        (f"llama-server {BASICS} -np $(nproc)", "$(...)"),
        (f'llama-server {BASICS} --chat-template "$(cat t)"', "$(...)"),
        (f"llama-server {BASICS} -a `hostname`", "`...`"),
        (f"llama-server {BASICS} --port $PORT", "$PORT"),
        (f"llama-server {BASICS}; rm -r x", "a second command"),
        (f"./prepare.sh\nllama-server {BASICS}", "a second command after prepare.sh"),
        (f"llama-server {BASICS} --jinja\nopen-webui serve", "a second command"),
        (f"llama-server {BASICS} --jinja &\nopen-webui", "a second command"),
        (f"llama-server {BASICS} --jinja\nsleep 3\nopen-webui", "a second command"),
        (f"M=a-b\nllama-server {BASICS} -a ${{M/-/_}}", "would compute in ${...}"),
        (f"llama-server $EXTRA {BASICS}", "$EXTRA"),
        (f"llama-server {BASICS} $EXTRA", "$EXTRA"),
        (f'llama-server {BASICS} "${{EXTRA[@]}}"', "$EXTRA"),
        (f"$SERVER {BASICS}", "$SERVER"),
        (f'llama-server --api-key {KEY} -m "$1"', "$1"),
        (f"cd $MODELS; llama-server --api-key {KEY} -m a.gguf", "$MODELS"),
        (f"CUDA_VISIBLE_DEVICES=$GPU llama-server {BASICS}", "$GPU"),
        ("LLAMA_API_KEY=$(cat key) llama-server -m /srv/a.gguf", "$(...)"),
        (f"docker run --$OPTION image {BASICS}", "$OPTION"),
        (f"docker run -v $MODELS:/srv image {BASICS}", "$MODELS"),
        (f"docker run -v /a:/srv -p $PORT:8080 image {BASICS}", "$PORT"),
        (f"docker run -v /a:/srv --gpus device=$GPU image {BASICS}", "$GPU"),
        (f"docker run -v /a:/srv --device /dev/dri/by-path/pci-0-render image {BASICS}", "llama_container_gpus"),
        (f"source .env\nllama-server {BASICS}", "sources a file"),
        (f"if true; then llama-server {BASICS}; fi", "the shell's if"),
        (f"A=({BASICS}\nllama-server", "no closing parenthesis"),
        ("A=aaaa\n" + "A=$A$A\n" * 40 + "llama-server $A", "grows too long"),
        ("eval " * 10 + "llama-server", "scripts within scripts"),
        (f"numactl -N 0 llama-cli {BASICS}", "runs llama-cli"),
        (f"llama-server {BASICS} --models-preset models.ini", "text of that file into llama_models"),
        (f"llama-cli {BASICS}", "runs llama-cli"),
        (f"llama-server {BASICS} --port", "--port without a value"),
        (f"llama-server {BASICS} -c 512 --ctx-size 1024", "both -c and --ctx-size"),
        (f"llama-server {BASICS} --port 80", "--port, which as llama_port is '80'"),
        (f"llama-server {BASICS} -a 'open", "no closing quotation"),
        (f"docker run image {BASICS}", "/srv/a.gguf, which no -v mounts"),
        (f"docker run -v models:/srv image {BASICS}", "Docker volume models"),
        (f"docker run -v /a:/srv -p 80:80 image {BASICS}", "listens on 8080"),
        (f"docker run --env-file .env image {BASICS}", "--env-file"),
    ],
)
def test_what_cannot_be_meant_gets_one_message_that_names_it(command, named):
    assert named in mistake(command)


@pytest.mark.parametrize(
    ("flags", "named"), [("| grep error", "a pipe"), ("-a $(hostname)", "$(...)"), ("-t $N_CPU", "$N_CPU")]
)
def test_flags_alone_reach_no_shell_either(flags, named):
    assert named in mistake(f"--temp 1 {flags}", model="a/b", api_key=KEY)


@pytest.mark.parametrize(
    ("flags", "setting", "names"),
    [
        ("-c 4096 -np 2", {"ctx_size": "4k"}, ["-c, which means 2048", "llama_ctx_size is 4096"]),
        ("-np 2", {"parallel": 1}, ["-np", "llama_parallel is 1"]),
        ("", {"model": "a/b"}, ["-m", "llama_model is a/b"]),
        ("", {"api_key": "another-hunter2"}, ["--api-key", "llama_api_key"]),
    ],
)
def test_a_contradiction_names_both(flags, setting, names):
    told = mistake(f"llama-server {BASICS} {flags}", **setting)
    assert all(name in told for name in names)
    assert "hunter2" not in told


def test_agreement_is_no_contradiction():
    found = server(f"{BASICS} -c 4096 -ngl 99", ctx_size="4k", gpu_layers=99, api_key={"old": KEY, "new": "other"})
    assert found.api_key == [KEY, "other"]


def test_an_instance_overrides_the_nodes_command_and_a_command_the_nodes_settings():
    instances = {"a": {"ctx_size": 512}, "b": {"args": "llama-server -hf org/b -c 4096 --port 8081"}}
    settings, reader = nodes.read({"llama_args": f"{BASICS} -c 2048 -np 2 --temp 1", "llama_instances": instances})
    assert reader.mistakes == []
    assert [(describe(x.model), x.ctx_size, x.port, x.args) for x in settings.instances] == [
        ("/srv/a.gguf", 512, 8080, {"--temp": "1"}),
        ("org/b", 2048, 8081, {"--temp": "1"}),
    ]


def test_what_was_understood_can_be_kept_and_shows_no_secret():
    command = (
        f"HF_TOKEN=hf_hunter2 PASSWORD=hunter2 GGML_X=1 llama-server {BASICS} -c 4096 -np 2 -fa -a 1.5 "
        """--lora https://me:hunter2@files.example/a.gguf --chat-template-kwargs '{"a": "b c"}' &"""
    )
    found, reader = read(command)
    for is_yaml in (True, False):
        assert "hunter2" not in inventory_lines(reader.understood[0], is_yaml)
    assert "llama_ctx_size=2048\n" in inventory_lines(reader.understood[0], False)
    lines = inventory_lines(reader.understood[0], True).partition("\n")[2]
    for secret, value in {"llama_api_key": KEY, "llama_hf_token": "hf_hunter2", "password": "hunter2"}.items():
        lines = lines.replace(f"{{{{ vault_{secret} }}}}", value)
    assert "the &" in lines
    assert nodes.read(yaml.safe_load(lines.replace("https://", "https://me:hunter2@")))[0].instances == [found]


@given(
    st.text(st.characters(exclude_characters="\0", codec="utf-8")).filter(
        lambda x: not x.startswith(("-", "\u2013", "\u2014"))
    )
)
def test_quoted_text_stays_text(text):
    assert pasted.read(f"llama-server -a 'x' --grammar {shlex.quote(text)} --jinja").flags["--grammar"] == text


@pytest.mark.parametrize("text", ["<|im_end|>", "(1|2)=CPU", "a;b", "###", "a&b", "5$", "`x`", ">"])
def test_unquoted_text_among_flags_keeps_its_meaning(text):
    assert pasted.read(f"-r {text} --temp 1").flags == {"-r": text, "--temp": "1"}


@pytest.mark.parametrize("piece", ["\\ ", " ", '"', "> ", "${", "\n", "a=1 ", "\\", "$(", "$((", '"$(', "${a", "$a "])
@pytest.mark.parametrize("start", ["llama-server -r ", "-r ", "ExecStart=llama-server -r "])
def test_a_very_long_text_is_read_as_a_short_one_is(start, piece):
    def outcome(count):
        found, reader = read(start + piece * count + "x")
        return list(found.args), [each.message[:40] for each in reader.mistakes]

    assert outcome(24_000) == outcome(240)


COMMANDS = {
    "qwen-coder-3b": """~/llama.cpp/build/bin/llama-server \\
        -hf Qwen/Qwen2.5-Coder-3B-Instruct-GGUF -hff qwen2.5-coder-3b-instruct-q4_k_m.gguf \\
        --host 0.0.0.0 --port 8080 -c 16384 -b 128 -ub 128 -ngl 99 --flash-attn auto""",
    "deepseek-coder-6.7b": """ExecStart=/home/nvidia/llama.cpp/build/bin/llama-server \\
        -hf TheBloke/deepseek-coder-6.7B-instruct-GGUF:Q4_K_M --ctx-size 4096 --batch-size 128 --ubatch-size 128 \\
        --override-kv tokenizer.ggml.pre=str:deepseek-coder""",
    "gemma4-e2b-128k": """sudo docker run -it --rm --runtime=nvidia --network host \\
        -e GGML_CUDA_ENABLE_UNIFIED_MEMORY=1 IMAGE llama-server \\
        --hf-repo unsloth/gemma-4-E2B-it-GGUF --hf-file gemma-4-E2B-it-Q3_K_M.gguf --no-mmproj \\
        --port 11434 -c 131072 -ngl 999 -fa on --fit off""",
    "qwen3.6-35b-mtp": """./bin/llama-server -hf unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q4_K_XL --host 0.0.0.0 \\
        --port 30000 -c 0 --spec-type draft-mtp --spec-draft-n-max 3""",
    "lfm2-vl-1.6b": """GGML_CUDA_ENABLE_UNIFIED_MEMORY=1 llama-server \\
        -hf LiquidAI/LFM2-VL-1.6B-GGUF --hf-file LFM2-VL-1.6B-Q4_0.gguf \\
        --mmproj-url https://huggingface.co/LiquidAI/LFM2-VL-1.6B-GGUF/resolve/main/mmproj-LFM2-VL-1.6B-Q8_0.gguf \\
        -c 4096 --n-gpu-layers 99""",
    "llama2-7b-chat": "llama-server -hf TheBloke/Llama-2-7B-Chat-GGUF -hff llama-2-7b-chat.Q4_K_M.gguf --port 8080",
}


@pytest.mark.parametrize("profile", PROFILES)
def test_each_recipe_plans_the_same_server_as_its_settings(profile):
    def planned(variables):
        state = idle(bare("spark" if "35b" in profile else "orin-nano-jp6"))
        result = plan({"llama_model": "", **variables}, state, RESOLUTIONS[profile])
        assert result.problems == []
        (order,) = result.work["releases"]
        return order["spec"], order["pin"]["name"]

    wanted = planned({"llama_profile": profile})
    command = COMMANDS[profile].replace("IMAGE", wanted[0]["engine"].get("image", ""))
    if template := PROFILES[profile].get("llama_args", {}).get("chat-template"):
        command += f" --chat-template {shlex.quote(template)}"
    if wanted[0]["model"]["speculates_if_able"]:  # a coding profile is faster than its guide
        wanted[0]["model"]["speculates_if_able"] = False
        command += " --spec-type ngram-simple"
    assert planned({"llama_args": command}) == wanted
