"""Tiny Debian packages, and repositories of them."""

import hashlib
import tempfile
from pathlib import Path

from lab.common import sh


def build(folder, name, version="1", scripts=None, **fields):
    """`scripts` are the files of DEBIAN/, by name. `fields` are of the control file, with _ for -."""
    control = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "Lab <lab@lab.example>"}
    control |= {field.replace("_", "-"): value for field, value in fields.items()} | {"Description": "for tests"}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as tree:
        own = Path(tree, "DEBIAN")
        own.mkdir()
        own.chmod(0o755)
        (own / "control").write_text("".join(f"{field}: {value}\n" for field, value in control.items()))
        for script, text in (scripts or {}).items():
            (own / script).write_text(text)
            (own / script).chmod(0o755)
        sh("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, archive := folder / f"{name}_{version}_all.deb")
    return archive


def index(folder):
    """Make a flat repository, with no signature, of the folder's packages."""

    def checksum(path):
        return hashlib.sha256(path.read_bytes()).hexdigest()

    entries = [
        f"{sh('dpkg-deb', '--field', path)}\nFilename: ./{path.name}\nSize: {path.stat().st_size}\n"
        f"SHA256: {checksum(path)}\n\n"
        for path in sorted(folder.glob("*.deb"))
    ]
    packages = folder / "Packages"
    packages.write_text("".join(entries))
    listed = f"SHA256:\n {checksum(packages)} {packages.stat().st_size} Packages\n"
    (folder / "Release").write_text(f"Date: Sat, 01 Jan 2022 00:00:00 UTC\n{listed}")
