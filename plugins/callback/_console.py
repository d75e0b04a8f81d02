# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _console
type: stdout
short_description: Ansible's default output, and a brief form of it for this collection's playbooks
description:
  - Private to the C(ansible.cfg) of this collection's repository.
  - The collection's playbooks print their own plan, progress and result, so their tasks are shown only if they fail.
  - Any other play is shown task by task. So is every play with C(-v), or while skipped hosts are displayed.
author:
  - The llamafleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.callback import default

# Imports nothing of the collection, as every playbook that runs from the clone would pay for that.
_PLAYBOOKS = Path(__file__).resolve().parents[2] / "playbooks"
# By name, as users may keep plays of their own in that folder.
_BRIEF = (
    "_find_nodes",
    "_switch",
    "bench",
    "bundle",
    "calibrate",
    "lock",
    "rollback",
    "site",
    "status",
    "support",
    "uninstall",
    "usage",
)
_REPORTING_FAILURES = ("bench", "status", "support", "usage")  # a failure that they ignore goes into their report
_PRINTING = (
    "_plan",
    "_job",
    "_report",
    "_status_report",
    "_bench_report",
    "_support_report",
    "_usage_report",
    "_uninstall",
    "_fence",
    "_calibrate",
)
_OPENING = ("_read", "_step", "_job", "_bench", "_usage", "_uninstall")  # the actions with which a play's work begins


class CallbackModule(default.CallbackModule):
    """The option display_ok_hosts would not do: it also holds for -v, AWX and the user's plays, and drops warnings."""

    CALLBACK_NAME = "llamafleet.llamacpp._console"

    def __init__(self) -> None:
        super().__init__()
        self._brief_playbook: str | None = None  # if the current play is shown briefly
        self._has_heading = False
        self._changed: set[str] = set()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._end_play()
        wants_all = self._display.verbosity > 0 or self.get_option("display_skipped_hosts")
        self._play, self._has_heading = play, False
        self._brief_playbook = None if wants_all else _own_playbook(play)
        if not self._brief_playbook:
            self._show_heading()

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._end_play()
        super().v2_playbook_on_stats(stats)

    def v2_playbook_on_no_hosts_matched(self) -> None:
        if not self._brief_playbook:
            super().v2_playbook_on_no_hosts_matched()

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if not self._brief_playbook:
            super().v2_playbook_on_include(included_file)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        """While skipped hosts are hidden, a heading waits for a result, and would follow what the task prints."""
        super().v2_playbook_on_task_start(task, is_conditional)
        if self._brief_playbook:
            if _action(task) in _OPENING:
                self._show_heading()
        elif _may_print(task) and self._last_task_banner != task._uuid:
            self._print_task_banner(task)

    def v2_runner_on_ok(self, result: Any) -> None:
        if self._is_shown(result):
            super().v2_runner_on_ok(result)
        else:
            self._note(result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        if self._is_shown(result):
            super().v2_runner_item_on_ok(result)
        else:
            self._note(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        """From 2.19 on, Ansible prints a task's message twice: as an error, and in its result."""
        if ignore_errors and self._brief_playbook in _REPORTING_FAILURES:
            return
        if hasattr(result, "exception") and self._display.verbosity < 3:
            result.result.pop("exception", None)
        super().v2_runner_on_failed(result, ignore_errors)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if not (_part(result, "task").ignore_unreachable and self._brief_playbook in _REPORTING_FAILURES):
            super().v2_runner_on_unreachable(result)

    def _print_task_banner(self, task: Any) -> None:
        self._show_heading()
        super()._print_task_banner(task)

    def _show_heading(self) -> None:
        if not self._has_heading:
            self._has_heading = True
            super().v2_playbook_on_play_start(self._play)

    def _is_shown(self, result: Any) -> bool:
        """Only the line that follows a diff names its host."""
        return not self._brief_playbook or bool(_part(result, "task").diff and _part(result, "result").get("changed"))

    def _note(self, result: Any) -> None:
        task, host, values = _part(result, "task"), _part(result, "host").get_name(), _part(result, "result")
        self._handle_warnings(values)
        if _action(task) == "debug":
            self._show_heading()
            self._display.display(values["msg"] if task.run_once else f"{host}: {values['msg']}")
        if values.get("changed"):
            self._show_heading()
            self._changed.add(host)

    def _end_play(self) -> None:
        if self._changed:
            self._display.display(f"changed: [{', '.join(sorted(self._changed))}]", color=constants.COLOR_CHANGED)
        self._changed = set()


def _own_playbook(play: Any) -> str | None:
    path = Path(play.get_path().rpartition(":")[0]).resolve()
    return path.stem if path.parent == _PLAYBOOKS and path.stem in _BRIEF else None


def _part(result: Any, name: str) -> Any:
    """Before 2.19, a result's task, host and values have private names."""
    return getattr(result, name if hasattr(result, name) else f"_{name}")


def _action(task: Any) -> str:
    return str(task.action).rpartition(".")[2]


def _may_print(task: Any) -> bool:
    return _action(task) in _PRINTING or (_action(task) == "_supply" and task.args.get("step") in ("choose", "wait"))
