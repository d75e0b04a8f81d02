"""A coding profile's flags on the real model, against the flags of the guide that it comes from."""

import statistics

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server import prompts
from benchmarks.common import PLAIN_PORT, Figure, hosts, ratio, start_by_hand
from lab.fleet import Node

TURNS = 15
GUIDE = ["--ctx-size", "2048", "--batch-size", "128", "--ubatch-size", "128", "--parallel", "1", "--threads", "1"]


def scattered(seed):
    """Unfavourable: in functions that look alike, with a change every few lines, most drafts are wrong."""
    return prompts.renaming("".join(prompts.module(3 * seed + x).partition("\n\n")[0] + "\n\n" for x in range(3)))


def rewrite(seed):
    """Unfavourable: the answer has little of the prompt in it."""
    code = prompts.module(seed)
    return f"# The file before the change:\n\n{code}# The same logic as one C++ class:\n\n#include <vector>\n"


KINDS = {
    "A code edit that copies the file": (prompts.edit, 128, 1.5),
    "An edit that changes every third line": (scattered, 128, None),
    "An edit that rewrites it in another language": (rewrite, 128, None),
    "Prose": (prompts.prose, 64, 0.97),
}


def measure():
    with hosts(1) as fleet:
        fleet.run("all", profile="qwen-coder-3b", model=lab.models.SMOLLM, ctx_size=2048).succeeded()
        ours = Node(fleet.names[0])
        guide = start_by_hand(ours, [ours.arguments[0], "--model", ours.value_of("--model"), *GUIDE], PLAIN_PORT)
        for what, (prompt, tokens, least) in KINDS.items():
            options = {"n_predict": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
            turns = [
                [server.request("/completion", {"prompt": prompt(seed), **options})[1] for server in (ours, guide)]
                for seed in range(TURNS)
            ]
            speeds = [
                [answer["timings"]["predicted_per_second"] for answer in side] for side in zip(*turns, strict=True)
            ]
            yield ratio(what, *map(statistics.median, speeds), "tokens/s", least=least)
            same = sum(one["content"] == other["content"] for one, other in turns)
            yield Figure(
                f"  Answers of {TURNS} with the same text", same, least=TURNS if prompt is prompts.edit else None
            )
