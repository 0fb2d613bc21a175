"""Trajectories as arrays, and their bridge to `ase.Atoms`. Units are eV and Å throughout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocdata.errors import OcdataError

if TYPE_CHECKING:
    from ase import Atoms

Array = NDArray[Any]
# What an energy means. "none" is for force-only models, whose energies must not be used.
EnergyKind = Literal["adsorption", "total", "none"]
SUBSURFACE, SURFACE, ADSORBATE = 0, 1, 2
ORGANIC = (1, 6, 7, 8)  # H, C, N and O: what adsorbates are made of, and what the gas references cover
# Above the rounding of VASP's text files (5e-6 Å in OUTCAR), far below any optimiser's step.
SAME_POSITION = 2e-5
# eV. OC20 holds no adsorption energy beyond this, which tells its labels from total energies.
LARGEST_ADSORPTION_ENERGY = 10.0
_PER_FRAME = ("cells", "positions", "energies", "forces", "scf_converged")


def make_atoms(
    numbers: ArrayLike, positions: ArrayLike, cell: ArrayLike, tags: ArrayLike, fixed: ArrayLike
) -> Atoms:
    """A periodic structure. `fixed` is a mask, one flag for each atom."""
    from ase import Atoms
    from ase.constraints import FixAtoms

    indices = np.flatnonzero(np.asarray(fixed))
    constraint = FixAtoms(indices) if len(indices) else None
    return Atoms(numbers=numbers, positions=positions, cell=cell, tags=tags, pbc=True, constraint=constraint)


def fixed_mask(atoms: Atoms) -> Array:
    """Which atoms are held in place. A constraint that holds less than whole atoms is refused."""
    mask = np.zeros(len(atoms), dtype=bool)
    for constraint in atoms.constraints:
        name = type(constraint).__name__
        whole = name == "FixAtoms" or (name in ("FixCartesian", "FixScaled") and np.all(constraint.mask))
        if not whole:
            raise OcdataError(f"The constraint {name} is not supported. Fix whole atoms or leave them free.")
        mask[constraint.index] = True
    return mask


def held_atoms(atoms: Atoms) -> Array:
    """The fixed atoms. With none, as in formats that keep no constraints, those with OC20's tag 0.

    ASE's builders number the layers from the top instead, and give their 0 to the adsorbate.
    """
    fixed, tags = fixed_mask(atoms), atoms.get_tags()
    organic = np.isin(atoms.numbers, ORGANIC)
    adsorbate_is_0 = organic[tags == SUBSURFACE].all() and not organic.all()
    by_layer = adsorbate_is_0 or not organic[tags == ADSORBATE].all()
    if fixed.any() or by_layer or set(tags.tolist()) not in ({0, 1}, {0, 1, 2}):
        return fixed
    return np.asarray(tags == SUBSURFACE)


def wrapped(displacements: Array, cell: Array) -> Array:
    """Displacements [..., 3] moved by whole cell vectors to within half a cell of zero."""
    return displacements - np.rint(displacements @ np.linalg.inv(cell)) @ cell


@dataclass(frozen=True, eq=False)
class Frames:
    """F labelled geometries of the same N atoms."""

    numbers: Array  # [N]
    tags: Array  # [N] SUBSURFACE, SURFACE or ADSORBATE
    fixed: Array  # [N] bool
    cells: Array  # [F, 3, 3]
    positions: Array  # [F, N, 3]
    energies: Array  # [F] at σ → 0; NaN from a force-only model
    forces: Array  # [F, N, 3] raw: those on fixed atoms are not zeroed
    scf_converged: Array  # [F] bool; True for engines with no SCF

    @classmethod
    def of(
        cls,
        atoms: Atoms,
        positions: ArrayLike = (),
        energies: ArrayLike = (),
        forces: ArrayLike = (),
        scf_converged: ArrayLike = True,
        cells: ArrayLike | None = None,
    ) -> Frames:
        """Frames with the elements, tags, constraints and (by default) cell of `atoms`."""
        energies = np.array(energies, dtype=float).reshape(-1)
        count = len(energies)
        cells = np.asarray(atoms.cell.array if cells is None else cells, dtype=float).reshape(-1, 3, 3)
        return cls(
            numbers=atoms.numbers.copy(),
            tags=atoms.get_tags(),
            fixed=fixed_mask(atoms),
            cells=np.broadcast_to(cells, (count, 3, 3)).copy(),
            positions=np.array(positions, dtype=float).reshape(count, len(atoms), 3),
            energies=energies,
            forces=np.array(forces, dtype=float).reshape(count, len(atoms), 3),
            scf_converged=np.broadcast_to(np.asarray(scf_converged, dtype=bool), count).copy(),
        )

    def __len__(self) -> int:
        return len(self.energies)

    def __getitem__(self, chosen: slice | Sequence[int] | Array) -> Frames:
        return replace(self, **{name: getattr(self, name)[chosen] for name in _PER_FRAME})

    def __add__(self, later: Frames) -> Frames:
        return self.joined([self, later])

    @staticmethod
    def joined(parts: Sequence[Frames]) -> Frames:
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_FRAME}
        return replace(parts[0], **columns)

    def stitched(self, restart: Frames) -> Frames:
        """These frames, then those of a restart, less its first if that repeats our last."""
        if len(self) and len(restart):
            moved = wrapped(restart.positions[0] - self.positions[-1], self.cells[-1])
            strained = restart.cells[0] - self.cells[-1]
            if max(np.abs(moved).max(), np.abs(strained).max()) < SAME_POSITION:
                if restart.scf_converged[0] and not self.scf_converged[-1]:
                    return self[:-1] + restart
                return self + restart[1:]
        return self + restart

    def max_forces(self) -> Array:
        """[F] the largest force on a free atom."""
        return np.linalg.norm(self.forces[:, ~self.fixed], axis=2).max(axis=1, initial=0.0)

    def is_relaxed(self, fmax: float) -> bool:
        """Whether the last frame's forces are trustworthy, and below `fmax` on every free atom."""
        return bool(self.scf_converged[-1] and self[-1:].max_forces()[0] < fmax)

    def atoms(self, index: int = -1) -> Atoms:
        """One frame's geometry, tags and constraints."""
        return make_atoms(self.numbers, self.positions[index], self.cells[index], self.tags, self.fixed)

    def labelled_atoms(self, index: int = -1) -> Atoms:
        """One frame, with its energy and raw forces attached."""
        from ase.calculators.singlepoint import SinglePointCalculator

        atoms = self.atoms(index)
        energy = float(self.energies[index])
        atoms.calc = SinglePointCalculator(
            atoms, energy=None if np.isnan(energy) else energy, forces=self.forces[index]
        )
        return atoms

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
