"""Users' own bulks."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.structures.bulks import Bulk, find_bulk, shipped_bulks
from ocdata.structures.lattice import widest_gap
from ocdata.structures.reading import check_atoms, check_no_overlap, is_generic, read_structures
from ocdata.structures.standardize import standardize

if TYPE_CHECKING:
    from ase import Atoms

MAX_ATOMS = 500
# Å. The layers of layered crystals are nearer than this, and a slab's images are farther.
VACUUM = 6.0


def make_bulk(atoms: Atoms, identity: str, source: str = "own") -> Bulk:
    """Check a crystal, in any cell, and bring it to its standard form."""
    check_atoms(atoms, identity, MAX_ATOMS)
    if atoms.cell.rank < 3 or abs(np.linalg.det(atoms.cell.array)) < 1e-6:
        raise OcdataError(
            f"{identity} has no three-dimensional cell, so it is not a bulk. "
            "Give a slab with --slab, or a molecule with --adsorbate."
        )
    atoms = atoms.copy()
    atoms.pbc = True
    check_no_overlap(atoms, identity)
    reduced = atoms.cell.minkowski_reduce()[0].array
    # A few shipped bulks are sheets far apart, and must still be accepted when they are relaxed again.
    if (gap := empty_widths(atoms.positions, reduced).max()) > VACUUM and identity not in shipped_bulks():
        raise OcdataError(
            f"{identity} has {gap:.1f} Å of vacuum, so it is not a bulk. Give a slab with --slab."
        )
    return standardize(atoms, identity, source)


def empty_widths(positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """For each cell vector, the thickness in Å of the widest empty layer that the other two span."""
    reciprocal = np.linalg.inv(cell)
    return np.array([widest_gap(positions @ axis)[1] / np.linalg.norm(axis) for axis in reciprocal.T])


def read_bulks(path: Path) -> list[Bulk]:
    """The bulks in a file. One takes the file's name as its id; several, or a POSCAR's, go by formula."""
    structures = read_structures(path)
    names = [f"{path}@{number}" for number in range(len(structures))] if structures[1:] else [str(path)]
    bulks = [make_bulk(atoms, name, path.name) for atoms, name in zip(structures, names, strict=True)]
    if len(bulks) == 1 and not is_generic(path):
        return [replace(bulks[0], id=path.stem)]
    return [
        replace(bulk, id=f"{bulk.formula}-{digest(replace(bulk, id='').key, length=6)}") for bulk in bulks
    ]


def names_a_file(name: str) -> bool:
    """Whether a name was meant as a path. Ids have no dot or slash."""
    return Path(name).is_file() or "/" in name or "." in name


def get_bulk(name: str | Path) -> Bulk:
    """A shipped bulk by its id, or the one in a file."""
    if not names_a_file(str(name)):
        return find_bulk(str(name), [shipped_bulks()])
    first, *others = read_bulks(Path(name))
    if others:
        raise OcdataError(f"{name} holds {len(others) + 1} bulks. Give a file with one.")
    return first
