"""Reads the project's playbooks and roles. An unknown keyword is an error, so nothing is skipped unseen."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from simulation.errors import NotSimulated

PROJECT = Path(__file__).parents[3]
COLLECTION, BUILTIN = "llamafleet.llamacpp.", "ansible.builtin."
_INHERITED = {"when", "vars", "tags", "ignore_errors", "ignore_unreachable", "run_once", "delegate_to"}
_OWN = {"name", "register", "loop", "changed_when", "until"}
_WITHOUT_EFFECT = {"become", "diff", "environment", "loop_control", "retries", "delay", "no_log"}
_OF_A_PLAY = {"name", "hosts", "serial", "gather_facts", "tasks"}


@dataclass(frozen=True)
class Context:
    """What a task inherits from all that it is in."""

    folder: Path
    roles: tuple = ()  # the innermost first
    when: tuple = ()
    vars: dict = field(default_factory=dict)
    tags: tuple = ()
    ignore_errors: bool = False
    ignore_unreachable: bool = False
    run_once: bool = False
    delegate_to: str | None = None

    def within(self, entry):
        own = {name: entry[name] for name in _INHERITED & entry.keys()}
        own["vars"] = {**self.vars, **entry.get("vars", {})}
        own["when"] = (*self.when, *listed(entry.get("when", [])))
        own["tags"] = (*self.tags, *listed(entry.get("tags", [])))
        return replace(self, **own)


@dataclass(eq=False)
class Task:
    action: str
    arguments: dict
    keywords: dict
    context: Context
    outer: Context  # for what it includes, which does not inherit its keywords

    @functools.cached_property
    def included(self):
        return _content(self.action, self.arguments, replace(self.outer, vars=self.context.vars))


@dataclass
class Block:
    tasks: list
    rescue: list
    always: list


@dataclass
class Play:
    name: str
    hosts: object
    serial: object
    context: Context
    tasks: list
    defaults: dict  # of the roles that it imports


def listed(value):
    return value if isinstance(value, list) else [value]


@functools.cache
def _load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


@functools.cache
def defaults_of(role):
    path = PROJECT / "roles" / role / "defaults/main.yml"
    return _load(path) if path.exists() else {}


@functools.cache
def plays_of(playbook):
    return _plays(PROJECT / "playbooks" / playbook, Context(PROJECT / "playbooks"))


def _plays(path, outer):
    plays = []
    for entry in _load(path):
        context = outer.within(entry)
        if imported := entry.get(f"{BUILTIN}import_playbook"):
            plays += _plays(path.parent / imported, context)
            continue
        if unknown := entry.keys() - _OF_A_PLAY - _INHERITED - _WITHOUT_EFFECT or entry["gather_facts"]:
            raise NotSimulated(f"{unknown} in the play {entry['name']}")
        tasks = _tasks(entry["tasks"], context)
        defaults = {name: value for role in _roles_in(tasks) for name, value in defaults_of(role).items()}
        plays.append(Play(entry["name"], entry["hosts"], entry.get("serial"), context, tasks, defaults))
    return plays


def _roles_in(tasks):
    for task in tasks:
        yield from _roles_in(task.tasks + task.rescue + task.always) if isinstance(task, Block) else task.context.roles


def _tasks(entries, outer):
    tasks = []
    for entry in entries:
        context, rest = outer.within(entry), entry.keys() - _INHERITED - _OWN - _WITHOUT_EFFECT
        if "block" in rest and rest <= {"block", "rescue", "always"}:
            tasks.append(Block(*(_tasks(entry.get(part, []), context) for part in ("block", "rescue", "always"))))
            continue
        if len(rest) != 1:
            raise NotSimulated(f"{sorted(rest)} in the task {entry['name']}")
        action = rest.pop()
        arguments = {"free_form": entry[action]} if isinstance(entry[action], str) else entry[action] or {}
        if action.startswith(f"{BUILTIN}import_"):
            tasks += _content(action, arguments, context)
        else:
            tasks.append(Task(action, arguments, entry, context, outer))
    return tasks


def _content(action, arguments, context):
    if action.endswith("_tasks"):
        path = context.folder / arguments["free_form"]
    else:
        if unknown := arguments.keys() - {"name", "tasks_from"}:
            raise NotSimulated(f"{unknown} of {action}")
        role = arguments["name"].removeprefix(COLLECTION)
        path = PROJECT / "roles" / role / "tasks" / f"{arguments.get('tasks_from', 'main')}.yml"
        context = replace(context, roles=(role, *context.roles))
    return _tasks(_load(path), replace(context, folder=path.parent))
