import json
import re
import subprocess

import pytest
import yaml

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports import client_formats as formats
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_keys import Offer
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.clients import routes_of
from unit.entries import server

AWKWARD = ['it\'s "a" $HOME `id` \\ ! # x: y', "{env:HOME} {file:/etc/hosts}", '"apiKey": "{file:a}', "1e3", "null"]
pytestmark = pytest.mark.parametrize("text", [*AWKWARD, "modèle 😀"])


def offer(text, **more):
    """With this text as its model's name and as its key."""
    return Offer(routes_of([server("a", text, [text], **more)], [])[0], text)


def test_a_shell_gets_the_text(text):
    script = formats.openai_env(offer(text)) + formats.anthropic_env(offer(text))
    script += "printenv OPENAI_BASE_URL OPENAI_API_KEY ANTHROPIC_BASE_URL ANTHROPIC_API_KEY"
    printed = subprocess.check_output(["sh", "-c", script], encoding="utf-8")
    assert printed.splitlines() == ["http://a:8080/v1", text, "http://a:8080", text]


def test_opencode_finds_no_reference_but_the_keys(text):
    written = formats.opencode([offer(text)], {text: "./api.key"})
    assert re.findall(r"\{(?:env|file):[^}]+\}", written) == ["{file:./api.key}"]
    assert json.loads(written)["model"] == f"llamafleet/{text}"


def test_claude_code_asks_for_no_other_model(text):
    environment = json.loads(formats.claude_code(offer(text)))["env"]
    assert {value for name, value in environment.items() if name.endswith(("_MODEL", "_TOKEN"))} == {text}
    assert (environment["ANTHROPIC_BASE_URL"], environment["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == (
        "http://a:8080",
        "8192",
    )


def test_codex_gets_toml(text):
    config = pytest.importorskip("tomllib").loads(formats.codex(offer(text)))
    provider = config["model_providers"][config["model_provider"]]
    assert (config["model"], config["model_context_window"]) == (text, 8192)
    assert (provider["base_url"], provider["experimental_bearer_token"]) == ("http://a:8080/v1", text)


def test_continue_gets_quoted_text_and_only_what_it_can_use(text):
    offers = [offer(text), offer("vectors", kind="embedding"), offer("ranks", kind="rerank"), offer("${{ secrets.A }}")]
    written = formats.continue_config(offers)
    assert [(each["model"], each["apiKey"], each["roles"]) for each in yaml.safe_load(written)["models"]] == [
        (text, text, ["chat", "edit", "apply"]),
        ("vectors", "vectors", ["embed"]),
    ]
    assert re.findall(r"(?:apiKey|model): (.)", written) == ['"'] * 4
