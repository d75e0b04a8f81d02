"""Prompts to measure with. Each seed gives another text, so that no cache and no drafter has seen it."""

from __future__ import annotations

import random

_THINGS = ("order", "invoice", "sensor", "ticket", "parcel", "account", "report", "sample", "route", "device")
_FIELDS = ("price", "weight", "count", "score", "length", "total", "delay", "level", "amount", "offset")
_VERBS = ("scale", "check", "merge", "round", "limit", "adjust", "update", "filter", "compare", "shift")
_WHO = ("a lighthouse keeper", "a young engineer", "an old baker", "a ferry pilot", "two gardeners", "a night nurse")
_WHERE = ("a mountain village", "a crowded harbour", "a desert station", "an island school", "a northern forest")
_WHAT = ("found a letter", "lost the only key", "heard a strange bell", "missed the last train", "made a promise")
_SENTENCE = "The old river carries cold water from high mountains past green fields and small towns to a quiet sea."
_FUNCTION = """\
def {verb}_{thing}(items, limit={limit}):
    result = []
    for {thing} in items:
        if {thing}.{field} > limit:
            result.append({thing}.{field} * {factor} + {thing}.{other})
    return sorted(result)[:{keep}]

"""


def edit(seed: int) -> str:
    """The favourable case for speculation: the answer has begun, and copies the file apart from one name."""
    code = module(seed)
    start = "".join(code.replace("items", "rows").splitlines(keepends=True)[:4])
    return f"# The file before the change:\n\n{code}# The same file, with items renamed to rows:\n\n{start}"


def prose(seed: int) -> str:
    draw = random.Random(seed).choice
    return f"A short story.\n\nIn the year {1800 + seed % 200}, in {draw(_WHERE)}, {draw(_WHO)} {draw(_WHAT)}. It began"


def filler(seed: int, words: int) -> str:
    return " ".join(random.Random(seed).choices(_SENTENCE.split(), k=words))


def module(seed: int) -> str:
    chance = random.Random(seed)
    return "".join(
        _FUNCTION.format(
            verb=verb, thing=thing, field=chance.choice(_FIELDS), other=chance.choice(_FIELDS),
            limit=chance.randrange(10, 999), factor=chance.randrange(2, 99), keep=chance.randrange(2, 50),
        )
        for verb, thing in zip(chance.sample(_VERBS, 3), chance.sample(_THINGS, 3))
    )  # fmt: skip
