"""The systems of a campaign, in numbered immutable batches."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson

from ocdata.archives import npz_bytes
from ocdata.errors import OcdataError, unknown
from ocdata.files import publish, visible_names
from ocdata.frames import Array, fixed_mask, make_atoms
from ocdata.structures.system import System, SystemInfo

BATCH_SIZE = 1000
_GEOMETRY = ("numbers", "positions", "tags", "fixed", "cells")


class SystemStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def infos(self) -> Iterator[SystemInfo]:
        """Every system's description, in the order they were added. No geometry is read."""
        for path in self._batches():
            yield from _infos(path)

    def select(self, wanted: Callable[[SystemInfo], object] = lambda _: True) -> Iterator[System]:
        """The wanted systems with their geometry, one batch in memory at a time."""
        for path in self._batches():
            geometry, end = None, 0
            for index, info in enumerate(_infos(path)):
                rows = slice(end, end := end + info.natoms)
                if wanted(info):
                    numbers, positions, tags, fixed, cells = geometry = geometry or _read(path, _GEOMETRY)
                    atoms = make_atoms(numbers[rows], positions[rows], cells[index], tags[rows], fixed[rows])
                    yield System(info, atoms)

    def find(self, name: str) -> System:
        """The system whose id is `name`, or begins with it, or whose integer sid it is."""
        prefix = f"sys-{name.lower().removeprefix('sys-')}"
        ids = [info.id for info in self.infos() if info.id.startswith(prefix) or str(info.sid) == name]
        if len(ids) > 1:
            raise OcdataError(f"{len(ids):,} systems begin with {name!r}. Give more of the id.")
        if not ids:
            raise unknown("system", name, (info.id for info in self.infos() if info.id[:5] == prefix[:5]))
        return next(self.select(lambda info: info.id == ids[0]))

    def append(self, systems: Sequence[System]) -> None:
        structures = [system.atoms for system in systems]
        infos = [system.info._replace(natoms=len(system.atoms)) for system in systems]
        table = orjson.dumps(dict(zip(SystemInfo._fields, zip(*infos, strict=True), strict=True)))
        arrays = {
            "table": np.frombuffer(table, np.uint8),
            "numbers": np.concatenate([atoms.numbers for atoms in structures]).astype(np.uint8),
            "positions": np.concatenate([atoms.positions for atoms in structures]),
            "tags": np.concatenate([atoms.get_tags() for atoms in structures]).astype(np.uint8),
            "fixed": np.concatenate([fixed_mask(atoms) for atoms in structures]),
            "cells": np.array([atoms.cell.array for atoms in structures]),
        }
        number = max((int(path.stem) + 1 for path in self._batches()), default=0)
        if not publish(self.folder / f"{number:06d}.npz", npz_bytes(arrays, compressed=True)):
            raise OcdataError(
                f"Another command is adding systems to {self.folder}. Run this one again after it."
            )

    def _batches(self) -> list[Path]:
        names = sorted(visible_names(self.folder))
        return [self.folder / name for name in names if name.endswith(".npz") and name[:-4].isdigit()]


def _read(path: Path, names: Sequence[str]) -> list[Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in names]
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, NotImplementedError) as error:
        raise OcdataError(f"{path} is corrupt ({error}). Restore it from a copy.") from None


def _infos(path: Path) -> list[SystemInfo]:
    columns = orjson.loads(_read(path, ["table"])[0].tobytes())
    columns["miller"] = [miller and tuple(miller) for miller in columns["miller"]]
    return list(map(SystemInfo._make, zip(*(columns[name] for name in SystemInfo._fields), strict=True)))
