"""Users' own slabs: doped, relaxed, tilted, untagged, or lying across the side of their cell."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.frames import ADSORBATE, SUBSURFACE, SURFACE, Array, held_atoms, make_atoms
from ocdata.structures.lattice import into_cell, reduce_plane, steady_round, upright_frame, widest_gap
from ocdata.structures.motif import Motif
from ocdata.structures.own_bulks import empty_widths
from ocdata.structures.reading import check_atoms, check_no_overlap
from ocdata.structures.settings import SamplingSettings
from ocdata.structures.sites import Site, SiteMap, exposed_atoms
from ocdata.structures.slabs import Slab
from ocdata.structures.standardize import composition_of
from ocdata.structures.tags import near_top

if TYPE_CHECKING:
    from ase import Atoms

MAX_ATOMS = 1000
LEAST_VACUUM = 5.0  # Å
# Å. A 2×2 cell or larger is a chosen coverage, and is kept. A 1×1 cell is only a pattern, and is tiled.
NARROWEST_KEPT = 4.5


class _Upright(NamedTuple):
    positions: Array  # in one piece, the normal along +z
    vectors: Array  # [2, 3] reduced
    frame: Array  # the rotation that was applied to the file's coordinates


def prepare_slab(atoms: Atoms, name: str = "slab", settings: SamplingSettings | None = None) -> Slab:
    """Stand a slab upright under enough vacuum. Its atoms keep their order, distances and constraints."""
    settings = settings or SamplingSettings()
    positions, vectors, _ = _stand_upright(atoms, name)
    positions[:, 2] += settings.vacuum / 2 - positions[:, 2].min()
    positions[:, :2] = into_cell(positions[:, :2] @ np.linalg.inv(vectors[:, :2])) @ vectors[:, :2]
    tags = _tags(atoms, positions, vectors, settings.surface_depth)
    shape = steady_round(np.vstack([vectors, positions]), 1e-4).tolist()
    return Slab(
        key=digest(atoms.numbers.tolist(), tags.tolist(), shape),
        numbers=atoms.numbers.copy(),
        positions=positions,
        tags=tags,
        vectors=vectors,
        settings=settings,
        composition=composition_of(atoms),
        formula=atoms.get_chemical_formula("metal"),
        min_width=settings.min_width if math.hypot(*vectors[0]) < NARROWEST_KEPT else 0.0,
        source=name,
    )


def list_sites(atoms: Atoms, name: str = "slab", settings: SamplingSettings | None = None) -> list[Site]:
    """The distinct sites of a slab, in the coordinates that it came in."""
    positions, vectors, frame = _stand_upright(atoms, name)
    motif = Motif.of(atoms.numbers, positions, vectors[:, :2])
    sites = SiteMap.of(motif, (settings or SamplingSettings()).sites).distinct
    return [site._replace(position=frame @ site.position, normal=frame @ site.normal) for site in sites]


def _stand_upright(atoms: Atoms, name: str) -> _Upright:
    check_atoms(atoms, name, MAX_ATOMS)
    try:
        held = held_atoms(atoms)
    except OcdataError as error:
        raise OcdataError(f"{name}: {error}") from None
    cell = _periodic_cell(atoms, name)
    check_no_overlap(make_atoms(atoms.numbers, atoms.positions, cell, 0, []), name)
    empty = empty_widths(atoms.positions, cell)
    if empty.max() < LEAST_VACUUM:
        raise OcdataError(
            f"{name} has no vacuum (its widest gap is {empty.max():.1f} Å), so it is not a slab. "
            "Give a bulk with --bulk."
        )
    axis = 2 if empty[2] >= LEAST_VACUUM and empty[2] > empty.max() - 1 else int(empty.argmax())
    if np.delete(empty, axis).max() > 2 * LEAST_VACUUM:
        raise OcdataError(f"{name} has vacuum on more than two sides, so it is not a slab. Check its cell.")

    climbs = atoms.positions @ np.linalg.inv(cell)[:, axis]
    bottom, gap = widest_gap(climbs)
    wraps = np.floor(climbs - bottom + gap / 2)
    positions = atoms.positions - np.outer(wraps - wraps[(climbs - wraps).argmax()], cell[axis])
    a, b = np.delete(cell, axis, axis=0)
    heights = positions @ np.cross(a, b) / np.linalg.norm(np.cross(a, b))
    # The adsorbate goes on the side that is free to relax, or else where the cell vector points.
    lead = heights[~held].mean() - heights[held].mean() if held.any() and not held.all() else 0.0
    if (lead if abs(lead) > 0.5 else np.cross(a, b) @ cell[axis]) < 0:
        a, b = b, a
    vectors = reduce_plane(np.array([a, b])) @ [a, b]
    frame = upright_frame(*vectors)
    positions, vectors = positions @ frame, vectors @ frame
    vectors[0, 1:] = vectors[1, 2] = 0
    _refuse_adsorbate(atoms, positions, name)
    return _Upright(positions, vectors, frame)


def _periodic_cell(atoms: Atoms, name: str) -> Array:
    """The cell, with vacuum added along a side that is missing or not periodic."""
    present = atoms.cell.lengths() > 1e-6
    if atoms.pbc.sum() == 2:
        present &= atoms.pbc
    cell = atoms.cell.array * present[:, None]
    if present.sum() == 2:
        normal = np.cross(*cell[present])
        normal *= -1 if normal @ (atoms.cell.array[~present][0] + 1e-9 * ~present) < 0 else 1
        if length := np.linalg.norm(normal):
            cell[~present] = normal / length * (np.ptp(atoms.positions @ normal) / length + 30)
    if abs(np.linalg.det(cell)) < 1e-6:
        raise OcdataError(f"{name} has no cell, so it is not a slab. Save it as POSCAR, CIF or extended XYZ.")
    return cell


def _refuse_adsorbate(atoms: Atoms, positions: Array, name: str) -> None:
    tags, heights = atoms.get_tags(), positions[:, 2]
    if (
        set(tags.tolist()) == {0, 1, 2}
        and heights[tags == ADSORBATE].mean() > heights[tags == SURFACE].mean()
    ):
        raise OcdataError(
            f"{name} already carries an adsorbate (atoms with tag 2). Remove it, or tag it 1 to keep it."
        )


def _tags(atoms: Atoms, positions: Array, vectors: Array, depth: float) -> Array:
    """From the constraints; else from OC20's tags; else the top layer and whatever else is exposed."""
    fixed = held_atoms(atoms)
    if not fixed.any():
        fixed = ~near_top(positions, depth)
        fixed[exposed_atoms(Motif(atoms.numbers, positions, vectors[:, :2], np.arange(len(atoms))))] = False
    return np.where(fixed, SUBSURFACE, SURFACE)
