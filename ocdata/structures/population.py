"""All that a campaign can draw from, once its filters are applied. Surfaces are built only when asked for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from ase.data import chemical_symbols
from more_itertools import always_iterable

from ocdata.errors import OcdataError, unknown
from ocdata.structures.adsorbates import Adsorbate
from ocdata.structures.bulks import Bulk, BulkTable
from ocdata.structures.settings import SamplingSettings
from ocdata.structures.slabs import Slab, build_slab, width_for
from ocdata.structures.surfaces import Surface, list_surfaces, slab_sizes

_KINDS = ("one element", "two elements", "three or more elements")


def element_symbols(names: Sequence[str]) -> tuple[str, ...]:
    """Element symbols in their proper case and in order."""
    names = list(always_iterable(names))
    for name in names:
        if name.capitalize() not in chemical_symbols[1:]:
            raise unknown("element", name, chemical_symbols[1:], "Give symbols, such as Cu,Pd.")
    return tuple(sorted({name.capitalize() for name in names}))


def made_of(composition: str, elements: Sequence[str]) -> bool:
    return not elements or set(composition.split("-")).issubset(elements)


class Population:
    """A catalyst is a bulk, named by its id, or a user's slab, which has one surface."""

    def __init__(
        self,
        settings: SamplingSettings,
        bulks: Mapping[str, BulkTable],
        slabs: Mapping[str, Slab],
        adsorbates: Sequence[Adsorbate],
    ) -> None:
        """`bulks` gives the table that holds each id."""
        self.settings, self.adsorbates = settings, adsorbates
        self._tables, self._slabs = bulks, slabs
        self._sizes: dict[tuple[str, float], list[int]] = {}
        self._crystal = lru_cache(maxsize=2048)(self._load_crystal)
        self.slab = lru_cache(maxsize=256)(self._build_slab)

        self._smallest = smallest = min(adsorbates, key=lambda adsorbate: len(adsorbate.numbers))
        groups: list[list[str]] = [[], [], []]
        for catalyst, composition in self._candidates(len(smallest.numbers)):
            if made_of(composition, settings.elements):
                groups[min(composition.count("-"), 2)].append(catalyst)
        # Index 0, 1, 2 for catalysts of 1, 2, 3 or more elements; the empty ones are left out.
        self.strata = {
            kind: sorted(group)
            for kind, group in enumerate(groups)
            if settings.element_weights[kind] and any(self.surfaces(name, smallest) for name in group)
        }
        if not self.strata:
            raise OcdataError(f"No system fits {self._filters()}. Loosen a filter.")
        total = sum(settings.element_weights[kind] for kind in self.strata)
        self.probabilities = {kind: settings.element_weights[kind] / total for kind in self.strata}

    def notes(self) -> list[str]:
        """What a user should know about how the filters changed the draw."""
        empty = [
            _KINDS[kind]
            for kind in range(3)
            if self.settings.element_weights[kind] and kind not in self.strata
        ]
        odds = ", ".join(f"{_KINDS[kind]} {share:.0%}" for kind, share in self.probabilities.items())
        notes = (
            [f"No catalyst has {' or '.join(empty)}, so the odds are renormalised: {odds}."] if empty else []
        )
        kept = {catalyst for group in self.strata.values() for catalyst in group}
        if left := [name for name in (*self.settings.bulks, *self._slabs) if name not in kept]:
            notes.append(f"The filters leave out {', '.join(left)}.")
        return notes

    def surfaces(self, catalyst: str, adsorbate: Adsorbate) -> Sequence[int]:
        """The numbers, for `slab`, of the catalyst's surfaces that make a small enough system."""
        settings = self.settings
        if settings.max_atoms is None:
            return range(1 if catalyst in self._slabs else len(self._crystal(catalyst)[1]))
        room = settings.max_atoms - len(adsorbate.numbers)
        if catalyst in self._slabs:
            return [0] if len(self._slabs[catalyst].sized_for(adsorbate)) <= room else []
        key = catalyst, width_for(adsorbate, settings.min_width)
        if key not in self._sizes:
            self._sizes[key] = slab_sizes(*self._crystal(catalyst), settings.min_depth, key[1])
        return [number for number, size in enumerate(self._sizes[key]) if size <= room]

    def has_more_surfaces_than(self, limit: int) -> bool:
        counts = (len(self.surfaces(name, self._smallest)) for name in itertools.chain(*self.strata.values()))
        return any(total > limit for total in itertools.accumulate(counts))

    def combinations(self) -> Iterator[tuple[Slab, Adsorbate]]:
        """Each slab with each adsorbate that fits on it."""
        for catalyst, surface, adsorbate in self.numbered_combinations():
            yield self.slab(catalyst, surface), self.adsorbates[adsorbate]

    def numbered_combinations(self) -> Iterator[tuple[str, int, int]]:
        """The same, unbuilt: each catalyst, with the numbers of its surface and of the adsorbate."""
        for catalyst in itertools.chain(*self.strata.values()):
            numbered = enumerate(self.adsorbates)
            yield from sorted((catalyst, s, a) for a, each in numbered for s in self.surfaces(catalyst, each))

    def _load_crystal(self, catalyst: str) -> tuple[Bulk, list[Surface]]:
        bulk = self._tables[catalyst][catalyst]
        return bulk, list_surfaces(bulk, self.settings)

    def _build_slab(self, catalyst: str, number: int) -> Slab:
        if catalyst in self._slabs:
            return self._slabs[catalyst]
        bulk, surfaces = self._crystal(catalyst)
        return build_slab(bulk, surfaces[number], self.settings)

    def _candidates(self, adsorbate_atoms: int) -> Iterator[tuple[str, str]]:
        """Each catalyst and its composition, but for bulks too dense to give a small enough slab."""
        settings = self.settings
        least_volume = settings.min_depth * settings.min_width**2 * 0.866
        room = (settings.max_atoms or np.inf) - adsorbate_atoms
        for table in dict.fromkeys(self._tables.values()):
            cells = np.maximum(1, least_volume / np.linalg.det(table.columns["cell"]))
            possible = (table.columns["natoms"] * cells <= room).tolist()
            compositions = table.columns["composition"].tolist()
            for identity, composition, fits in zip(table.ids, compositions, possible, strict=True):
                if fits and self._tables.get(identity) is table:
                    yield identity, composition
        yield from ((name, slab.composition) for name, slab in self._slabs.items())

    def _filters(self) -> str:
        names = {"bulks", "slabs", "adsorbates", "elements", "millers", "max_atoms", "element_weights"}
        chosen = self.settings.model_dump(mode="json", include=names, exclude_defaults=True)
        return ", ".join(f"{name} = {value}" for name, value in chosen.items()) or "an empty table of bulks"
