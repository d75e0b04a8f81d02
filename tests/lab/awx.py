"""Two stand-ins for AWX: its REST routes with their rules, and a launch of a job with ansible-runner."""

import contextlib
import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import ansible_runner
import jinja2
import jinja2.meta
import yaml

from lab.common import PROJECT
from lab.fleet import Run
from lab.release import copy_of_checkout
from lab.traffic import Traffic
from lab.web import Handler, Server


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!unsafe", _Loader.construct_scalar)
DATA = yaml.load((PROJECT / "playbooks/vars/awx.yml").read_text(), _Loader)


@dataclass(frozen=True)
class Kind:
    """What AWX's routes, serializers and models allow, as far as playbooks/awx.yml goes."""

    fields: dict = field(default_factory=dict)  # to a type, a tuple of choices, or the kind that an ID refers to
    required: tuple = ("name",)
    unique: tuple = ("name", "organization")
    below: tuple = ()  # the routes under an object


NAMED = {"name": str, "description": str}
OWNED = {**NAMED, "organization": "organizations"}
LAUNCHED = {"ask_limit_on_launch": bool, "survey_enabled": bool}
NODES, APPROVALS, UNIFIED = "workflow_job_template_nodes", "workflow_approval_templates", "unified_job_templates"
UNIFIED_KINDS = ("projects", "job_templates", "workflow_job_templates", APPROVALS)
KINDS = {
    "organizations": Kind(NAMED, unique=("name",)),
    "inventories": Kind(OWNED, required=("name", "organization")),
    "credentials": Kind({**OWNED, "kind": str}, unique=("name", "organization", "kind")),
    "execution_environments": Kind(OWNED, unique=("name",)),
    "credential_types": Kind(
        {**NAMED, "kind": ("cloud", "net"), "inputs": dict, "injectors": dict}, ("name", "kind"), ("name", "kind")
    ),
    "projects": Kind(
        OWNED
        | {"scm_type": ("", "git", "svn", "insights", "archive"), "scm_url": str, "scm_branch": str}
        | {"credential": "credentials", "default_environment": "execution_environments"}
        | {"scm_update_on_launch": bool},
        below=("update",),
    ),
    "job_templates": Kind(
        OWNED
        | LAUNCHED
        | {"project": "projects", "inventory": "inventories", "playbook": str}
        | {"job_type": ("run", "check"), "diff_mode": bool},
        required=("name", "project", "playbook", "inventory"),
        below=("survey_spec", "credentials"),
    ),
    "workflow_job_templates": Kind(OWNED | LAUNCHED, below=("survey_spec",)),
    NODES: Kind(
        {"identifier": str, "workflow_job_template": "workflow_job_templates", "unified_job_template": UNIFIED},
        required=("workflow_job_template",),
        unique=("identifier", "workflow_job_template"),
        below=("success_nodes", "failure_nodes", "always_nodes", "create_approval_template"),
    ),
    APPROVALS: Kind({**NAMED, "timeout": int}, unique=()),
}
QUESTION = {"type": str, "question_name": str, "variable": str, "required": bool}
ANSWERS = {"text": str, "textarea": str, "password": str, "multiplechoice": str, "multiselect": list, "integer": int}
INPUT_KEYS = {"id", "label", "help_text", "type", "format", "choices", "secret", "multiline", "default"}


class RefusedError(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def _require(condition, message, status=400):
    if not condition:
        raise RefusedError(message, status)


def check_survey(survey):
    for key, wanted in {**NAMED, "spec": list}.items():
        _require(isinstance(survey.get(key), wanted), f"The survey's {key} must be a {wanted.__name__}.")
    _require(survey["spec"], "The survey has no questions.")
    for question in survey["spec"]:
        for key, wanted in QUESTION.items():
            _require(isinstance(question.get(key), wanted), f"A question's {key} must be a {wanted.__name__}.")
        _require(question["type"] in {*ANSWERS, "float"}, f"No question has the type {question['type']}.")
        _require("choices" in question or not question["type"].startswith("multi"), "A question lacks its choices.")
    _require(len({each["variable"] for each in survey["spec"]}) == len(survey["spec"]), "A variable is asked twice.")


def check_answers(questions, answers):
    """AWX converts nothing at a launch."""
    asked = {question["variable"]: question for question in questions}
    for variable, answer in answers.items():
        _require(variable in asked, f"The survey does not ask for {variable}.")
        question = asked[variable]
        _require(type(answer) is ANSWERS[question["type"]], f"{variable} has the wrong type.")
        _require(question["type"] != "multiplechoice" or answer in question["choices"], f"{variable} is no choice.")


def _check_credential_type(inputs, injectors):
    _require(set(inputs) <= {"fields", "required"}, "The inputs have an unknown key.")
    _require(set(injectors) <= {"env", "extra_vars", "file"}, "The injectors have an unknown key.")
    for each in inputs.get("fields", []):
        _require({"id", "label"} <= set(each) <= INPUT_KEYS, "An input lacks a key, or has an unknown one.")
        _require(each.get("type", "string") in {"string", "boolean"}, "An input has an unknown type.")
    known = {each["id"] for each in inputs.get("fields", [])}
    for text in (text for texts in injectors.values() for text in texts.values()):
        used = jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(text))
        _require(used <= known, "An injector uses an undefined input.")


