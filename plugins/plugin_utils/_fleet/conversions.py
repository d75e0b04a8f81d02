"""Says which node converts each model, and refuses where none can."""

from __future__ import annotations

from collections.abc import Mapping

from .._plan.result import NodePlan
from .._sharing.rounds import Stock, Want, assign


def plan_conversions(plans: Mapping[str, NodePlan], stocks: Mapping[str, Stock]) -> None:
    """`stocks` are those of the nodes that go on, and of those that an earlier play has supplied."""
    wanted = [(node, want) for node in plans if node in stocks for want in stocks[node]["wants"] if _converts(want)]
    for needs in dict.fromkeys(tuple(want["needs"]) for _node, want in wanted):
        alike = [(node, want) for node, want in wanted if tuple(want["needs"]) == needs]
        first_round: dict[str, Stock] = {
            name: {**stock, "wants": [want for node, want in alike if node == name]} for name, stock in stocks.items()
        }
        makers = [node for node, x in assign(first_round, first_round, "model").items() if x.way == "origin"]
        for node, want in alike:
            maker = node if node in makers else makers[0] if makers else None
            refusal = next((each["refusal"] for name, each in alike if name == maker), "")
            if refusal:
                plans[node].problems.append(refusal if maker == node else f"On {maker}, the roomiest node: {refusal}")
            plans[node].steps += _steps(node, maker, want)


def _converts(want: Want) -> bool:
    return want["kind"] == "model" and "converter" in want["request"]["models"][0] and "bundled" not in want


def _steps(node: str, maker: str | None, want: Want) -> list[str]:
    quant = want["request"]["models"][0]["pin"]["resolution"]["conversion"]["quant"]
    if maker != node:
        return [f"copy {want['label']} from {f'{maker}, which converts it' if maker else 'a node that has it'}"]
    installing = [f"install {', '.join(want['packages'])}, for the conversion"] if want["packages"] else []
    return [*installing, f"convert {want['label']} from safetensors to {quant}, on this node"]
