"""Adsorption sites by CatKit's method, on the exposed atoms and under the surface's own symmetry."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from ase.data import chemical_symbols, covalent_radii

from ocdata.frames import Array
from ocdata.structures.lattice import into_cell, steady_round, with_images
from ocdata.structures.mesh import polygons
from ocdata.structures.motif import Motif
from ocdata.structures.tags import near_top, upper_half

UP = np.array([0.0, 0.0, 1.0])
PROBE_RADIUS = 0.7  # Å, between the covalent radii of C and O
# Neighbours that rise more steeply than this on every side bury an atom. fcc(110) buries its second row at
# 30°, or 25° once relaxed. The terrace of fcc(211) rises at 17° from its corner row, which stays exposed.
BURYING_SLOPE = np.tan(np.radians(22))
SAME_SITE = 0.2  # Å
_SAME_CIRCLE = 0.3  # Å between the circumcentres of the triangles that make one hollow
_ACUTE = 0.03  # the cosine of 88°: a right triangle has no hollow, with noise or without
_KEY_STEPS = 2000


class Site(NamedTuple):
    position: Array  # [3] the middle of its atoms
    normal: Array  # [3] the way out of the surface there
    elements: tuple[str, ...]  # of its atoms
    key: tuple[int, ...] = ()  # names it for ever on its slab

    @property
    def coordination(self) -> int:
        return len(self.elements)

    @property
    def label(self) -> str:
        kind = {1: "top", 2: "bridge"}.get(self.coordination, "hollow")
        return f"{kind} {'-'.join(self.elements)}"


def exposed_atoms(motif: Motif, among: Array | None = None) -> Array:
    """The indices of the atoms that an adsorbate can reach from above."""
    numbers, positions = motif.numbers, motif.positions
    upper = (upper_half(numbers, positions) | near_top(positions, 2.0)) if among is None else among
    upper = np.flatnonzero(upper)
    radii = covalent_radii[numbers]
    images, owners = with_images(positions, motif.vectors, 2.5 * radii.max() + PROBE_RADIUS)
    high = images[:, 2] > positions[upper, 2].min() - 2
    images, owners = images[high], owners[high]
    homed = positions[upper] - np.floor(positions[upper, :2] @ motif.inverse) @ motif.vectors
    x, y, rise = (images - homed[:, None]).transpose(2, 0, 1)
    across = np.hypot(x, y)

    # A probe that comes straight down must get within bonding distance before another atom stops it.
    chord = (radii[owners] + PROBE_RADIUS) ** 2 - across**2
    rest = np.where(chord > 0, rise + np.sqrt(np.abs(chord)), -np.inf).max(axis=1)
    reachable = np.zeros(len(numbers), bool)
    reachable[upper] = rest < 1.15 * (radii[upper] + PROBE_RADIUS)

    covers = reachable[owners] & (rise > BURYING_SLOPE * across + 1e-3)
    covers &= across < 1.25 * (radii[owners] + radii[upper, None])
    for row in np.flatnonzero(reachable[upper] & (covers.sum(axis=1) > 1)).tolist():
        bearings = np.sort(np.arctan2(y[row, covers[row]], x[row, covers[row]]))
        opening = max(np.diff(bearings).max(), 2 * np.pi + bearings[0] - bearings[-1])
        reachable[upper[row]] = opening > np.radians(190)
    return np.flatnonzero(reachable) if reachable.any() else upper[positions[upper, 2].argmax(), None]


def site_atoms(motif: Motif, exposed: Array) -> tuple[Array, Array, list[list[int]]]:
    """Atoms' positions and numbers, and the groups of them that make tops, bridges and hollows."""
    points, owners, faces = polygons(motif.positions[exposed], motif.plane, _SAME_CIRCLE)
    edges = {tuple(sorted(edge)) for face in faces for edge in itertools.pairwise([*face, face[0]])}
    triangles = np.array([face for face in faces if len(face) == 3], int).reshape(-1, 3)
    sides = points[triangles[:, [1, 2, 0]]] - points[triangles]
    sides /= np.linalg.norm(sides, axis=2, keepdims=True)
    acute = (-(sides * sides[:, [2, 0, 1]]).sum(axis=2) > _ACUTE).all(axis=1)
    tops = np.unique(owners, return_index=True)[1][:, None].tolist()
    hollows = triangles[acute].tolist() + [face for face in faces if len(face) > 3]
    return points, motif.numbers[exposed[owners]], [*tops, *map(list, edges), *hollows]


