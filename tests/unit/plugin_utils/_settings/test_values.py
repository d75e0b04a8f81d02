import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings import values
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.values import BadValueError

SHA = "ab12" * 16
port = values.number(1024, 65535)
runtime = values.choice(["native", "docker"])
switch = values.choice(["auto", "on", "off"])

ACCEPTED = {
    values.boolean: [
        *((each, True) for each in (True, "true", "True", "YES", "on", 1, "1", " y ", '"true"')),
        *((each, False) for each in (False, "false", "False", "no", "Off", 0, "0")),
    ],
    port: [(each, 8080) for each in (8080, "8080", '"8080"', " 8080\n", 8080.0)],
    runtime: [("Native", "native"), (" DOCKER ", "docker"), ("'docker'", "docker")],
    switch: [(True, "on"), (False, "off"), ("On", "on"), ("false", "off"), ("Auto", "auto")],
    values.context_size: [
        *((each, 16384) for each in (16384, "16384", "16k", "16K", "16 k", "16,384", "16_384", 16384.0)),
        *((each, 1024**2) for each in ("1m", "1,048,576", "1_048_576")),
        (1000, 1024),
        ("Auto", "auto"),
        ("MAX", "max"),
        (0, "max"),
    ],
    values.gpu_layers: [(-1, "all"), ("All", "all"), ("auto", "auto"), ("99", 99), (0, 0)],
    values.text: [(" v1 ", "v1"), (9222, "9222")],
    values.aliases: [
        ("My Model: ü", ["My Model: ü"]),
        (7, ["7"]),
        *((each, ["a", "gpt-4o"]) for each in (["a", "gpt-4o", "a"], '["a", "gpt-4o"]', "a, gpt-4o")),
    ],
    values.named_keys: [
        (["a", "b"], {"a": "", "b": ""}),
        *(
            (each, {"a": "team", "b": "team", "1": "ci"})
            for each in ({"team": ["a", "b"], "ci": 1}, '{"team": "a\\nb", "ci": "1"}')
        ),
    ],
    values.key_limits: [
        ('{"ci": {"concurrent": "2", "per_minute": ""}, "team": null}', {"ci": {"concurrent": 2}, "team": {}}),
    ],
    values.checksum: [(each, SHA) for each in (SHA, SHA.upper(), f"sha256:{SHA}", f"{SHA}  model.gguf\n")],
    values.url: [('"https://hub.example/a"', "https://hub.example/a")],
    values.url_or_path: [(each, each) for each in ("https://x.example/a.tgz", "/srv/a.tgz", "./a.tgz")],
    values.bandwidth: [
        *((each, 10**7) for each in (10**7, "10M", "10m", "10 MB/s", "10mb/s", "10MBps", "10000k", "'10MB'")),
        *((each, 10**7) for each in ("80Mbit/s", "80 Mbps", "80mbps", "80Mb/s", "0.08gbit")),
        ("1.5MiB/s", 3 * 2**19),
        *((each, 0) for each in (0, "0", "None", False)),
    ],
    values.address: [("localhost", "127.0.0.1"), ("*", "0.0.0.0"), ("[::1]", "::1"), ("0:0::0", "::")],
    values.path: [("/opt//my llama/", "/opt/my llama")],
    values.data_dir: [("/mnt/ssd/", "/mnt/ssd"), ("/homes/llama", "/homes/llama")],
    values.word_list: [
        *((each, ["86", "89"]) for each in ("86,89", "86;89", "86 89", [86, 89], "[86, 89]", "['86', '89']")),
        (87, ["87"]),
    ],
    values.batch_sizes: [
        *((each, ["1", "25%"]) for each in ([1, "25%"], '[1, "25%"]', "[1, '25%']", "1,25%")),
        (2, ["2"]),
    ],
    values.keys: [
        *((each, ["a", "b"]) for each in (["a", "b", "a"], '["a", "b"]', "a\r\n\r\nb\n")),
        *((each, [each]) for each in ("a,b.c:d", "Mixed Case", "$(id)`x`%h\\", "[x")),
        (123456, ["123456"]),
        ([123, "x"], ["123", "x"]),
    ],
    values.environment: [
        *((each, {"A": "1", "B": "x y=z"}) for each in ("A=1 B='x y=z'", ["A=1", "B=x y=z"], '{"A": 1, "B": "x y=z"}')),
        ({"ON": True, "OFF": False, "NONE": None, "F": 0.5}, {"ON": "1", "OFF": "0", "NONE": "", "F": "0.5"}),
        ({"JSON": {"think": False}}, {"JSON": '{"think": false}'}),
    ],
    values.cmake_options: [
        (each, {"A": "ON", "B": "OFF"})
        for each in ("-DA=ON -D B:BOOL=OFF", ["-DA=ON", "-D B=OFF"], {"A": True, "-DB": False}, "A=ON \\\n B=OFF")
    ],
}
REFUSED = {
    values.boolean: ["maybe", 2, ["true"]],
    port: [80, 65536, "80a", 8080.5, True, -1, "9" * 5000, "\uff18\uff10\uff18\uff10"],
    runtime: ["podman", True],
    values.context_size: [255, "17m", "1.5k", "-1", "16kb", True],
    values.gpu_layers: [-2, "most"],
    values.text: [["a"], {"a": 1}, "a\0b"],
    values.aliases: ["a,,b", "[a, b]", ["a", ""], ["a", ["b"]], "a\nb", "a" * 201],
    values.named_keys: [{"a": ""}, {"a": "x", "b": "x"}, {"unknown": "x"}, {"a\n": "x"}, {"a": {"b": "c"}}, "{a: b}"],
    values.key_limits: [5, {"a": 5}, {"a": {"rate": 5}}, {"a": {"concurrent": 0}}, {"a": {"per_minute": "often"}}],
    values.checksum: [SHA[1:], f"md5:{SHA}"],
    values.url: ["hub.example", "ftp://hub.example", "https://"],
    values.bandwidth: [10, "10k", "fast", "-1M", "10 MB/h", True],
    values.address: ["orin.example", "0.0.0.0:8080", 8080],
    values.path: ["models", "~/models", "/opt/../home", "/a\nb"],
    values.data_dir: ["/", "/home", "/home/nvidia/x", "//tmp/x", "/root", "/a:b"],
    values.batch_sizes: [0, "0%", "half", -1, 1.5, ","],
    values.keys: [["a", ""], ["a", None], "#a", "clé", "a\tb", "a" * 4097, {"a": "b"}, True, "[a, b]", "['a', 'b']"],
    values.environment: ["A", "A='x", {"1A": "x"}, {"A B": "x"}, {"A": "\0"}, True, "[" * 100_000],
}


@pytest.mark.parametrize(
    ("convert", "given", "typed"), [(convert, *case) for convert, cases in ACCEPTED.items() for case in cases]
)
def test_a_value_as_people_write_it_becomes_typed(convert, given, typed):
    assert convert(given) == typed
    assert type(convert(given)) is type(typed)


@pytest.mark.parametrize(
    ("convert", "given"),
    [(convert, given) for convert, cases in REFUSED.items() for given in cases],
    ids=lambda each: each[:20] if isinstance(each, str) else None,
)
def test_a_wrong_value_is_refused(convert, given):
    with pytest.raises(BadValueError):
        convert(given)


@pytest.mark.parametrize("convert", [values.text, values.aliases, values.keys])
@pytest.mark.parametrize("given", [12.10, 1234e5, False])
def test_text_that_ansible_may_have_altered_needs_quotes(convert, given):
    with pytest.raises(BadValueError, match="Put it in quotes"):
        convert(given)


def test_zero_and_false_are_not_blank():
    assert all(map(values.is_blank, [None, "", " \n", '""', "''", [], {}]))
    assert not any(map(values.is_blank, [0, False, "0", 0.0]))
