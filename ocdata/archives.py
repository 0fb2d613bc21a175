"""Compressed files, and archives of arrays that never hold a pickle."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_by_suffix(path: Path, mode: str, **options: Any) -> Any:
    """Open a file, through the compression that its name ends in, if any."""
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def npz_bytes(arrays: Mapping[str, Any], compressed: bool = False) -> bytes:
    buffer = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def add_array(archive: zipfile.ZipFile, name: str, values: Any) -> None:
    """Add to an archive that `numpy.load` opens, for one too large or too mixed for `npz_bytes`."""
    array = np.asarray(values)
    with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)
