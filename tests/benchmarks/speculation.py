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


# Pairs cancel the drift of the machine's speed, but not a lasting difference between two processes, which can be
# several percent even with the same flags. So each round has a fresh host.
ROUNDS = 5
# The prompt, its tokens, its turns in a round and its target. That of prose is close to the noise, so it has more.
KINDS = {
    "A code edit that copies the file": (prompts.edit, 128, 3, 1.5),
    "An edit that changes every third line": (scattered, 128, 3, None),
    "An edit that rewrites it in another language": (rewrite, 128, 3, None),
    "Prose": (prompts.prose, 64, 45, 0.97),
}


def ask_both(ours, guide, prompt, tokens, ours_first):
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
    order = 1 if ours_first else -1
    return [server.request("/completion", body)[1] for server in (ours, guide)[::order]][::order]


def one_round(number):
    """Each kind's pairs of answers."""
    with hosts(1) as fleet:
        fleet.run("all", profile="qwen-coder-3b", model=lab.models.SMOLLM, ctx_size=2048).succeeded()
        ours = Node(fleet.names[0])
        guide = start_by_hand(ours, [ours.arguments[0], "--model", ours.value_of("--model"), *GUIDE], PLAIN_PORT)
        return {
            what: [
                ask_both(ours, guide, prompt(seed), tokens, ours_first=seed % 2 == 0)
                for seed in range(number * turns, (number + 1) * turns)
            ]
            for what, (prompt, tokens, turns, _) in KINDS.items()
        }


def speedups(pairs):
    return [ours["timings"]["predicted_per_second"] / guide["timings"]["predicted_per_second"] for ours, guide in pairs]


def measure():
    rounds = [one_round(number) for number in range(ROUNDS)]
    for what, (prompt, _, _, least) in KINDS.items():
        pairs = [pair for each in rounds for pair in each[what]]
        low, middle, high = statistics.quantiles(speedups(pairs))
        medians = ", ".join(f"{statistics.median(speedups(each[what])):.3f}" for each in rounds)
        yield Figure(what, middle, f"half of the pairs from {low:.2f} to {high:.2f}; by round {medians}", least=least)
        same = sum(ours["content"] == guide["content"] for ours, guide in pairs)
        must_match = len(pairs) if prompt is prompts.edit else None
        yield Figure(f"  Answers of {len(pairs)} with the same text", same, least=must_match)
