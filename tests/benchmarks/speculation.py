"""A coding profile's flags on the real model, against the flags of the guide that it comes from."""

import statistics

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server import prompts
from benchmarks.common import PLAIN_PORT, Figure, hosts, start_by_hand
from lab.fleet import Node

GUIDE = ["--ctx-size", "2048", "--batch-size", "128", "--ubatch-size", "128", "--parallel", "1", "--threads", "1"]


def scattered(seed):
    """Unfavourable: in functions that look alike, with a change every few lines, most drafts are wrong."""
    return prompts.renaming("".join(prompts.module(3 * seed + x).partition("\n\n")[0] + "\n\n" for x in range(3)))


def rewrite(seed):
    """Unfavourable: the answer has little of the prompt in it."""
    code = prompts.module(seed)
    return f"# The file before the change:\n\n{code}# The same logic as one C++ class:\n\n#include <vector>\n"


# The prompt, its tokens, its turns and its target. That of prose is close to the noise, so it needs more turns.
KINDS = {
    "A code edit that copies the file": (prompts.edit, 128, 15, 1.5),
    "An edit that changes every third line": (scattered, 128, 15, None),
    "An edit that rewrites it in another language": (rewrite, 128, 15, None),
    "Prose": (prompts.prose, 64, 45, 0.97),
}


def ask_both(ours, guide, prompt, tokens, ours_first):
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
    order = 1 if ours_first else -1
    return [server.request("/completion", body)[1] for server in (ours, guide)[::order]][::order]


def compare(what, ours, guide, prompt, tokens, turns, least=None):
    pairs = [ask_both(ours, guide, prompt(seed), tokens, ours_first=seed % 2 == 0) for seed in range(turns)]
    speeds = [[answer["timings"]["predicted_per_second"] for answer in pair] for pair in pairs]
    # A ratio for each pair cancels the drift of the machine's speed.
    low, middle, high = statistics.quantiles([one / other for one, other in speeds])
    yield Figure(what, middle, f"half of the pairs are from {low:.2f} to {high:.2f}", least=least)
    same = sum(one["content"] == other["content"] for one, other in pairs)
    yield Figure(f"  Answers of {turns} with the same text", same, least=turns if prompt is prompts.edit else None)


def measure():
    with hosts(1) as fleet:
        fleet.run("all", profile="qwen-coder-3b", model=lab.models.SMOLLM, ctx_size=2048).succeeded()
        ours = Node(fleet.names[0])
        command = [ours.arguments[0], "--model", ours.value_of("--model"), *GUIDE]
        guide = start_by_hand(ours, command, PLAIN_PORT)
        for what, kind in KINDS.items():
            yield from compare(what, ours, guide, *kind)
        # Pairs do not cancel a lasting difference between two processes. This shows how large one is on this machine.
        twin = start_by_hand(ours, command, PLAIN_PORT + 1)
        yield from compare("Prose, with the guide's flags on both sides", twin, guide, *KINDS["Prose"][:3])
