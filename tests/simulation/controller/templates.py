"""Jinja as Ansible uses it: values keep their types, and variables are evaluated when they are used."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping

import jinja2
from ansible.errors import AnsibleUndefinedVariable

OMIT = object()


class _Undefined(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    __slots__ = ()


def _flatten(values):
    flat = []
    for value in values:
        flat += _flatten(value) if isinstance(value, list) else [value]
    return flat


_JINJA = jinja2.Environment(undefined=_Undefined)
_JINJA.filters.update(
    flatten=_flatten,
    dirname=os.path.dirname,
    basename=os.path.basename,
    quote=shlex.quote,
    bool=lambda value: str(value).lower() in ("true", "yes", "1"),
)
_JINJA.tests.update(
    search=lambda text, pattern: bool(re.search(pattern, text)),
    match=lambda text, pattern: bool(re.match(pattern, text)),
    **{
        name: lambda result, name=name: bool(result.get(name))
        for name in ("changed", "failed", "skipped", "unreachable")
    },
)


@functools.cache
def _expression(text):
    return _JINJA.from_string(f"{{% set result = {text} %}}")


@functools.cache
def _compiled(text):
    """The template, and whether it is one expression."""
    whole = re.fullmatch(r"\{\{((?:(?!\}\}).)*)\}\}", text, re.DOTALL)
    return (_expression(whole[1]), True) if whole else (_JINJA.from_string(text), False)


def _run(template, is_expression, variables):
    context = template.new_context(Evaluated(variables), shared=True)
    try:
        text = "".join(template.root_render_func(context))
        value = context.vars["result"] if is_expression else text
        if isinstance(value, jinja2.Undefined):
            str(value)  # raises
    except jinja2.UndefinedError as error:
        raise AnsibleUndefinedVariable(str(error)) from None
    return list(value) if isinstance(value, Iterator) else value


def render(value, variables):
    if isinstance(value, str):
        return _run(*_compiled(value), variables) if "{{" in value else value
    if isinstance(value, list):
        return [render(item, variables) for item in value]
    if type(value) is dict:
        rendered = {key: render(item, variables) for key, item in value.items()}
        return {key: item for key, item in rendered.items() if item is not OMIT}
    return value


def holds(conditions, variables):
    for condition in conditions:
        value = condition if isinstance(condition, bool) else _run(_expression(condition), True, variables)
        if not isinstance(value, bool):
            raise TypeError(f"Ansible refuses a condition that is no boolean: {condition}")
        if not value:
            return False
    return True


class Final(dict):
    """A task's result. It holds no templates."""


class Evaluated(Mapping):
    def __init__(self, variables):
        self._variables = variables

    def __getitem__(self, name):
        return OMIT if name == "omit" else render(self._variables[name], self._variables)

    def __contains__(self, name):
        return name == "omit" or name in self._variables

    def __iter__(self):
        return iter(self._variables)

    def __len__(self):
        return len(self._variables)
