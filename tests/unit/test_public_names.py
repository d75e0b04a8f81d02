"""Every public name of every release is kept for good. Each reader lists one kind of name in a tree of the project."""

import ast
import re

import pytest
import yaml

from lab import released
from lab.common import PROJECT

# New fleets get a newer version. test_versions.py and the scenario `upgrade` show that the others keep this one.
KEPT_BY_THE_PLAN = {"llama_version has the default 'v1.0.0'"}


def load(path):
    return yaml.safe_load(path.read_text())


def is_public(path):
    return not path.name.startswith(("_", "."))


def declared(entries, prefix=""):
    """Options or return values as Ansible documents them, with their defaults and choices."""
    for key, entry in (entries or {}).items():
        name = f"{prefix}{key}"
        yield name
        yield f"{name} is {'required' if entry.get('required') else 'optional'}"
        yield f"{name} has the default {entry.get('default')!r}"
        yield from (f"{name} takes {choice!r}" for choice in entry.get("choices", []))
        yield from (f"{name} has the alias {alias}" for alias in entry.get("aliases", []))
        for nested in ("options", "suboptions", "contains"):
            yield from declared(entry.get(nested), f"{name}.")


def yaml_pairs(root):
    """Each key and value in the playbooks and roles, at any depth. A task may move between the two."""

    def walk(key, value):
        yield key, value
        if isinstance(value, dict):
            for pair in value.items():
                yield from walk(*pair)
        elif isinstance(value, list):
            for item in value:
                yield from walk(key, item)

    for path in [*root.glob("playbooks/**/*.yml"), *root.glob("roles/**/*.yml")]:
        yield from walk("", yaml.load(path.read_text(), yaml.BaseLoader))  # this loader passes over !unsafe


def settings(root):
    return declared(load(root / "roles/llama/meta/argument_specs.yml")["argument_specs"]["settings"]["options"])


def role_defaults(root):
    for name, value in load(root / "roles/llama/defaults/main.yml").items():
        template = re.fullmatch(r"\{\{ (.*) \}\}", str(value))
        yield f"{name} has the default {yaml.safe_load(template[1]) if template else value!r}"


def awx_variables(root):
    """Those that a template reads. A mention in a message does not count."""
    for _, value in yaml_pairs(root):
        for template in re.findall(r"\{\{.*?\}\}", value, re.DOTALL) if isinstance(value, str) else []:
            yield from re.findall(r"\bawx_\w+", template)


def profiles(root):
    return load(root / "roles/llama/files/profiles.yml")


def roles(root):
    return [path.name for path in root.glob("roles/*") if is_public(path) and (path / "tasks/main.yml").exists()]


def playbooks(root):
    paths = [*root.glob("*.yml"), *root.glob("playbooks/*.yml")]
    return [str(path.relative_to(root)) for path in paths if is_public(path) and isinstance(load(path), list)]


def modules(root):
    for path in filter(is_public, root.glob("plugins/modules/*.py")):
        assignments = [each for each in ast.parse(path.read_text()).body if isinstance(each, ast.Assign)]
        texts = {ast.unparse(each.targets[0]): each.value for each in assignments}
        manual, returned = (yaml.safe_load(ast.literal_eval(texts[name])) for name in ("DOCUMENTATION", "RETURN"))
        yield path.stem
        yield from declared(manual.get("options"), f"{path.stem}: the argument ")
        yield from declared(returned, f"{path.stem}: the return value ")


def artifacts(root):
    return [name for key, value in yaml_pairs(root) if key.split(".")[-1] == "set_stats" for name in value["data"]]


def make_targets(root):
    """Those that `make help` lists."""
    return re.findall(r"^([a-z-]+):.*## ", (root / "Makefile").read_text(), re.MULTILINE)


@pytest.mark.parametrize("version", released.COMMITS)
@pytest.mark.parametrize(
    "names", [settings, role_defaults, awx_variables, profiles, roles, playbooks, modules, artifacts, make_targets]
)
def test_a_released_name_is_kept(names, version):
    promised = set(names(released.tree(version)))
    assert promised, "The reader finds nothing in this release, so it would miss any loss."
    assert sorted(promised - set(names(PROJECT)) - KEPT_BY_THE_PLAN) == []
