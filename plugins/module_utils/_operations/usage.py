"""Read a gateway's record of use, add another gateway's to it, or remove it."""

from __future__ import annotations

import contextlib
import importlib
import os
import pwd
from typing import Iterator

from .._base import files
from .._base.errors import FleetError
from .._contracts.jobs import JobSecrets
from .._contracts.routes import CONFIG, ROUTER_ACCOUNT
from .._contracts.usage import USAGE, UsageRow, read_rows, take_rows
from .._contracts.usage_exchange import GatewayKind, UsageAnswer, UsageRequest, packed, unpacked
from .gateway import ask_router, current_router


def attend(request: UsageRequest, secrets: JobSecrets) -> UsageAnswer | None:
    if "take" in request:
        _take(unpacked(request["take"]))
        return None
    return UsageAnswer(gateway=_kind_of_gateway(), rows=packed(_read(request["since"])))


def must_be_kept() -> bool:
    """A record that cannot be read may still have rows."""
    try:
        return bool(_read(""))
    except FleetError:
        return True


def remove_record() -> None:
    if USAGE.parent.exists():
        files.remove(USAGE.parent)
        files.sync(USAGE.parent.parent)


def _kind_of_gateway() -> GatewayKind:
    if current_router():
        return "recording"
    return "earlier_release" if CONFIG.exists() else "not_installed"


def _read(since: str) -> list[UsageRow]:
    ask_router("save")
    if not USAGE.exists():
        return []
    folder = USAGE.parent.stat()  # its account may be gone
    with _acting_as(folder.st_uid, folder.st_gid):
        return read_rows(USAGE, since)


def _take(rows: list[UsageRow]) -> None:
    try:
        account = pwd.getpwnam(ROUTER_ACCOUNT)
    except KeyError:
        raise FleetError(f"The gateway has no account {ROUTER_ACCOUNT}.") from None
    try:
        USAGE.parent.mkdir(mode=0o700, exist_ok=True)
        os.chown(USAGE.parent, account.pw_uid, account.pw_gid)
        with _acting_as(account.pw_uid, account.pw_gid):
            USAGE.touch(mode=0o600)
            take_rows(USAGE, rows)
        # SQLite commits by deleting its journal, and the old gateway's record is deleted next.
        files.sync(USAGE.parent)
    except OSError as error:
        raise FleetError(f"Cannot write {USAGE}: {error.strerror}.") from None


@contextlib.contextmanager
def _acting_as(user: int, group: int) -> Iterator[None]:
    """So that the router can write to every file that is made, and root follows no link in the router's folder."""
    importlib.import_module("sqlite3")  # that account may not be allowed to read this Python
    own_user, own_group = os.geteuid(), os.getegid()
    os.setegid(group)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(own_user)
        os.setegid(own_group)
