"""The draw. Every choice is a hash of the seed and the draw's number, so no random state can drift."""

import bisect
import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ocdata.files import stable_fraction
from ocdata.structures.adsorbates import Adsorbate
from ocdata.structures.configurations import (
    configuration_id,
    configurations,
    placements,
    random_placements,
    random_system,
    system_on,
)
from ocdata.structures.population import Population
from ocdata.structures.sites import Site
from ocdata.structures.slabs import Slab
from ocdata.structures.system import System

Item = TypeVar("Item")
Seed = tuple[str | int, ...]
_TRIES = 40


class Draw(NamedTuple):
    system: System | None  # None when no system is left
    setbacks: Counter[str]  # the tries that were "unplaceable" or "repeated"


class Sampler:
    def __init__(self, population: Population, seed: int) -> None:
        self.population, self.seed = population, seed
        self._exhausted: set[tuple[int, Adsorbate]] = set()
        self._unplaceable: set[str] = set()

    def draw(self, number: int, taken: Container[str] = ()) -> Draw:
        """System `number` of the seed. `taken` holds the ids of those before it, and may only grow.

        A setback is redrawn with the same adsorbate and number of elements, so it changes no probability.
        Only when that stratum has no system left is another chosen.
        """
        population, setbacks = self.population, Counter[str]()
        kinds, edges = list(population.strata), list(itertools.accumulate(population.probabilities.values()))
        for turn in itertools.count():
            if len(self._exhausted) == len(kinds) * len(population.adsorbates):
                break
            seed = (self.seed, number, turn)
            kind = kinds[bisect.bisect(edges[:-1], stable_fraction(*seed, "elements"))]
            adsorbate = _pick(population.adsorbates, *seed, "adsorbate")
            if (kind, adsorbate) in self._exhausted:
                continue
            for slab, sites, spot in self._tries(population.strata[kind], adsorbate, seed):
                if system := self._build(slab, adsorbate, sites, spot, taken, setbacks):
                    return Draw(replace(system, info=system.info._replace(draw=number)), setbacks)
            self._exhausted.add((kind, adsorbate))
        return Draw(None, setbacks)

    def everything(self) -> Iterator[System]:
        """Every surface and site, in place of a draw."""
        for slab, adsorbate in self.population.combinations():
            yield from self.all_on(slab, adsorbate)

    def all_on(self, slab: Slab, adsorbate: Adsorbate) -> Iterator[System]:
        settings = self.population.settings
        if settings.placement == "random":
            return random_placements(slab, adsorbate, settings.random_placements, self.seed)
        return placements(slab, adsorbate)

    def count_up_to(self, enough: int) -> int:
        """How many systems `everything` gives at most, counted only until there are `enough`."""
        population, settings, count = self.population, self.population.settings, 0
        catalysts = sum(map(len, population.strata.values()))
        if settings.max_atoms is None and catalysts * len(population.adsorbates) >= enough:
            return enough  # each pair has a top site at least
        for slab, adsorbate in population.combinations():
            anywhere = settings.placement == "random"
            count += settings.random_placements if anywhere else len(configurations(slab, adsorbate))
            if count >= enough:
                break
        return count

    def _tries(
        self, catalysts: Sequence[str], adsorbate: Adsorbate, seed: Seed
    ) -> Iterator[tuple[Slab, Sequence[Site], Seed]]:
        """Independent draws within a stratum. Then, since it must be nearly used up, all that it holds."""
        population = self.population
        for attempt in range(_TRIES):
            spot = (*seed, attempt)
            catalyst = _pick(catalysts, *spot, "catalyst")
            if surfaces := population.surfaces(catalyst, adsorbate):
                slab = population.slab(catalyst, _pick(surfaces, *spot, "surface"))
                yield slab, _pick(self._options(slab, adsorbate), *spot, "site"), spot
        for catalyst in _shuffled(catalysts, *seed):
            for surface in _shuffled(population.surfaces(catalyst, adsorbate), *seed, catalyst):
                slab = population.slab(catalyst, surface)
                for sites in _shuffled(self._options(slab, adsorbate), *seed, catalyst, surface):
                    yield slab, sites, seed

    def _options(self, slab: Slab, adsorbate: Adsorbate) -> Sequence[Sequence[Site]]:
        return [()] if self.population.settings.placement == "random" else configurations(slab, adsorbate)

    def _build(
        self,
        slab: Slab,
        adsorbate: Adsorbate,
        sites: Sequence[Site],
        spot: Seed,
        taken: Container[str],
        setbacks: Counter[str],
    ) -> System | None:
        if not sites:
            system = random_system(slab, adsorbate, *spot)
        elif (identity := configuration_id(slab, adsorbate, sites)) in taken:
            setbacks["repeated"] += 1
            return None
        elif identity in self._unplaceable or not (system := system_on(slab, adsorbate, sites)):
            self._unplaceable.add(identity)
            system = None
        if system is None:
            setbacks["unplaceable"] += 1
        return system


def _pick(items: Sequence[Item], *seed: str | int) -> Item:
    return items[int(stable_fraction(*seed) * len(items))]


def _shuffled(items: Sequence[Item], *seed: str | int) -> list[Item]:
    return [items[i] for i in sorted(range(len(items)), key=lambda i: stable_fraction(*seed, "order", i))]
