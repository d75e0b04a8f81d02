import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.scrub import SECRET, Scrubber

SCRUBBER = Scrubber(
    {"anvil": "host-1", "anvil.acme.com": "host-1", "anvil-2": "host-2", "alice": "<user-1>"}
    | {"pass/word.of:mine": SECRET, "1234": SECRET}
)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("Anvil, anvil-2 and anvil.acme.com.", "host-1, host-2 and host-1."),
        ("on anvil.lan and proxy.acme.co.uk:3128", "on <host> and <host>:3128"),
        ("bob@anvil and bob@10.1.2.3: denied", "<user>@host-1 and <user>@<address>: denied"),
        ("write to bob.smith@acme.com", "write to <user>@<host>"),
        ("alice_home", "<user-1>_home"),
        ("xpass/word.of:minex 1234 12345", "x<secret>x <secret> 12345"),
        ("10.1.2.3:8080, 127.0.0.1 and 0.0.0.0.", "<address>:8080, <loopback> and <any address>."),
        ("[2001:db8::7]:80 fe80::1%eth0 ::1", "[<address>]:80 <address> <loopback>"),
        ("at 2001:db8:1:2:3:4:5:6. Or ::ffff:10.1.2.3", "at <address>. Or <address>"),
        ("client=2001:db8:1:2:3:4:5:6:44321 end", "client=<address>:44321 end"),
        ("address:fd00::2", "address:<address>"),
        ("See https://bob:pw@files/a/b.gguf?sig=1.", "See <url>."),
        ("ssh://git@box/acme.git", "<url>"),
        ("https://bob:pw@huggingface.co/a/b?token=x", "https://huggingface.co/a/b"),
        ("'/home/bob/acme/m.gguf' ~bob/x /home/bob.py", "'<folder>/m.gguf' <path> <path>"),
        ("--model=/mnt/acme/models, ./acme/t.jinja", "--model=<path>, <folder>/t.jinja"),
        ("PATH=/usr/bin:/home/bob/bin", "PATH=/usr/bin:<path>"),
        ("-I/home/bob/include -L/Users/bob", "-I<path> -L<path>"),
        ("/usr/local/../../home/bob/x", "<path>"),
        ("hf_abcdefghijklmnop, Bearer abc", "<secret>, Bearer <secret>"),
        (f"llamafleet-server-{'0a' * 24}", "llamafleet-server-<secret>"),
        ("-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY----- x", "<secret> x"),
        ("GPU-8f6d1c2e-0b1a-4c3d-9e8f-0123456789ab", "GPU-<serial number>"),
        ("48:b0:2d:01:02:03, Serial Number: 1421", "<serial number>, Serial Number: <serial number>"),
    ],
)
def test_what_is_private_is_replaced(text, public):
    assert SCRUBBER.text(text) == public


@pytest.mark.parametrize(
    "text",
    [
        "Run site.yml with llama.cpp v1.1.0 on L4T 36.4.7 at 12:30:45, e.g. now.",
        "llamafleet@default.service: libcuda.so.1 in /usr/lib/aarch64-linux-gnu, std::bad_alloc in ggml::add",
        "fetch Qwen/Qwen2.5-Coder-3B-Instruct-GGUF:Q4_K_M at 20 tokens/s",
        "/var/lib/llamafleet/engines refuses /v1/models and /health, code=killed, status=9/KILL",
        f"ghcr.io/ggml-org/llama.cpp:server at {'a1' * 20}",
    ],
)
def test_what_a_maintainer_needs_stays(text):
    assert SCRUBBER.text(text) == text


def test_a_message_loses_its_wrong_value_and_the_unknown_lines_of_its_log():
    assert SCRUBBER.message("llama_port is 'it. Is'. Write a number.") == "llama_port is <left out>. Write a number."
    failing = "It keeps failing:\n  CUDA error: out of memory\n  an error in my diary\nLower llama_ctx_size."
    assert SCRUBBER.message(failing) == failing.replace("an error in my diary", "<lines left out: 1>")


def test_a_name_remains_a_name():
    names = ["alice-chat", "10.1.2.3", "a.b"]
    assert list(map(SCRUBBER.name, names)) == ["user-1-chat", "address", "a.b"]
