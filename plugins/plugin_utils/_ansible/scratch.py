"""What the workers of one run tell each other: files in Ansible's private temporary folder, which end with the run.

Only this run writes there, so values are pickled, and keep their types.
"""

from __future__ import annotations

import contextlib
import fcntl
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Callable, Generic, TypeVar, cast

from ansible import constants

from ...module_utils._base.files import digest

_T = TypeVar("_T")


def path(*key: object) -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP) / f"llamafleet-{digest(key, 32)}"


class Topic(Generic[_T]):
    """One value for each host."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __contains__(self, host: str) -> bool:
        return path(self._name, host).exists()

    def __getitem__(self, host: str) -> _T:
        return cast(_T, pickle.loads(path(self._name, host).read_bytes()))

    def __setitem__(self, host: str, value: _T) -> None:
        """In one step, as another worker may be reading."""
        draft = path(self._name, host, "draft")
        draft.write_bytes(pickle.dumps(value))
        draft.replace(path(self._name, host))

    def get(self, host: str) -> _T | None:
        return self[host] if host in self else None  # noqa: SIM401

    def of(self, hosts: Iterable[str]) -> dict[str, _T]:
        return {host: self[host] for host in hosts if host in self}

    def discard(self, host: str) -> None:
        path(self._name, host).unlink(missing_ok=True)

    @contextlib.contextmanager
    def changing(self, host: str) -> Iterator[_T]:
        """The value, which is saved again even if the block fails."""
        value = self[host]
        try:
            yield value
        finally:
            self[host] = value


@contextlib.contextmanager
def locked(*key: object) -> Iterator[None]:
    with path("lock", key).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def once(key: Sequence[object], compute: Callable[[], _T]) -> _T:
    """The first worker to ask computes the value, and the others wait for it. A failure is not kept."""
    values, name = Topic[_T]("once"), digest(key, 32)
    with locked(name):
        if name not in values:
            values[name] = compute()
    return values[name]
