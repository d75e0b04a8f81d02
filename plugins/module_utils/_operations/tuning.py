"""Opt-in tuning of a board. Whatever is changed is noted first, so that switching it off puts it back."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path
from typing import cast

from .._base import files, layout
from .._base.errors import FleetError
from .._contracts.jobs import JobSecrets, Outcome, Report, TuningRequest
from .._contracts.tuning import NO_WISH, OLLAMA, ServiceState, TuningNotes, TuningState, Wish
from .._system import services
from .._system.process import PATH, attempt, last_lines, run

UNIT = "llamafleet-tuning.service"
POWER_MODES = Path("/etc/nvpmodel.conf")
POLICIES = Path("/sys/devices/system/cpu/cpufreq")


def read_tuning(wish: Wish, mode: str | None) -> TuningState | None:
    """None on a node where tuning is off and was never on. `mode` is the board's power mode."""
    notes = _notes()
    if wish == NO_WISH and not notes:
        return None
    governors = [policy.with_name("scaling_available_governors").read_text().split() for policy in _governor_files()]
    return {
        "applied": notes.get("wish"),
        "power_modes": list(power_modes()),
        "power_mode": mode,
        "governors": sorted(set(_governors().values())),
        "available_governors": governors[0] if governors else [],
        "has_jetson_clocks": shutil.which("jetson_clocks", path=PATH) is not None,
        "clocks_pinned": _clocks_file().exists(),
        "ollama_runs": _ollama() != {"enabled": False, "active": False},
        "ollama_was_on": any(notes.get("ollama", {}).values()),
        "at_boot": services.supervisor.status(UNIT).enabled,
    }


def power_modes() -> dict[str, str]:
    """Name -> id. The ids differ between boards: 0 is the fastest mode of one and the slowest of another."""
    text = POWER_MODES.read_text(errors="replace") if POWER_MODES.is_file() else ""
    return {name: number for number, name in re.findall(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", text, re.M)}


def power_mode() -> str | None:
    found = re.search(r"^NV Power Mode: *(\S+)", attempt(["nvpmodel", "-q"], 30).stdout, re.MULTILINE)
    return found[1] if found else None


def tune(request: TuningRequest, secrets: JobSecrets, report: Report) -> Outcome:
    """The tuning job. If the power mode needs a reboot, its outcome has that mode's id, and the job is run again."""
    wish = request["wish"]
    with files.lock("tuning"):
        notes = _notes()
        if wish["power_mode"]:
            notes.setdefault("power_mode", power_mode())
        if wish["stop_ollama"]:
            notes.setdefault("ollama", _ollama())
        files.save(_notes_file(), notes)

        mode = wish["power_mode"] or notes.get("power_mode")
        _release_clocks()
        if mode and not _set_power_mode(mode):
            apply_until_reboot(notes.get("wish", NO_WISH))
            if not request["allow_reboot"]:
                raise FleetError(f"The power mode {mode} requires a reboot. Allow it with llama_allow_reboot=true.")
            return {"changed": False, "reboot_into": power_modes()[mode]}
        apply_until_reboot(wish)
        _set_ollama({"enabled": False, "active": False} if wish["stop_ollama"] else notes.get("ollama"))

        kept = {"power_mode": wish["power_mode"], "ollama": wish["stop_ollama"]}
        files.save(_notes_file(), {**{key: value for key, value in notes.items() if kept.get(key)}, "wish": wish})
        if wish == NO_WISH:
            files.remove(_notes_file())
    return {"changed": True}


def undo() -> None:
    """For an uninstall, which never reboots."""
    mode = _notes().get("power_mode")
    if "reboot_into" in tune({"wish": NO_WISH, "allow_reboot": True}, {}, lambda _: None):
        raise FleetError(
            f"Going back to the power mode {mode} requires a reboot. Run `sudo nvpmodel -m {power_modes()[str(mode)]}` "
            "on the node, and then this playbook again."
        )


def tune_at_boot() -> None:
    with files.lock("tuning"):
        _release_clocks()
        apply_until_reboot(_notes().get("wish", NO_WISH))


def apply_until_reboot(wish: Wish) -> None:
    """The kernel forgets these at a reboot, and so do the notes of what they replaced."""
    before = layout.RUN / "governors.json"
    originals = files.load(before)
    if wish["cpu_governor"] and originals is None:
        files.save(before, _governors())
    wanted = dict.fromkeys(_governors(), wish["cpu_governor"]) if wish["cpu_governor"] else originals or {}
    for path, governor in _governors().items():
        if wanted.get(path, governor) != governor:
            Path(path).write_text(f"{wanted[path]}\n")
    if not wish["cpu_governor"]:
        files.remove(before)
    if wish["jetson_clocks"]:
        run("jetson_clocks", "--store", str(_clocks_file()))
        run("jetson_clocks")


def _release_clocks() -> None:
    if _clocks_file().exists():
        run("jetson_clocks", "--restore", str(_clocks_file()))
        _clocks_file().unlink()


def _set_power_mode(name: str) -> bool:
    """Return False if it requires a reboot. nvpmodel can fail with status 0, so the mode is read back."""
    if power_mode() == name:
        return True
    if name not in power_modes():
        raise FleetError(f"{POWER_MODES} no longer has the power mode {name}. Name another in llama_power_mode.")
    command = ["nvpmodel", "-m", power_modes()[name]]
    said = subprocess.run(command, input="no\n", capture_output=True, text=True, timeout=120, check=False)
    if power_mode() == name:
        return True
    if "reboot" in (said.stdout + said.stderr).lower():
        return False
    raise FleetError(f"nvpmodel stayed in {power_mode()}, not {name}: {last_lines(said.stdout + said.stderr, 3)}")


def _ollama() -> ServiceState:
    unit = services.supervisor.status(OLLAMA)
    return {"enabled": unit.enabled, "active": unit.state in ("active", "activating")}


def _set_ollama(wanted: ServiceState | None) -> None:
    if wanted and services.supervisor.status(OLLAMA).exists:
        if wanted["enabled"]:
            services.supervisor.enable(OLLAMA, required=True)
        else:
            services.supervisor.disable(OLLAMA, required=True)
        if wanted["active"]:
            services.supervisor.start(OLLAMA, required=True)
        else:
            services.supervisor.stop(OLLAMA, required=True)


def _governor_files() -> list[Path]:
    """A power mode takes whole clusters offline, and their policies then refuse even a read."""
    return [path for path in sorted(POLICIES.glob("policy*/scaling_governor")) if _read(path)]


def _governors() -> dict[str, str]:
    return {str(path): _read(path) for path in _governor_files()}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _notes() -> TuningNotes:
    return cast(TuningNotes, files.load(_notes_file()) or {})


def _notes_file() -> Path:
    return layout.STATE / "tuning.json"


def _clocks_file() -> Path:
    return layout.RUN / "jetson_clocks.conf"
