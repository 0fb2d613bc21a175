"""Expiring claims that hold on cluster filesystems, where file locks do not.

A lease is a numbered symbolic link whose target names its holder. Making a link is atomic, even over NFS.
Taking over from a dead holder means making the next number, which only one rival can do.
"""

import glob
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ocdata.errors import OcdataError
from ocdata.files import clear_temporaries, visible_names

LEASE_SECONDS = 300
_PREFIX = "lease-"


def holder(folder: Path) -> str | None:
    """Who holds the lease on `folder`, or None if nobody alive does."""
    return next(filter(None, map(_live_holder, _leases(folder))), None)


@contextmanager
def lease(folder: Path) -> Iterator[bool]:
    """Yield True while holding the lease on `folder`, or False at once if another process has it."""
    mine = _claim(folder)
    if mine is None:
        yield False
        return
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 10):
            with suppress(OSError):
                os.utime(mine, follow_symlinks=False)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield True
    finally:
        released.set()
        with suppress(OSError):
            mine.unlink()
            folder.rmdir()


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only command that writes the file or folder `path`, and clear up after a killed one."""
    path = path.resolve()
    folder = path.with_name(f".lock-{path.name}")
    with lease(folder) as held:
        if not held:
            who = holder(folder) or "another process"
            raise OcdataError(f"{path} is being written by {who}. Wait for it to end, then try again.")
        clear_temporaries(path.parent, glob.escape(path.name))
        clear_temporaries(path)
        yield


def _leases(folder: Path) -> list[Path]:
    return [folder / name for name in visible_names(folder) if name.startswith(_PREFIX)]


def _claim(folder: Path) -> Path | None:
    earlier = _leases(folder)
    if any(map(_live_holder, earlier)):
        return None
    number = max((int(path.name.removeprefix(_PREFIX)) for path in earlier), default=0) + 1
    mine = folder / f"{_PREFIX}{number}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        mine.symlink_to(f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time()}")
    except FileExistsError:
        return None
    except FileNotFoundError:  # the last holder removed the folder just now
        return _claim(folder)
    if any(_live_holder(path) for path in _leases(folder) if path != mine):
        mine.unlink()
        return None
    for path in earlier:
        path.unlink(missing_ok=True)
    return mine


def _live_holder(path: Path) -> str | None:
    try:
        host, pid, started = str(path.readlink()).split()
        if time.time() - path.lstat().st_mtime > LEASE_SECONDS:
            return None
        if host == socket.gethostname():
            process = psutil.Process(int(pid))
            if process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - float(started)) > 5:
                return None
    except (OSError, ValueError, psutil.NoSuchProcess):
        return None
    return f"process {pid} on {host}"
