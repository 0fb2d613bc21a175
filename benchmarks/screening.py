"""`screen` beside an exhaustive search: every site and 100 random placements, each fully relaxed.

python -m benchmarks.screening [--pairs 10] [--cache FOLDER]

The exhaustive search relaxes by L-BFGS, as `ocdata run` does, and draws its own random placements.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms

from ocdata.campaign.folder import Campaign
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.selection import Selection
from ocdata.cli.common import table
from ocdata.dataset.anomalies import find_anomalies
from ocdata.engines.base import Engine, Job, Role
from ocdata.engines.chgnet import ChgnetEngine
from ocdata.engines.machine import Machine
from ocdata.engines.settings import RelaxSettings
from ocdata.files import stable_fraction
from ocdata.frames import Frames
from ocdata.screening.pairs import batch_forces
from ocdata.screening.search import SearchSettings, candidates, search_surface
from ocdata.structures.adsorbates import Adsorbate
from ocdata.structures.settings import SamplingSettings
from ocdata.structures.slabs import Slab

ADSORBATES = ("*H", "*O", "*N", "*OH", "*CO", "*CH", "*NH", "*NO", "*CH2", "*CHO")


def drawn_pairs(seed: int, max_atoms: int) -> Iterator[tuple[Slab, Adsorbate]]:
    """Each adsorbate in turn, on a random small surface of a random binary bulk."""
    settings = SamplingSettings(adsorbates=ADSORBATES, max_atoms=max_atoms)
    with tempfile.TemporaryDirectory() as folder:
        population = Selection(OwnStructures(Campaign.prepare(folder)), settings).population
    bulks = iter(sorted(population.strata[1], key=lambda bulk: stable_fraction(seed, bulk)))
    while True:
        for adsorbate in population.adsorbates:
            bulk = next(bulk for bulk in bulks if population.surfaces(bulk, adsorbate))
            surfaces = population.surfaces(bulk, adsorbate)
            yield population.slab(bulk, surfaces[int(stable_fraction(bulk, seed) * len(surfaces))]), adsorbate


def relax(engine: Engine, atoms: Atoms, role: Role = "adslab") -> Frames:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), Machine(), role, 0, Frames.of(atoms), SearchSettings().max_steps)
        return engine.relax(atoms, RelaxSettings(), job).frames


def exhaustive(engine: Engine, slab: Slab, adsorbate: Adsorbate, bare: Atoms) -> tuple[float, int]:
    """The lowest energy with no anomaly, and the force calls spent."""
    lowest, calls = math.inf, 0
    for system in candidates(slab, adsorbate, SearchSettings(random=100, seed=1)):
        frames = relax(engine, system.atoms)
        calls += len(frames)
        if frames.max_forces()[-1] < 0.03 and not find_anomalies(system.atoms, frames.atoms(), bare):
            lowest = min(lowest, float(frames.energies[-1]))
    return lowest, calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=2028)
    parser.add_argument("--max-atoms", type=int, default=26)
    parser.add_argument("--cache", type=Path, help="keeps the exhaustive searches, which take the time")
    options = parser.parse_args()
    engine, settings, rows = ChgnetEngine(), SearchSettings(), []
    for _, (slab, adsorbate) in zip(
        range(options.pairs), drawn_pairs(options.seed, options.max_atoms), strict=False
    ):
        bare = relax(engine, slab.atoms, "slab").atoms()
        found = search_surface(slab, adsorbate, batch_forces(engine.calculator), bare, settings)
        kept = options.cache and options.cache / f"{slab.id}-{adsorbate.formula}.json"
        if kept and kept.exists():
            lowest, calls = json.loads(kept.read_text())
        else:
            lowest, calls = exhaustive(engine, slab, adsorbate, bare)
            if kept:
                kept.write_text(json.dumps([lowest, calls]))
        gap = (found.minima[0].promise if found.minima else math.inf) - lowest
        surface = f"{slab.formula} {slab.miller}"
        rows.append([surface, adsorbate.name, found.force_calls, calls, found.force_calls / calls, gap])
        print(*rows[-1], dict(found.dropped), flush=True)
    print(table(["surface", "adsorbate", "screen", "exhaustive", "ratio", "screen − exhaustive, eV"], rows))
    ratio = sum(row[2] for row in rows) / sum(row[3] for row in rows)
    print(f"Within 0.1 eV: {sum(row[5] <= 0.1 for row in rows)} of {len(rows)}. Force calls: {ratio:.3f}.")


if __name__ == "__main__":
    main()
