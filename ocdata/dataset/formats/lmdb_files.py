"""Single-file LMDB databases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import lmdb

from ocdata.errors import OcdataError

_COMMIT_BYTES = 32 << 20
# py-lmdb refuses to open a file twice in one process, so readers share what is open. With no locks,
# an environment also stays good in a forked child.
_OPEN: WeakValueDictionary[tuple[int, ...], lmdb.Environment] = WeakValueDictionary()


def identity(path: Path) -> tuple[int, ...]:
    """Changes when the file is replaced or written to."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def check_pages(path: Path) -> None:
    """LMDB trusts a file's pages, and a damaged one can kill the process. This reads them without it."""
    from lmdb.verify import VerifyError, verify

    try:
        problems = verify(str(path), subdir=False)
    except VerifyError as error:
        raise OcdataError(f"{path} does not open as an LMDB file ({error}).") from None
    if problems:
        raise OcdataError(f"{path} is damaged or cut short ({problems[0]}). Copy it again.")


def open_for_reading(path: Path) -> lmdb.Environment:
    key = identity(path)
    if (environment := _OPEN.get(key)) is not None:
        return environment
    try:
        environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False, readahead=False)
        needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    except lmdb.Error as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise OcdataError(f"{path} does not open as an LMDB file ({cause}).") from None
    if key[2] < needed:  # reading past the end of a mapped file would kill the process
        environment.close()
        raise OcdataError(f"{path} is cut short, at {key[2]:,} of {needed:,} bytes. Copy it again.")
    _OPEN[key] = environment
    return environment


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Give LMDB's failures, such as a full disk, the name of the file."""
    try:
        yield
    except lmdb.Error as error:
        raise OcdataError(
            f"{path} could not be written ({error}). Check the room on that disk, then run the command again."
        ) from None


class LmdbWriter:
    """Values under numbered keys, committed in batches so that memory stays flat."""

    def __init__(self, path: Path, first_key: int = 0) -> None:
        self.path, self.count, self._first_key = path, 0, first_key
        self._pending: list[bytes] = []
        self._pending_bytes = 0
        with _writing(path):
            self._environment = lmdb.open(
                str(path), map_size=4 * _COMMIT_BYTES, subdir=False, lock=False, sync=False, mode=0o666
            )

    def extend(self, values: list[bytes]) -> None:
        self._pending += values
        self._pending_bytes += sum(map(len, values))
        if self._pending_bytes > _COMMIT_BYTES:
            self._commit([])

    def close(self, extra: list[tuple[bytes, bytes]]) -> None:
        self._commit(extra)
        self._environment.close()

    def __len__(self) -> int:
        return self.count + len(self._pending)

    def _commit(self, extra: list[tuple[bytes, bytes]]) -> None:
        items = [
            (b"%d" % key, value) for key, value in enumerate(self._pending, self._first_key + self.count)
        ]
        with _writing(self.path):
            # Grown as needed: a terabyte map fails under `ulimit -v`, which clusters set.
            room = 4 * (self._pending_bytes + _COMMIT_BYTES)
            self._environment.set_mapsize(self.path.stat().st_size + room >> 16 << 16)
            with self._environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(items + extra)
        self.count, self._pending, self._pending_bytes = len(self), [], 0
