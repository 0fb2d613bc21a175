"""Writes that appear whole or not at all, stable hashes, and the place of the shipped data."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from ocdata.errors import OcdataError

TEMPORARY_PREFIX = ".tmp-"
_TOKEN_LENGTH = 12


def shipped(folder: Literal["adsorbates", "bulk_db", "models", "workflows"]) -> Path:
    """A data folder: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder


def digest(*parts: Any, length: int = 16) -> str:
    """A hex digest of JSON values that is the same on every machine and in every release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def stable_fraction(*parts: str | int) -> float:
    """A number in [0, 1) fixed by `parts`. Comparing it with a share gives nested random subsets."""
    head = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:6]
    return int.from_bytes(head) / 2**48


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _temporary_beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:_TOKEN_LENGTH]}-{path.name}")
    try:
        yield temporary
    except OSError as error:
        # A full disk reports no file name, and the temporary one would mean nothing to the user.
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    with _temporary_beside(path) as temporary:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)


def write_atomic(path: Path, content: bytes | str, durable: bool = True) -> None:
    """Replace `path`. `durable=False` skips the flush, for files that can be derived again."""
    with replacing(path, durable) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def publish(path: Path, content: bytes | str) -> bool:
    """Create an immutable file. The first writer wins; the others get False."""
    with _temporary_beside(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(temporary)
        try:
            os.link(temporary, path)
        except FileExistsError:
            return False
    sync(path.parent)
    return True


def clear_temporaries(folder: Path, pattern: str = "*") -> None:
    """Remove what killed writers left of the files that match. No writer of those may be at work."""
    for path in folder.glob(f"{TEMPORARY_PREFIX}{'?' * _TOKEN_LENGTH}-{pattern}"):
        if path.is_file():
            path.unlink(missing_ok=True)


def visible_names(folder: Path) -> list[str]:
    """The names in a folder, without hidden and half-written files. A missing folder has none."""
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208 (5x faster)
    except FileNotFoundError:
        return []


@contextmanager
def replacing_folder(path: Path, marker: str) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds.

    An existing `path` must be empty or hold the file `marker`, the sign that we wrote it.
    The caller holds `leases.exclusive(path)`, so what a killed writer left is safe to clear.
    """
    path = path.resolve()
    if path.exists() and (not path.is_dir() or (any(path.iterdir()) and not (path / marker).is_file())):
        raise OcdataError(f"{path} holds something else, so it is left alone. Choose a new or empty folder.")
    new, old = (path.with_name(f"{TEMPORARY_PREFIX}{age}-{path.name}") for age in ("new", "old"))
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        for written in new.rglob("*"):
            sync(written)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        new.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)
