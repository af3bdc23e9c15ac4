"""One process at a time changes a run folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from vpcore.atomic import writing
from vpcore.errors import UserError
from vpcore.runs.layout import LEASE, LOCK

LEASE_SECONDS = 30.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class BusyError(UserError):
    """Another process has the folder."""


@contextmanager
def locked(folder: Path, wait: float = 0) -> Iterator[None]:
    """Hold a folder's lock, which does not outlive a killed process. `wait` is in seconds."""
    with writing(folder):
        try:
            lock = _acquire(folder, wait)
        except filelock.Timeout as error:
            raise BusyError(
                f"another process is training {folder}, and holds {error.lock_file}. "
                "Stop it, or use another --run."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _acquire(folder: Path, wait: float) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(timeout=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        # Some cluster file systems have no flock. The holder of a lease keeps renewing it, so that
        # of a job that was killed runs out, even if the job was on another machine.
        lock = filelock.SoftFileLease(folder / LEASE, lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=wait + 1.5 * LEASE_SECONDS)
    return lock
