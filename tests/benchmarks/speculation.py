"""A coding profile's flags on the real model, against the flags of the guide that it comes from."""

import lab
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._server import prompts
from benchmarks.common import Figure, hosts
from benchmarks.pairs import ask_in_turns, fresh_pair, speedup
from lab.fleet import Node

GUIDE = ["--ctx-size", "2048", "--batch-size", "128", "--ubatch-size", "128", "--parallel", "1", "--threads", "1"]


def scattered(seed):
    """Unfavourable: in functions that look alike, with a change every few lines, most drafts are wrong."""
    return prompts.renaming("".join(prompts.module(3 * seed + x).partition("\n\n")[0] + "\n\n" for x in range(3)))


def rewrite(seed):
    """Unfavourable: the answer has little of the prompt in it."""
    code = prompts.module(seed)
    return f"# The file before the change:\n\n{code}# The same logic as one C++ class:\n\n#include <vector>\n"


ROUNDS = 60
# The prompt, its tokens, how many there are and its target. That of prose is close to the noise, so it has more.
KINDS = {
    "A code edit that copies the file": (prompts.edit, 128, 15, 1.5),
    "An edit that changes every third line": (scattered, 128, 15, None),
    "An edit that rewrites it in another language": (rewrite, 128, 15, None),
    "Prose": (prompts.prose, 64, 120, 0.97),
}


def measure():
    found = {what: [] for what in KINDS}
    with hosts(1) as fleet:
        fleet.run("all", profile="qwen-coder-3b", model=lab.models.SMOLLM, ctx_size=2048).succeeded()
        ours = Node(fleet.names[0])
        guide = [ours.arguments[0], "--model", ours.value_of("--model"), *GUIDE]
        for number in range(ROUNDS):
            # An edit comes in every fourth round, and must meet both orders.
            with fresh_pair(ours, guide, unit_first=number // 4 % 2) as pair:
                for what, (prompt, tokens, count, _) in KINDS.items():
                    seeds = [seed for seed in range(count) if seed * ROUNDS // count == number]
                    found[what] += [ask_in_turns(pair, prompt(seed), tokens, first=seed % 2) for seed in seeds]
    for what, (prompt, _, count, least) in KINDS.items():
        yield speedup(what, found[what], least)
        same = sum(mine.text == theirs.text for mine, theirs in found[what])
        yield Figure(f"  Answers of {count} with the same text", same, least=count if prompt is prompts.edit else None)
