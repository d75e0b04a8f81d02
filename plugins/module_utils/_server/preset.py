"""Write one model's command line as a section of the router's preset."""

from __future__ import annotations

from typing import Sequence

from .._base.errors import FleetError
from .._contracts.preset import flag_problem, section_of
from .flags import Option


def section(names: Sequence[str], arguments: Sequence[str], options: dict[str, Option]) -> str:
    title, words = section_of(names[0]), iter(arguments)
    aliases = ",".join(name for name in names if name != title)
    lines = {"alias": aliases} if aliases else {}
    flag = ""
    for word in words:
        if word not in options or word.lstrip("-") in lines:
            raise FleetError(
                f"llama.cpp's router passes on only one value of {word if word in options else flag}. "
                "Give it one, or serve this model from an instance of its own."
            )
        flag, value = word, next(words) if options[word].placeholder else "true"
        if problem := flag_problem(flag, value):
            raise FleetError(problem)
        lines[flag.lstrip("-")] = value
    return f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in lines.items())