@dataclass(frozen=True, eq=False)
class SiteMap:
    """Every site in one repeating unit of a surface."""

    motif: Motif
    exposed: Array  # indices of the motif's atoms
    positions: Array  # [S, 3]
    normals: Array  # [S, 3]
    numbers: list[Array]  # of each site's atoms

    @classmethod
    def of(
        cls, motif: Motif, method: Literal["builtin", "catkit"] = "builtin", among: Array | None = None
    ) -> "SiteMap":
        """`among` is a mask of the slab's atoms that may carry a site."""
        exposed = exposed_atoms(motif, None if among is None else among[motif.originals])
        if method == "catkit":
            from ocdata.structures.catkit_sites import catkit_site_atoms

            points, numbers, groups = catkit_site_atoms(motif, exposed)
        else:
            points, numbers, groups = site_atoms(motif, exposed)
        centres, normals, members = [], [], []
        for _, same_size in itertools.groupby(sorted(groups, key=len), key=len):
            indices = np.array(list(same_size))
            centres.append(points[indices].mean(axis=1))
            normals.append(_normals(points[indices] - centres[-1][:, None]))
            members += list(numbers[indices])
        positions = np.concatenate(centres)
        positions[:, :2] = into_cell(positions[:, :2] @ motif.inverse) @ motif.plane
        sizes = np.array([len(member) for member in members])
        keys = np.column_stack([sizes, steady_round(-positions[:, 2], 1e-3), _keys(motif, positions)])
        order = np.lexsort(keys.T[::-1])
        kept = order[_firsts(motif, positions[order, :2], positions[None, order, :2], sizes[order])]
        return cls(motif, exposed, positions[kept], np.concatenate(normals)[kept], [members[i] for i in kept])

    @cached_property
    def distinct(self) -> list[Site]:
        """One site of each kind: tops, then bridges, then hollows, the highest first."""
        xy = self.positions[:, :2]
        sizes = np.array([len(numbers) for numbers in self.numbers])
        firsts = np.flatnonzero(_firsts(self.motif, xy, self.motif.images(xy), sizes))
        return self._sites(firsts, self.positions[firsts])

    def pairs(self, ordered: bool) -> list[tuple[Site, Site]]:
        """The distinct pairs of neighbouring sites. If `ordered`, a pair and its reverse are two."""
        if ordered not in self._pairs:
            self._pairs[ordered] = self._find_pairs(ordered)
        return self._pairs[ordered]

    @cached_property
    def _pairs(self) -> dict[bool, list[tuple[Site, Site]]]:
        return {}

    def _find_pairs(self, ordered: bool) -> list[tuple[Site, Site]]:
        motif = self.motif
        points, owners, faces = polygons(self.positions, motif.plane, SAME_SITE / 2)
        i, j = np.array([pair for face in faces for pair in itertools.permutations(face, 2)]).T
        steps = points[j] - points[i]
        cells = np.rint(
            (self.positions[owners[i]] + steps - self.positions[owners[j]])[:, :2] @ motif.inverse
        )
        table, once = np.unique(np.column_stack([owners[i], owners[j], cells]), axis=0, return_index=True)
        first, second, steps = table[:, 0].astype(int), table[:, 1].astype(int), steps[once]

        middles, halves = self.positions[first, :2] + steps[:, :2] / 2, steps[:, :2] / 2
        later, operation, earlier = _repeats(motif, middles, motif.images(middles))
        turned = np.einsum("ni,nij->nj", halves[earlier], motif.operations[0][operation])
        kept = np.ones(len(first), bool)
        for sign in (1,) if ordered else (1, -1):
            kept[later[np.linalg.norm(halves[later] - sign * turned, axis=1) < SAME_SITE / 2]] = False
        starts = self.positions[first[kept]]
        ends = self._sites(second[kept], starts + steps[kept])
        return list(zip(self._sites(first[kept], starts), ends, strict=True))

    def _sites(self, indices: Array, positions: Array) -> list[Site]:
        return [
            Site(position, self.normals[i], _symbols(self.numbers[i].tolist()), (len(self.numbers[i]), *key))
            for i, position, key in zip(
                indices, positions, _keys(self.motif, positions).tolist(), strict=True
            )
        ]


def _symbols(numbers: Sequence[int]) -> tuple[str, ...]:
    return tuple(sorted(chemical_symbols[number] for number in numbers))


def _keys(motif: Motif, positions: Array) -> Array:
    return steady_round(positions[:, :2] @ motif.inverse, 1 / _KEY_STEPS)


def _repeats(motif: Motif, xy: Array, images: Array) -> tuple[Array, Array, Array]:
    """The (i, g, j), with j before i, for which `xy` [S, 2] at i and `images` [G, S, 2] at g, j coincide."""
    from scipy.spatial import KDTree

    points, others = (into_cell(each.reshape(-1, 2) @ motif.inverse) for each in (xy, images))
    reach = SAME_SITE * np.linalg.norm(motif.inverse, axis=0).max() + 1e-6
    near = KDTree(points, boxsize=1).sparse_distance_matrix(
        KDTree(others, boxsize=1), reach, np.inf, output_type="ndarray"
    )
    i, (g, j) = near["i"], np.divmod(near["j"], len(xy))
    same = (j < i) & ((motif.shortest(xy[i] - images[g, j]) ** 2).sum(axis=1) < SAME_SITE**2)
    return i[same], g[same], j[same]


def _firsts(motif: Motif, xy: Array, images: Array, sizes: Array) -> Array:
    """Which sites have no image [G, S, 2] of an earlier site of their size on them."""
    later, _, earlier = _repeats(motif, xy, images)
    return np.bincount(later[sizes[later] == sizes[earlier]], minlength=len(xy)) == 0


def _normals(corners: Array) -> Array:
    """For groups [S, n, 3] about their middles, the normal of the least steep plane that fits them best."""
    xy, z = corners[..., :2], corners[..., 2:]
    across = xy.transpose(0, 2, 1)
    slopes = np.linalg.solve(across @ xy + 1e-4 * np.eye(2), across @ z)[..., 0]
    normals = np.column_stack([-slopes, np.ones(len(corners))])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
