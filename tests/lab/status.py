"""The problems that status.yml has saved, and their commands."""

import json
import re
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

from lab.common import PROJECT
from lab.fleet import ansible_environment


def problems_of(folder, host, level):
    problems = json.loads((folder / "status.json").read_text())["problems"]
    return [problem for problem in problems if host in problem["hosts"] and problem["level"] == level]


def age(problem):
    return (datetime.now(timezone.utc) - datetime.fromisoformat(problem["time"])).total_seconds()


def paste(command):
    """Into a shell in the clone. The lab's file of extra variables is gone once its run has ended."""
    environment = ansible_environment()
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    done = subprocess.run(
        ["sh", "-c", re.sub(r" -e @\S+/extra.json", "", command)],
        cwd=PROJECT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
