"""A reader of the manual, who does in a clone what each block of a page shows, and nothing else."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from lab.common import LabError
from lab.fleet import Run, ansible_environment

SUDO_PASSWORD, VAULT_PASSWORD = "the board's password", "open sesame"
ANSWERS = {"become password: ": SUDO_PASSWORD, "vault password: ": VAULT_PASSWORD}
COMMAND_SECONDS = 3600


@dataclass
class Block:
    language: str
    lines: list


def sections(page):
    """Heading -> blocks, in the order of the page, for the headings that have any."""
    found, heading, block = {}, None, None
    for line in page.splitlines():
        fence = re.fullmatch(r"\s*(?:```+|~~~+)(.*)", line)
        if block and fence:
            block = None
        elif block:
            block.lines.append(line)
        elif fence:
            block = Block(fence[1].strip(), [])
            found.setdefault(heading, []).append(block)
        elif line.startswith("#"):
            heading = line.lstrip("# ")
        elif line.startswith("    "):
            raise LabError(f"This line may be a block without a fence, which no test would run: {line}")
    return found


def edited(text, diff):
    """The lines of the diff that stay or go must stand in the text once, and together."""
    if odd := [line for line in diff if line[:1] not in ("+", "-", " ")]:
        raise LabError(f"This line of a diff starts with neither +, - nor a space: {odd[0]!r}")
    before = [line[1:] for line in diff if line[0] != "+"]
    after = [line[1:] for line in diff if line[0] != "-"]
    lines = text.splitlines()
    places = [place for place in range(len(lines)) if lines[place : place + len(before)] == before]
    if len(places) != 1:
        raise LabError(f"The lines {before} stand {len(places)} times in the file:\n{text}")
    lines[places[0] : places[0] + len(before)] = after
    return "".join(f"{line}\n" for line in lines)


class Reader:
    def __init__(self, clone):
        self.clone = clone

    def follow(self, blocks):
        """Each line of `sh` is run, and must succeed. Returns those runs. Any other block writes or edits a file."""
        runs = []
        for block in blocks:
            if block.language == "sh":
                runs += [self.type(command).succeeded() for command in block.lines]
            elif block.language in ("ini", "yaml", "diff"):
                self._write(block)
            else:
                raise LabError(f"The reader does not know what to do with a block of {block.language!r}.")
        return runs

    def _write(self, block):
        """A comment in the first line names the file. Without one, it is the inventory."""
        named = re.fullmatch(r"# (\S+)", block.lines[0])
        file = self.clone / (named[1] if named else "jetsons.ini")
        if block.language == "diff":
            file.write_text(edited(file.read_text(), block.lines[1:] if named else block.lines))
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("".join(f"{line}\n" for line in block.lines))

    def type(self, command):
        """Run a command in a terminal, and give the passwords that it asks for."""
        print(f"$ {command}")
        environment = ansible_environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        environment |= {"PAGER": "cat"}
        keyboard, terminal = os.openpty()
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        shell = subprocess.Popen(["setsid", "--ctty", "sh", "-c", command], cwd=self.clone, env=environment, **streams)
        try:
            output = _converse(shell, keyboard)
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
            os.close(keyboard)
            os.close(terminal)
        return Run(shell.wait(), output)


def _converse(shell, keyboard):
    screen, deadline = b"", time.monotonic() + COMMAND_SECONDS
    while time.monotonic() < deadline:
        ended = shell.poll() is not None
        if select.select([keyboard], [], [], 0.2)[0]:
            screen += os.read(keyboard, 65536)
            for prompt, answer in ANSWERS.items():
                if screen.lower().endswith(prompt.encode()):
                    os.write(keyboard, f"{answer}\n".encode())
        elif ended:
            return screen.decode().replace("\r\n", "\n")
    raise LabError(f"The command did not end in {COMMAND_SECONDS} s:\n{screen[-3000:].decode(errors='replace')}")
