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
_MODULE = """\
def {verbs[0]}_{things[0]}s(items, limit={numbers[0]}):
    result = []
    for {things[0]} in items:
        if {things[0]}.{fields[0]} > limit:
            result.append({things[0]}.{fields[0]} * {numbers[1]} + {things[0]}.{fields[1]})
    return sorted(result)

def {verbs[1]}_{things[1]}(path):
    with open(path) as source:
        record = json.load(source)
    if "{fields[2]}" not in record:
        raise ValueError("no {fields[2]} in " + path)
    return record["{fields[2]}"] / {numbers[2]}

class {things[2]}_queue:
    def __init__(self, size={numbers[3]}):
        self.waiting = collections.deque(maxlen=size)

    def {verbs[2]}(self, {fields[3]}):
        while self.waiting and self.waiting[0] < {fields[3]} - {numbers[4]}:
            self.waiting.popleft()
        return len(self.waiting)

"""


def edit(seed: int) -> str:
    """The favourable case for speculation: the answer has begun with the one change, and copies the rest."""
    return renaming(module(seed))


def renaming(code: str) -> str:
    # It ends within a line, since a line break and the next line's indentation are one token.
    start = "\n".join(code.replace("items", "rows").splitlines()[:4])
    return f"# The file before the change:\n\n{code}# The same file, with items renamed to rows:\n\n{start}"


def prose(seed: int) -> str:
    draw = random.Random(seed).choice
    return f"A short story.\n\nIn the year {1800 + seed % 200}, in {draw(_WHERE)}, {draw(_WHO)} {draw(_WHAT)}. It began"


def filler(seed: int, words: int) -> str:
    return " ".join(random.Random(seed).choices(_SENTENCE.split(), k=words))


def module(seed: int) -> str:
    draw = random.Random(seed).sample
    return _MODULE.format(
        verbs=draw(_VERBS, 3), things=draw(_THINGS, 3), fields=draw(_FIELDS, 4), numbers=draw(range(2, 999), 5)
    )
