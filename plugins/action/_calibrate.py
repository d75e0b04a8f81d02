"""The steps of calibrate.yml: choose the nodes, run their jobs, and record and report what they found."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Union

from ..module_utils._contracts.calibration import CalibrationRequest, Finding
from ..plugin_utils._ansible import scratch
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.job_action import JobAction
from ..plugin_utils._ansible.output import save
from ..plugin_utils._ansible.places import write_lock
from ..plugin_utils._ansible.run import NODES
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._fleet.calibration import CalibrationPlan, Entry, plan_calibration, recorded
from ..plugin_utils._fleet.plan import settled
from ..plugin_utils._plan import node_files
from ..plugin_utils._reports import calibration
from ..plugin_utils._reports.page import calibration_page
from ..plugin_utils._settings.typed import Values
from ..plugin_utils._sharing import lock_file

_FINDINGS = scratch.Topic[Union[list[Finding], str]]("calibration")  # or why there are none


class ActionModule(JobAction):
    _supports_check_mode = True
    _VALID_ARGS = frozenset(("step", "job"))

    def perform(self, arguments: Values) -> Result:
        self._hosts = plain(self.variables["ansible_play_hosts_all"])
        plan = scratch.once(["calibration"], self._plan)
        if arguments["step"] == "report":
            return self._report(plan)
        entries = sorted(plan.chosen.get(self.host, []), key=lambda entry: entry.subject["instance"])
        if arguments["step"] == "plan":
            return self._announce(entries)
        if arguments["step"] == "start":
            subjects, minutes = [entry.subject for entry in entries], NODES[self.host].settings.calibrate_minutes
            pause = sorted({subject["instance"] for subject in subjects})
            return {
                "job": self.start(
                    "calibration", CalibrationRequest(subjects=subjects, seconds=minutes * 60, pause=pause)
                )
            }
        outcome = self.wait(arguments["job"])
        _FINDINGS[self.host] = outcome.get("error") or outcome["findings"]
        return {"changed": False}

    def _plan(self) -> CalibrationPlan:
        read = NODES.of(self._hosts)
        nodes = settled(read, self.workers_of_others(read))
        wrong = {name: [x.message for x in node.mistakes] for name, node in nodes.items() if node.mistakes}
        for name in (name for name, node in nodes.items() if node.settings.lock.lower() == "none"):
            wrong[name] = ["llama_lock is none, so there is no lock file to record the flags in."]
        plan = plan_calibration({name: node for name, node in nodes.items() if name not in wrong})
        plan.problems += [f"{name}: {message}" for name, messages in wrong.items() for message in messages]
        return plan

    def _announce(self, entries: list[Entry]) -> Result:
        if not entries:
            return {"changed": False, "chosen": False}
        node, checking = NODES[self.host], self._task.check_mode
        steps = [f"stop the instance {x.subject['instance']}, and try flags for {x.name}" for x in entries]
        limit = f"return to its release after at most {node.settings.calibrate_minutes} min of trials"
        self.say("\n  - ".join(["would" if checking else "will", *steps, limit]))
        agent = None if checking else node_files.agent_work(node.state["agents"])
        return {"changed": False, "chosen": not checking, **({"agent": self.offer_agent(agent)} if agent else {})}

    def _report(self, plan: CalibrationPlan) -> Result:
        for warning in plan.warnings:
            self._display.warning(warning)
        problems, results, entries = list(plan.problems), [], {}
        for node, chosen in {} if self._task.check_mode else plan.chosen.items():
            findings = _FINDINGS.get(node) or "It was lost. It returns to its release by itself."
            if isinstance(findings, str):
                problems.append(f"{node}: {findings}")
                continue
            for entry, finding in zip(sorted(chosen, key=lambda entry: entry.subject["instance"]), findings):
                results.append(calibration.Result(node, entry.name, finding))
                entries[entry.name] = self._record(entry, finding)
        if results:
            page = self.output_dir() / "calibration.html"
            save(page, calibration_page(results, datetime.now(timezone.utc)))
            self._display.display(f"{calibration.render(results)}\n\nThe charts are in {page}")
        if any(result.finding["changes"] for result in results):
            self._display.display("The flags are in the lock file. Run site.yml to use them.")
        if not plan.chosen and not problems:
            problems.append("No server generates text, so there is nothing to calibrate.")
        changed = any(result.finding["changes"] for result in results)
        return {"changed": changed, "calibrations": entries, "problems": problems}

    def _record(self, entry: Entry, finding: Finding) -> object:
        places = self.places(NODES[entry.node].settings.lock)
        path = places.lock_path()
        assert path
        lock = (places.lock() if path.exists() else None) or lock_file.empty()
        earlier = lock.get("calibrations", {}).get(entry.name)
        found = recorded(entry, finding, earlier)
        if earlier or finding["changes"]:
            write_lock(
                path, lock_file.dump({**lock, "calibrations": {**lock.get("calibrations", {}), entry.name: found}})
            )
        return found
