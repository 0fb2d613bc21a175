"""Compressed files, and archives of arrays that never hold a pickle."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.errors import OcdataError

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_HEAD_BYTES = 8192


def open_by_suffix(path: Path, mode: str, **options: Any) -> Any:
    """Open a file, through the compression that its name ends in, if any."""
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def refuse_to_replace(path: Path, sign: bytes) -> None:
    """An output may replace only an empty file, or an earlier output, which has `sign` near its start."""
    if path.is_dir():
        raise OcdataError(f"{path} is a folder. Give -o the name of a file.")
    if path.exists() and path.stat().st_size:
        with suppress(OSError, EOFError, lzma.LZMAError), open_by_suffix(path, "rb") as stream:
            if sign in stream.read(_HEAD_BYTES):
                return
        raise OcdataError(f"{path} holds something else, so it is left alone. Choose another name with -o.")


def npz_bytes(arrays: Mapping[str, Any], compressed: bool = False) -> bytes:
    buffer = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def add_array(archive: zipfile.ZipFile, name: str, values: Any) -> None:
    """Add to an archive that `numpy.load` opens, for one too large or too mixed for `npz_bytes`."""
    array = np.asarray(values)
    with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)
