"""One calculation as a file reports it, before it has a place in a campaign."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.calculations.task import Kind, Task
from ocdata.dataset.spool import Spool
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.frames import Array, Frames, wrapped

MAX_ATOMS = 5000
# Å. Above what text files round away, and below any change that matters.
SAME = 1e-3


@dataclass(frozen=True, eq=False)
class Run:
    paths: tuple[Path, ...]  # more than one after restarts are stitched
    source: str  # the name that the campaign keeps
    level: Level
    kind: Kind
    ends: Frames  # the first frame and the last
    count: int
    load: Callable[[], Frames]  # all frames; a large import keeps them on the disk meanwhile
    mesh: str = ""  # its k-points, where the file says
    cut: bool = False  # the program had not ended, so more may follow
    owns_folder: bool = False  # as with VASP, whose folder holds one calculation
    task: Task | None = None  # from a folder of `ocdata inputs`
    labels: dict[str, Any] = field(default_factory=dict)  # system_id, bulk_id and so on, where a file says

    @classmethod
    def of(cls, path: Path, source: str, level: Level, kind: Kind, frames: Frames, **rest: Any) -> "Run":
        check_frames(frames, path)
        return cls((path,), source, level, kind, frames[[0, -1]], len(frames), _Held(frames), **rest)

    @property
    def name(self) -> str:
        return str(self.paths[0]) + (f" ({self.labels['part']})" if "part" in self.labels else "")

    @property
    def cell(self) -> Array:
        return np.asarray(self.ends.cells[0])

    def set_aside(self, spool: Spool | None) -> "Run":
        """With its frames in the spool, if there is one and they are still in memory."""
        return replace(self, load=spool(self.load())) if spool and isinstance(self.load, _Held) else self

    def ends_below(self, force: float) -> bool:
        return bool(self.ends.scf_converged[-1] and self.ends.max_forces()[-1] <= force)


@dataclass(frozen=True)
class _Held:
    frames: Frames

    def __call__(self) -> Frames:
        return self.frames


def check_frames(frames: Frames, path: Path) -> None:
    if not 0 < len(frames.numbers) <= MAX_ATOMS:
        raise OcdataError(
            f"{path} has {len(frames.numbers):,} atoms. A structure may have 1 to {MAX_ATOMS:,}."
        )
    if frames.numbers.min() < 1 or frames.numbers.max() > 118:
        raise OcdataError(f"{path} has an atom that is no element. Remove dummy atoms.")
    for name in ("cells", "positions", "energies", "forces"):
        if not (np.abs(getattr(frames, name)) < 1e9).all():
            raise OcdataError(f"{path} has {name} that are not finite numbers. Remove those frames.")
    cell = frames.cells[0]
    if abs(np.linalg.det(cell)) < 1 or 1 / np.linalg.norm(np.linalg.inv(cell), axis=0).max() < 1:
        raise OcdataError(f"{path} has no three-dimensional cell. Save it with its cell, in Å.")
    if not same_cell(frames.cells, cell):
        raise OcdataError(f"{path} changes its cell, as a bulk does. Import slabs, adslabs and molecules.")


def same_cell(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max() < SAME)


def gaps(positions: Array, others: Array, cell: Array) -> Array:
    """How far the farthest atom of `positions` [N, 3] is from its place in each of `others` [..., N, 3]."""
    return np.asarray(np.linalg.norm(wrapped(others - positions, cell), axis=-1).max(axis=-1))
