import json
import random

import pytest

from lab.fleet import Node, fresh_model

MIB = 1024**2


@pytest.fixture
def node():
    return Node("lab-capped")


def planned(node):
    return json.loads(node.sh(f"cat {node.release}/manifest.json"))["memory"]["main"]


def peak(node):
    return int(node.sh(f"grep VmHWM /proc/{node.show('MainPID')}/status").split()[1]) * 1024


def send(node, tokens, seed, vocabulary=range(1000, 40000)):
    prompt = random.Random(seed).choices(vocabulary, k=tokens)
    status, reply = node.request("/completion", {"prompt": prompt, "n_predict": 4}, timeout=1800)
    assert (status, reply["tokens_evaluated"]) == (200, tokens)


@pytest.mark.parametrize("context", [512, 2048, 8192])
def test_the_estimate_covers_the_peak_and_little_more(fleet, node, context):
    fleet.run(node.name, ctx_size=context, args="--cache-ram 0 --ctx-checkpoints 0").succeeded()
    send(node, context - 16, seed=context)
    estimate, measured = planned(node), peak(node)
    print(f"context {context}: estimate {estimate // MIB} MiB, peak {measured // MIB} MiB")
    assert measured <= estimate <= measured + max(measured // 4, 150 * MIB)


def test_300_distinct_prompts_stay_within_the_plan(fleet, node, tmp_path):
    """This model computes little, but upstream's prompt cache would keep 16 MiB of each prompt, and pass the cap."""
    fleet.run(node.name, model=fresh_model(tmp_path, mebibytes=8)[0]).succeeded()
    started = node.start
    for seed in range(300):
        send(node, 500, seed, vocabulary=range(3, 250))
    print(f"estimate {planned(node) // MIB} MiB, peak {peak(node) // MIB} MiB")
    assert node.start == started
    assert peak(node) <= planned(node)
