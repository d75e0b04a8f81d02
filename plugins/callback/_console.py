# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _console
type: stdout
short_description: Ansible's default output, in order and without repeated errors
description:
  - Private to the C(ansible.cfg) of this collection's repository.
author:
  - The llamafleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

from typing import Any

from ansible.plugins.callback import default

# Imports nothing of the collection, as every playbook that runs from the clone would pay for that.
_PRINTING = ("_plan", "_job", "_report", "_status_report", "_bench_report", "_uninstall", "_fence", "_calibrate")


class CallbackModule(default.CallbackModule):
    CALLBACK_NAME = "llamafleet.llamacpp._console"

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        """While skipped hosts are hidden, a heading waits for a result, and would follow what the task prints."""
        super().v2_playbook_on_task_start(task, is_conditional)
        if _may_print(task) and self._last_task_banner != task._uuid:
            self._print_task_banner(task)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        """From 2.19 on, Ansible prints a task's message twice: as an error, and in its result."""
        if hasattr(result, "exception") and self._display.verbosity < 3:
            result.result.pop("exception", None)
        super().v2_runner_on_failed(result, ignore_errors)


def _may_print(task: Any) -> bool:
    action = task.action.rpartition(".")[2]
    return action in _PRINTING or (action == "_supply" and task.args.get("step") in ("choose", "wait"))
