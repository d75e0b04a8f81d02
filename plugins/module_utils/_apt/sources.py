"""apt's sources, entry by entry, so that apt can be shown a copy without the broken ones."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple, Sequence

from .._base import files


class Source(NamedTuple):
    """One line of a .list file, or one paragraph of a .sources file."""

    file: Path
    text: str

    @property
    def places(self) -> list[tuple[str, str]]:
        """Each URI with each suite."""
        if self.file.suffix == ".sources":
            return [(uri, suite) for uri in self._field("URIs") for suite in self._field("Suites")]
        return re.findall(r"^\s*deb(?:-src)?\s+(?:\[.*?\]\s*)?(\S+)\s+(\S+)", self.text)

    def _field(self, name: str) -> list[str]:
        return " ".join(re.findall(rf"(?im)^{name}:(.*(?:\n[ \t].*)*)", self.text)).split()


def read_sources(folder: Path) -> list[Source]:
    """`folder` is /etc/apt."""
    parts = sorted(path for path in folder.glob("sources.list.d/*") if path.suffix in (".list", ".sources"))
    sources = []
    for file in filter(Path.is_file, [folder / "sources.list", *parts]):
        text = file.read_text("utf-8", "surrogateescape")
        for entry in re.split(r"\n\n+" if file.suffix == ".sources" else r"\n", text):
            if re.search(r"(?m)^\s*[^#\s]", entry):
                sources.append(Source(file, entry))
    return sources


def show_only(sources: Sequence[Source], copy: Path) -> list[str]:
    """Write these sources to the folder `copy`, and return the options that make apt read them instead."""
    files.remove(copy)
    parts = copy / "sources.list.d"
    parts.mkdir(parents=True)
    for source in sources:
        folder = parts if source.file.parent.name == parts.name else copy
        with (folder / source.file.name).open("a", encoding="utf-8", errors="surrogateescape") as stream:
            stream.write(f"{source.text}\n\n")
    settings = [
        f"Dir::Etc::SourceList={copy / 'sources.list'}",
        f"Dir::Etc::SourceParts={parts}",
        "APT::Get::List-Cleanup=false",  # or apt deletes what it knows of the others
    ]
    return [f"--option={setting}" for setting in settings]


def not_updated(sources: Sequence[Source], output: str) -> dict[Source, str]:
    """Those of which `apt-get update` has complained, each with its reason."""
    complaints = re.findall(r"(?m)^Err:\d+ (.*)\n +(.*)", output)
    complaints += re.findall(r"(?m)^E: (?:The r|R)epository '(.*?)' (.*)", output)
    failed: dict[Source, str] = {}
    for subject, reason in complaints:
        for source in sources:
            if any(_is_about(subject, uri, suite) for uri, suite in source.places):
                failed.setdefault(source, reason.strip())
    return failed


def _is_about(subject: str, uri: str, suite: str) -> bool:
    """apt shows a URI without its login and its last slash, and then the suite."""
    shown = re.sub(r"//[^/]*@", "//", uri).replace(":///", ":/").rstrip("/")
    return bool(re.match(rf"{re.escape(shown)}/? {re.escape(suite.strip('/'))}[ /]", subject))
