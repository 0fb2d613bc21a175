"""What one structure says of itself: whether it is a molecule or a slab, and which atoms are adsorbed."""

from collections import Counter
from functools import cache

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from ocdata.dataset.anomalies import bond_ratios
from ocdata.files import digest
from ocdata.frames import ADSORBATE, ORGANIC, SUBSURFACE, SURFACE, Array, Frames
from ocdata.structures.adsorbates import shipped_adsorbates
from ocdata.structures.molecules import BOND, MAX_ATOMS
from ocdata.structures.tags import near_top

_VACUUM = 4.0  # Å, more than the gap between the layers of any crystal


class Ambiguous(Exception):
    """The adsorbate cannot be told from the slab without a bare partner."""


def formula(numbers: Array) -> str:
    return str(Atoms(numbers).get_chemical_formula())


def _across(frames: Frames) -> tuple[Array, Array]:
    """Along each cell vector: the width of the widest gap, and [N, 3] each atom's height above it."""
    inverse = np.linalg.inv(frames.cells[0])
    scaled, spacing = frames.positions[0] @ inverse % 1.0, 1 / np.linalg.norm(inverse, axis=0)
    ordered = np.sort(scaled, axis=0)
    below = np.diff(ordered, axis=0, prepend=ordered[-1:] - 1)
    return below.max(axis=0) * spacing, (scaled - ordered[below.argmax(axis=0), range(3)]) % 1.0 * spacing


def vacuum_directions(frames: Frames) -> int:
    """0 for a bulk, 1 for a slab, 3 for a molecule."""
    return int((_across(frames)[0] > _VACUUM).sum())


def tagged_adsorbate(frames: Frames) -> Array | None:
    """The atoms tagged 2, if the tags are OC20's.

    ASE's builders number the layers from the top and give the adsorbate 0. So their 0 is free, or absent.
    """
    tags, fixed = frames.tags, frames.fixed
    adsorbate, deep = tags == ADSORBATE, tags == SUBSURFACE
    if tags.min() < 0 or tags.max() != ADSORBATE or not deep.any() or fixed[adsorbate].any():
        return None
    if fixed.any():
        return adsorbate if fixed[deep].all() else None
    organic = np.isin(frames.numbers, ORGANIC)
    return adsorbate if organic[adsorbate].all() and not organic[deep].all() else None


def evident_adsorbate(frames: Frames) -> Array | None:
    """The free H, C, N and O atoms that cannot belong to the slab; None if there are none."""
    numbers, fixed = frames.numbers, frames.fixed
    organic = np.isin(numbers, ORGANIC)
    if not organic.any():
        return None
    bonded = _bonds(frames)
    if fixed.any():
        in_slab = np.isin(numbers, numbers[fixed])
    else:  # the slab's elements are those that reach its middle
        widths, heights = _across(frames)
        height = heights[:, widths.argmax()]
        body = height[~organic] if not organic.all() else height
        middle = np.abs(height - (body.min() + body.max()) / 2) <= max(np.ptp(body) / 2 - 0.2, 0.2)
        in_slab = ~organic | np.isin(numbers, numbers[middle])
    adsorbate = organic & ~in_slab
    if not adsorbate.any():
        return None
    if bonded[adsorbate][:, organic & in_slab & ~fixed].any():
        raise Ambiguous(f"{formula(numbers[adsorbate])} is bonded to an element that the slab has too")
    if adsorbate.sum() > MAX_ATOMS:
        raise Ambiguous(f"{formula(numbers[adsorbate])} is too large for an adsorbate")
    return adsorbate


def is_evidently_bare(frames: Frames) -> bool:
    """Whether no H, C, N or O can be adsorbed: there is none free, or they keep the fixed part's ratio."""
    numbers, fixed = frames.numbers, frames.fixed
    if not np.isin(numbers[~fixed], ORGANIC).any():
        return True
    whole, part = Counter(numbers.tolist()), Counter(numbers[fixed].tolist())
    return bool(fixed.any()) and all(part[z] * len(numbers) == n * fixed.sum() for z, n in whole.items())


def tags_for(frames: Frames, adsorbate: Array, depth: float) -> Array:
    """Fixed atoms are the subsurface. With none fixed, the surface is the `depth` Å under the adsorbate."""
    surface = ~frames.fixed
    if not frames.fixed.any():
        widths, heights = _across(frames)
        height = heights[:, widths.argmax()]
        if adsorbate.any() and height[adsorbate].mean() < height[~adsorbate].mean():
            height = -height
        surface[~adsorbate] = near_top(np.outer(height[~adsorbate], [0, 0, 1]), depth)
    return np.where(adsorbate, ADSORBATE, np.where(surface, SURFACE, SUBSURFACE))


def adsorbate_name(frames: Frames) -> str:
    """The shipped adsorbate with the same bonds, or else the formula. The binding atom decides a tie."""
    adsorbate = frames.tags == ADSORBATE
    numbers = frames.numbers[adsorbate]
    ratios = _length_ratios(frames)[adsorbate]
    colours = _colours(numbers, ratios[:, adsorbate] < BOND)
    nearest = colours[int(ratios[:, ~adsorbate].min(axis=1, initial=np.inf).argmin())]
    candidates = _shipped_graphs().get(tuple(sorted(colours)), [])
    bound = [name for name, binding in candidates if nearest in binding]
    return next(iter(bound or [name for name, _ in candidates]), formula(numbers))


def _length_ratios(frames: Frames) -> Array:
    return bond_ratios(frames.numbers, frames.positions[0], frames.cells[0], 0.0, 2.0)


def _bonds(frames: Frames) -> Array:
    return _length_ratios(frames) < BOND


def _colours(numbers: Array, bonded: Array) -> list[str]:
    """A name for each atom that depends on the molecule around it, and not on the order of the atoms."""
    colours = [str(z) for z in numbers]
    for _ in range(4):
        colours = [
            digest(colour, sorted(colours[j] for j in np.flatnonzero(row)))
            for colour, row in zip(colours, bonded, strict=True)
        ]
    return colours


@cache
def _shipped_graphs() -> dict[tuple[str, ...], list[tuple[str, set[str]]]]:
    graphs: dict[tuple[str, ...], list[tuple[str, set[str]]]] = {}
    for adsorbate in shipped_adsorbates():
        radii, positions = covalent_radii[adsorbate.numbers], adsorbate.positions
        ratios = np.linalg.norm(positions - positions[:, None], axis=2) / (radii + radii[:, None])
        colours = _colours(adsorbate.numbers, (ratios > 0) & (ratios < BOND))
        binding = {colours[index] for index in adsorbate.binding}
        graphs.setdefault(tuple(sorted(colours)), []).append((adsorbate.name, binding))
    return graphs
