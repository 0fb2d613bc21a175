"""Telling relaxed structures apart, and saying where the adsorbate ended up."""

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.geometry import get_distances

from ocdata.frames import ADSORBATE, Array, Frames

_SAME_ENERGY = 0.02  # eV
_SAME_DISTANCE = 0.2  # Å
_NEIGHBOURS = 12  # for each adsorbate atom; it reaches the second layer, where fcc and hcp differ
_BONDED = 1.25  # times the sum of covalent radii
_BESIDE_SHORTEST = 1.2  # times the atom's shortest bond, so that a leaning bridge is no hollow


def is_same_minimum(one: Frames, other: Frames) -> bool:
    """Whether two relaxations of one adsorbate on one slab end alike, up to the symmetry of both."""
    if abs(one.energies[-1] - other.energies[-1]) > _SAME_ENERGY:
        return False
    return bool(np.abs(_fingerprint(one) - _fingerprint(other)).max() < _SAME_DISTANCE)


def final_site(frames: Frames) -> str:
    """Such as "C on Cu-Pd, O on Cu": each adsorbate atom that is bonded to the slab, with its partners."""
    molecule, slab, vectors = _vectors(frames)
    ratios = np.linalg.norm(vectors, axis=2) / (covalent_radii[molecule][:, None] + covalent_radii[slab])
    bonded = ratios < np.minimum(_BONDED, _BESIDE_SHORTEST * ratios.min(axis=1, keepdims=True))
    contacts = [
        f"{chemical_symbols[number]} on {'-'.join(sorted(chemical_symbols[other] for other in slab[row]))}"
        + _stacking(around, row)
        for number, row, around in zip(molecule, bonded, vectors, strict=True)
        if row.any()
    ]
    return ", ".join(contacts) or "physisorbed"


def _stacking(around: Array, bonded: Array) -> str:
    """For a hollow of three close-packed atoms, whether another of those `around` [N, 3] lies under it."""
    corners = around[bonded]
    sides = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=1)
    if len(corners) != 3 or sides.max() > 1.12 * sides.min():
        return ""
    normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    apex = corners.mean(axis=0) - np.sign(normal[2]) * normal / np.linalg.norm(normal) * 0.816 * sides.mean()
    return " (hcp)" if np.linalg.norm(around - apex, axis=1).min() < 0.3 * sides.mean() else " (fcc)"


def _vectors(frames: Frames) -> tuple[Array, Array, Array]:
    """The numbers of the adsorbate [M] and of the slab [N], and the last vectors between them [M, N, 3]."""
    adsorbate, positions = frames.tags == ADSORBATE, frames.positions[-1]
    vectors, _ = get_distances(positions[adsorbate], positions[~adsorbate], frames.cells[-1], pbc=True)
    return frames.numbers[adsorbate], frames.numbers[~adsorbate], vectors


def _fingerprint(frames: Frames) -> Array:
    """The shortest distances between each element of the adsorbate and each of the slab."""
    molecule, slab, vectors = _vectors(frames)
    distances = np.linalg.norm(vectors, axis=2)
    blocks = (distances[molecule == a][:, slab == b] for a in np.unique(molecule) for b in np.unique(slab))
    return np.concatenate([np.sort(block, axis=None)[: _NEIGHBOURS * len(block)] for block in blocks])