class Store:
    """`objects` and `links` hold what was accepted."""

    def __init__(self):
        self.objects, self.links = {}, {}
        self.is_superuser = True  # or else an admin of the organization
        self.commits = [sorted(path.name for path in PROJECT.glob("*.yml"))]  # the playbooks of each, in git
        self.git_answers = True
        self.updates = []  # of projects

    def add(self, kind, /, **fields):
        number = len(self.objects) + 1
        url = f"/api/v2/{kind}/{number}/"
        item = {"id": number, "kind_of": kind, "type": kind[:-1], "url": url, "summary_fields": {}, "scm_revision": ""}
        item["related"] = {route: f"{url}{route}/" for route in KINDS[kind].below}
        item |= {key: None for key, wanted in KINDS[kind].fields.items() if isinstance(wanted, str)}
        item |= {"managed": False} if kind == "credential_types" else {}
        self.objects[number] = self.update(item, fields)
        return item

    def update(self, item, sent):
        kind = KINDS[item["kind_of"]]
        # Stricter than AWX, which drops an unknown field without a word. awx.awx sends two read-only ones.
        sent = {key: value for key, value in sent.items() if key not in {"type", "managed"}}
        for key, value in sent.items():
            _require(key in kind.fields, f"{key} is no known field of {item['kind_of']}.")
            _require(self._fits(value, kind.fields[key]), f"{key} cannot be {value!r}.")
        new = item | sent
        for key in kind.required:
            _require(new.get(key), f"{key} is required.")
        same = self.find(item["kind_of"], **{key: new.get(key) for key in kind.unique}) if kind.unique else []
        _require(same in ([], [item]), f"The {' and '.join(kind.unique)} are taken.")
        if "playbook" in new:
            _require(new["playbook"] in self._playbooks_of(new["project"]), "Playbook not found for project.")
        _require(not new.get("credential") or self.objects[new["credential"]]["kind"] == "scm", "It is not for git.")
        _check_credential_type(new.get("inputs", {}), new.get("injectors", {}))
        if new.get("unified_job_template"):
            item["related"]["unified_job_template"] = self.objects[new["unified_job_template"]]["url"]
        is_moved = any(new.get(key) != item.get(key) for key in ("scm_type", "scm_url", "scm_branch"))
        item.update(sent)
        if is_moved:
            self.sync(item)
        return item

    def sync(self, project):
        """It has ended by the time that anyone asks."""
        if self.git_answers:
            project["scm_revision"] = str(len(self.commits))
        number = len(self.updates) + 1
        update = {"id": number, "url": f"/api/v2/project_updates/{number}/", "scm_revision": project["scm_revision"]}
        update |= {"status": "successful" if self.git_answers else "failed", "failed": not self.git_answers}
        self.updates.append(update | {"finished": True})
        return self.updates[-1]

    def revision_at_launch(self, template):
        project = self.objects[template["project"]]
        if project.get("scm_update_on_launch"):
            self.sync(project)
        return project["scm_revision"]

    def _playbooks_of(self, project):
        revision = self.objects[project]["scm_revision"]
        return self.commits[int(revision) - 1] if revision else []

    def _fits(self, value, wanted):
        if isinstance(wanted, str):
            return value is None or self.objects.get(value) in self.find(wanted)
        return value in wanted if isinstance(wanted, tuple) else type(value) is wanted

    def link(self, item, route, sent):
        linked, other = self.links.setdefault((item["id"], route), []), self.objects.get(sent.get("id"))
        _require(other in self.find("credentials" if route == "credentials" else NODES), "There is no such ID.")
        if sent.get("disassociate"):
            return linked.remove(other)
        if route == "credentials":
            _require(other["kind"] != "scm", "A job cannot have a credential for git.")
            _require(other["kind"] not in [each["kind"] for each in linked], "A job has one credential of a type.")
        return linked.append(other)

    def find(self, kind, /, **filters):
        """One of the filters that start with or__ must match, and all of the others."""
        either = {key.removeprefix("or__"): filters.pop(key) for key in list(filters) if key.startswith("or__")}
        kinds = UNIFIED_KINDS if kind == UNIFIED else [kind]
        for key in [*filters, *either]:
            _require(key == "id" or any(key in KINDS[each].fields for each in kinds), f"{kind} have no field {key}.")

        def matches(item, wanted):
            return [str(item.get(key)) == str(value) for key, value in wanted.items()]

        found = [each for each in self.objects.values() if each["kind_of"] in kinds and all(matches(each, filters))]
        return [each for each in found if not either or any(matches(each, either))]

    def answer(self, method, path, query, sent):
        """The status and the body."""
        route = re.fullmatch(r"/api/v2/(\w+)/(?:(\d+)/(?:(\w+)/)?)?", path)
        _require(route, "Not found.", 404)
        kind, number, below = route.groups()
        _require(self.is_superuser or method == "GET" or kind != "credential_types", "No permission.", 403)
        earlier = len(self.updates)
        status, body = self._answer(method, kind, number, below, query, sent)
        if not below and len(self.updates) > earlier:
            body = body | {"summary_fields": {"current_update": self.updates[-1]}}
        return status, body

    def _answer(self, method, kind, number, below, query, sent):
        if (method, kind) == ("GET", "project_updates"):
            return 200, self.updates[int(number) - 1]
        if not number:
            _require(kind in {*KINDS, UNIFIED} - {APPROVALS}, "Not found.", 404)
            if method == "GET":
                return _listed(self.find(kind, **query))
            _require(method == "POST" and kind != UNIFIED, "Not allowed.", 405)
            return 201, self.add(kind, **sent)
        item = self.objects.get(int(number))
        _require(item and item["kind_of"] == kind and below in {None, *KINDS[kind].below}, "Not found.", 404)
        return self._answer_for(item, method, below, sent)

    def _answer_for(self, item, method, below, sent):
        match method, below:
            case "GET" | "PATCH", None:
                return 200, self.update(item, sent)
            case "GET", "survey_spec":
                return 200, item.get("survey", {})
            case "POST", "survey_spec":
                check_survey(sent)
                item["survey"] = sent
                return 200, None
            case "POST", "update":
                return 202, self.sync(item)
            case "POST", "create_approval_template":
                approval = self.add(APPROVALS, **sent)
                self.update(item, {"unified_job_template": approval["id"]})
                return 201, approval
            case "GET", _:
                return _listed(self.links.get((item["id"], below), []))
            case "POST", str():
                return 204, self.link(item, below, sent)
        raise RefusedError("Not allowed.", 405)


