"""What apt would do for an installation, and whether it may."""

from __future__ import annotations

import re
from typing import Collection, Mapping, NamedTuple, Sequence

# A mistake in one of these can leave a board that does not boot, or has no GPU.
_PROTECTED = re.compile(
    r"(nvidia-(l4t|driver|kernel|dkms)|linux-(image|modules|firmware|generic|nvidia|raspi)|grub2?|shim|u-boot"
    r"|systemd-boot|flash-kernel|initramfs-tools|dracut|raspi-firmware|raspberrypi-(kernel|bootloader)|rpi-eeprom)"
    r"(-.*)?"
)
_STEP = re.compile(r"^(Inst|Conf|Remv|Purg) (\S+)(?: \[[^]]*\])?(?: \((\S+) .*?\[([\w-]+)\]\))?", re.MULTILINE)
_VERBS = {"Inst": "unpack", "Conf": "configure", "Remv": "remove", "Purg": "remove"}


class Step(NamedTuple):
    verb: str  # unpack, configure or remove
    name: str
    version: str
    architecture: str


def steps_in(simulation: str) -> list[Step]:
    """From the output of `apt-get --simulate`, in its order."""
    return [Step(_VERBS[verb], name.partition(":")[0], *rest) for verb, name, *rest in _STEP.findall(simulation)]


def names_of(steps: Sequence[Step], verb: str) -> list[str]:
    return [step.name for step in steps if step.verb == verb]


def is_protected(name: str) -> bool:
    return bool(_PROTECTED.fullmatch(name))


def refusal(wanted: Sequence[str], steps: Sequence[Step], of_others: Mapping[str, str]) -> str:
    """`of_others` holds the states of the unfinished packages that are not ours."""
    by_hand = f"If you want that, run `sudo apt install {' '.join(wanted)}` on the node, and then run again."
    unpacked = names_of(steps, "unpack")
    if removed := names_of(steps, "remove"):
        return f"apt would remove {', '.join(removed)}. {by_hand}"
    if replaced := [name for name in unpacked if name in of_others]:
        return needs_unfinished(replaced, of_others)
    if protected := [name for name in unpacked if is_protected(name)]:
        return (
            f"apt would install or upgrade {', '.join(protected)}. "
            f"A run never changes L4T, a kernel, a bootloader or a driver. {by_hand}"
        )
    return ""


def blockers(dependencies: str, of_others: Mapping[str, str], usable: Collection[str]) -> list[str]:
    """The unfinished packages without which a Depends field cannot be met."""
    found = []
    for group in dependencies.split(","):
        choices = re.findall(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]*)", group)
        unready = [name for name in choices if of_others.get(name) not in (None, "triggers-pending")]
        if not any(name in usable and name not in unready for name in choices):
            found += unready[:1]
    return list(dict.fromkeys(found))


def needs_unfinished(names: Sequence[str], states: Mapping[str, str]) -> str:
    return (
        f"That needs {with_states(names, states)}, which an earlier installation left unfinished. A run does not "
        f"start the scripts of other packages. Run `{finishing_command(names, states)}` on the node, and run again."
    )


def with_states(names: Sequence[str], states: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({states[name]})" for name in names)


def finishing_command(names: Sequence[str], states: Mapping[str, str]) -> str:
    is_unpacked = all(states[name] != "half-installed" for name in names)
    return f"sudo {'dpkg --configure' if is_unpacked else 'apt install --reinstall'} {' '.join(names)}"
