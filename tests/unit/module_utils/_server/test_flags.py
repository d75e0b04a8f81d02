import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server.flags import parse_help, spell

SHARED = """\
----- common params -----

--temp, --temperature N                 how hot
--jinja, --no-jinja                     A switch
-kvo,  --kv-offload, -nkvo, --no-kv-offload
                                        a switch with short names
--swa-full                              a switch with no opposite
--no-host                               a switch that is a negative only
--cpu-strict <0|1>                      a number
--lora FNAME                            comma-separated files
--grammar GRAMMAR                       text
-l,    --logit-bias TOKEN_ID(+/-)BIAS   adds up
--control-vector-layer-range START END
                                        two values
"""
NEW = parse_help(f"""{SHARED}\
-fa,   --flash-attn [on|off|auto]       a choice
-ngl,  --n-gpu-layers N                 a number or 'all'
-lm,   --load-mode MODE                 one of
                                        - none: nothing special
--lazy-mode MODE                        one of
                                        - off: never
--cache-ram N                           a size
--spec-draft-n-max N                    a count
--draft, --draft-max N                  the argument has been removed
""")
OLD = parse_help(f"""{SHARED}\
-fa,   --flash-attn                     a switch
-ngl,  --n-gpu-layers N                 a number
--mmap, --no-mmap                       a switch
--mlock                                 a switch
--direct-io, --no-direct-io             a switch
--draft-max, --draft N                  a count
""")


def test_help_gives_each_name_its_placeholder():
    placeholders = {name: NEW[name].placeholder for name in ("--temperature", "--jinja", "-nkvo", "-fa")}
    assert placeholders == {"--temperature": "N", "--jinja": "", "-nkvo": "", "-fa": "[on|off|auto]"}
    assert not {"--draft", "-", "-----"} & set(NEW)


@pytest.mark.parametrize(
    ("flag", "value", "arguments"),
    [
        *(("--jinja", on, ["--jinja"]) for on in (None, True, "On", "1")),
        *(("--jinja", off, ["--no-jinja"]) for off in (False, "false", "0")),
        ("--no-jinja", False, ["--jinja"]),
        ("--kvo", False, ["--no-kv-offload"]),
        ("--nkvo", True, ["-nkvo"]),
        ("-nkvo", False, ["--kv-offload"]),
        ("--swa-full", False, []),
        ("--no-host", False, []),
        ("--cpu-strict", True, ["--cpu-strict", "1"]),
        ("--flash-attn", False, ["--flash-attn", "off"]),
        ("--lazy-mode", False, ["--lazy-mode", "off"]),
        ("-fa", None, ["-fa", "on"]),
        ("--lora", ["/a", "/b"], ["--lora", "/a,/b"]),
        ("--l", ["1+1", "2-1"], ["-l", "1+1", "-l", "2-1"]),
        ("--control-vector-layer-range", ["1", "2"], ["--control-vector-layer-range", "1", "2"]),
        ("--control-vector-layer-range", "1 2", ["--control-vector-layer-range", "1", "2"]),
        ("--grammar", {"think": False}, ["--grammar", '{"think": false}']),
        *(("--grammar", text, ["--grammar", text]) for text in ("", "--agent", "false", "a 'b' $c\n%h")),
    ],
)
def test_a_value_is_spelled_as_its_flag_takes_it(flag, value, arguments):
    assert spell([(flag, value)], NEW) == arguments


@pytest.mark.parametrize(
    ("flags", "new", "old"),
    [
        ({"--no-mmap": None}, "--load-mode none", "--no-mmap"),
        ({"--mmap": False}, "--load-mode none", "--no-mmap"),
        ({"--mlock": None}, "--load-mode mmap+mlock", "--mlock"),
        ({"--mlock": False}, "", ""),
        ({"--no-mmap": None, "--mlock": True}, "--load-mode mlock", "--no-mmap --mlock"),
        ({"--direct-io": None}, "--load-mode dio", "--direct-io"),
        ({"--load-mode": "mlock"}, "--load-mode mlock", "--no-mmap --mlock"),
        ({"--lm": "auto"}, "-lm auto", ""),
        ({"--draft-max": "3"}, "--spec-draft-n-max 3", "--draft-max 3"),
        ({"--spec-draft-n-max": "3"}, "--spec-draft-n-max 3", "--draft-max 3"),
        ({"--flash-attn": "auto"}, "--flash-attn auto", ""),
        ({"--flash-attn": "on"}, "--flash-attn on", "--flash-attn"),
        ({"--n-gpu-layers": "all"}, "--n-gpu-layers all", "--n-gpu-layers 999"),
        ({"--cache-ram": "0"}, "--cache-ram 0", ""),
    ],
)
def test_the_same_settings_suit_old_and_new_engines(flags, new, old):
    assert spell(flags.items(), NEW) == new.split()
    assert spell(flags.items(), OLD) == old.split()


def test_all_mistakes_are_reported_together():
    flags = {
        "--tmep": "1",
        "--temp": None,
        "--jinja": "maybe",
        "--grammar": ["two", "words"],
        "--control-vector-layer-range": "1",
    }
    with pytest.raises(FleetError) as refusal:
        spell(flags.items(), NEW)
    assert str(refusal.value) == (
        "This llama-server has no flag --tmep. Did you mean --temp? --temp needs a value (N). --jinja takes no value. "
        "--grammar takes one value. If that holds spaces, put it in quotes. "
        "--control-vector-layer-range needs two values (START END). Correct llama_args."
    )
