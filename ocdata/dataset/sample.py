"""One entry of a dataset, as every reader returns it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ocdata.frames import Array, make_atoms

if TYPE_CHECKING:
    from ase import Atoms


@dataclass(slots=True, eq=False)
class Sample:
    """Labels are None where the task has none, or where they are withheld."""

    numbers: Array  # [N]
    positions: Array  # [N, 3]; for IS2RE, the initial ones
    cell: Array  # [3, 3]
    tags: Array  # [N]
    fixed: Array  # [N] bool
    sid: int = 0
    fid: int = 0
    energy: float | None = None  # S2EF: of this frame. IS2RE: of the relaxed structure
    forces: Array | None = None  # [N, 3] raw, S2EF only
    relaxed_positions: Array | None = None  # [N, 3] IS2RE only
    initial_energy: float | None = None  # IS2RE only

    def atoms(self, positions: Array | None = None) -> Atoms:
        """The structure with its tags and constraints, at its own positions or at others."""
        positions = self.positions if positions is None else positions
        return make_atoms(self.numbers, positions, self.cell, self.tags, self.fixed)
