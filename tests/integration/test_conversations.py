"""The real server keeps as many conversations as the plan says, with the plan's flags."""

import itertools
import re

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.headers import read_local
from lab import sparse
from lab.gateway import ask
from unit.shapes import SHAPES
from unit.states import bare, flags, plan, resolution

PEOPLE, CONTEXT = 3, 1024
SHARED, OWN, TURN = 600, 340, 20  # tokens: more than half of each conversation is one system prompt
OF_THE_TEST = ("--host", "--port", "--metrics")


@pytest.fixture
def build():
    return "current"


def flags_for_the_people(model):
    """With the smallest cache of which the plan says that it keeps them all."""
    found = resolution(read_local(model)[0].header)
    for mebibytes in itertools.takewhile(lambda size: size < 4096, (int(8 * 1.1**step) for step in itertools.count())):
        planned = plan({"llama_ctx_size": CONTEXT, "llama_args": {"cache-ram": mebibytes}}, bare(), found)
        if re.search(f"keeps about {PEOPLE} conversations", " ".join(planned.steps)):
            own = {flag: value for flag, value in flags(planned).items() if flag not in OF_THE_TEST}
            return [word for pair in own.items() for word in pair if word is not None]
    pytest.fail("No cache keeps that many.")


@pytest.mark.parametrize("family", ["llama", "gemma3", "lfm2", pytest.param("qwen35", marks=pytest.mark.slow)])
def test_people_who_take_turns_are_not_read_again(start_server, tmp_path, family):
    narrow = {"attention.sliding_window": 128} if family == "gemma3" else {}
    model = sparse.write(tmp_path / "model.gguf", family, SHAPES[family] | narrow)
    server = start_server("--model", model, *flags_for_the_people(model))
    talks = [[100] * SHARED + [101 + person] * OWN for person in range(PEOPLE)]
    read = []
    for talk in talks * 3:
        # The answer is left out, as a chat template drops a model's thoughts. So the server must go back.
        talk += [110] * TURN
        answer = ask(server.port, "POST", "/completion", {"prompt": talk, "n_predict": 4}, timeout=300)
        read.append(answer.json["timings"]["prompt_n"])
    assert min(read[:PEOPLE]) > OWN
    assert max(read[PEOPLE:]) <= TURN + 8