def _listed(found):
    return 200, {"count": len(found), "next": None, "results": found}


class _ApiHandler(Handler):
    do_PATCH = Handler.dispatch

    def respond(self):
        try:
            status, body = self.server.store.answer(self.command, self.route, self.query, json.loads(self.body or "{}"))
        except RefusedError as error:
            status, body = error.status, {"error": str(error)}
        return self.reply(status) if body is None else self.send_json(body, status)


@contextlib.contextmanager
def api(store):
    with Server("awx", ("127.0.0.1", 0), _ApiHandler, Traffic(), store=store) as server:
        yield server.url


@dataclass
class Job(Run):
    artifacts: dict
    events: str  # all that AWX would keep


def launch(name, folder, inventory, answers, credentials, sudo_password, earlier_artifacts=None):
    """Run a job template in a folder that goes with the job. `credentials` maps a type's name to its inputs."""
    (template,) = [each for each in DATA["_awx_job_templates"] if each["name"] == name]
    check_answers(template["survey"], answers)
    copy_of_checkout(folder / "project")
    script = folder / "inventory/hosts"
    script.parent.mkdir()
    script.write_text(f"#!{sys.executable}\nprint({json.dumps(inventory)!r})\n")
    script.chmod(0o700)

    injected = {"extra_vars": {}, "env": {}}
    for kind in DATA["_awx_credential_types"]:
        for where, texts in kind["injectors"].items() if kind["name"] in credentials else ():
            injected[where] |= {key: jinja2.Template(x).render(credentials[kind["name"]]) for key, x in texts.items()}
    variables = {"awx_job_id": 1, "awx_job_template_name": name, **(earlier_artifacts or {}), **answers}
    flags = ["--ask-become-pass", *(["--check", "--diff"] if template["job_type"] == "check" else [])]
    for index, each in enumerate((injected["extra_vars"], variables)):
        path = folder / f"variables-{index}"
        path.write_text("".join(f"{key}: {_tagged(value)}\n" for key, value in each.items()) or "{}")
        flags += ["-e", f"@{path}"]

    ran = ansible_runner.run(
        private_data_dir=str(folder),
        playbook=template["playbook"],
        cmdline=" ".join(flags),
        envvars={
            **injected["env"],
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "ANSIBLE_COLLECTIONS_PATH": f"{folder}/requirements_collections:{folder}/project/collections",
            "ANSIBLE_NOCOLOR": "true",
        },
        passwords={r"BECOME password.*:\s*?$": sudo_password},
        verbosity=1,
        quiet=True,
        timeout=900,
    )
    events = list(ran.events)
    shutil.rmtree(folder)
    ending = [event["event_data"] for event in events if event["event"] == "playbook_on_stats"]
    output = "\n".join(event.get("stdout", "") for event in events)
    return Job(ran.rc, output, ending[0].get("artifact_data", {}) if ending else {}, json.dumps(events))


def _tagged(value):
    """AWX keeps Ansible from evaluating what a user has typed."""
    return f"{'!unsafe ' if isinstance(value, str) else ''}{json.dumps(value)}"
