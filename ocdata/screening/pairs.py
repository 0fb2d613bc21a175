"""The search on one surface for one adsorbate, and its record in the campaign."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from ocdata.calculations.result import Result
from ocdata.calculations.task import task_id
from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.engines.base import Engine
from ocdata.engines.calculator import CalculatorEngine, energy_and_forces
from ocdata.errors import OcdataError
from ocdata.frames import Array, EnergyKind
from ocdata.schema import Frozen
from ocdata.screening.minima import final_site
from ocdata.screening.search import BatchForces, SearchSettings, search_surface
from ocdata.structures.adsorbates import Adsorbate
from ocdata.structures.molecules import get_adsorbate
from ocdata.structures.own_slabs import prepare_slab
from ocdata.structures.reading import read_structure
from ocdata.structures.slabs import Slab
from ocdata.structures.system import SystemInfo
from ocdata.wording import counted

if TYPE_CHECKING:
    from ase import Atoms
    from ase.calculators.calculator import Calculator


class PairRecord(Frozen):
    """A finished search. It is written last, so that a repeated command passes over it."""

    format: int = 1
    minima: list[str]  # system ids, the lowest first
    placements: int
    force_calls: int
    dropped: dict[str, int]
    systems: list[SystemInfo] = Field(default_factory=list)  # they join the campaign once all searches end


@dataclass(frozen=True)
class PairWork:
    """All that a worker process needs."""

    campaign: Campaign
    engine: str
    slab: Slab
    adsorbate: Adsorbate
    settings: SearchSettings


def searching_calculator(engine: Engine) -> Calculator:
    if not isinstance(engine, CalculatorEngine) or type(engine).relax is not Engine.relax:
        raise OcdataError(
            f"{engine.level.engine} cannot search, which takes hundreds of force calls a surface. "
            f"Search with chgnet, a checkpoint or an ASE calculator, and add --verify {engine.level.engine}."
        )
    _require_energies(engine.level.energy_kind)
    return engine.calculator


def batch_forces(calculator: Calculator) -> BatchForces:
    """Our own models take a whole batch in one pass; other calculators take one structure at a time."""
    return getattr(calculator, "predictor", None) or partial(_one_by_one, calculator)


def search_pair(work: PairWork) -> tuple[PairRecord, list[Result]]:
    """The record of a search, and the relaxation of each minimum."""
    plan = Plan(work.campaign, work.engine, new_level=True)
    slab = plan.store.load(task_id(work.slab.sized_for(work.adsorbate).id, "relax"))
    forces, start = batch_forces(searching_calculator(plan.engine)), time.process_time()
    found = search_surface(
        work.slab, work.adsorbate, forces, slab.frames.atoms() if slab else None, work.settings
    )
    hours_per_call = (time.process_time() - start) / 3600 / max(1, found.force_calls)
    infos, results = [trial.system.info._replace(origin="screen") for trial in found.minima], []
    for info, trial in zip(infos, found.minima, strict=True):
        task = plan.task(task_id(info.id, "relax"), "relax", "adslab", trial.system.atoms)
        count = len(trial.frames)
        provenance = [{"optimizer": "surrogate", "frames": count}]
        hours = hours_per_call * count
        results.append(Result(task, trial.frames, True, True, core_hours=hours, provenance=provenance))
    record = PairRecord(
        minima=[info.id for info in infos],
        placements=found.placements,
        force_calls=found.force_calls,
        dropped=found.dropped,
        systems=infos,
    )
    return record, results


def find_minima(
    slab: Atoms | Slab | Path | str,
    adsorbate: Adsorbate | Path | str,
    calculator: Calculator,
    settings: SearchSettings | None = None,
) -> list[Atoms]:
    """The distinct minima of `adsorbate` on `slab`, the lowest first, with no campaign.

    Each has the calculator's own energy attached, and says in `info["site"]` where it binds.
    If every placement goes astray, an OcdataError says how.
    """
    _require_energies(getattr(calculator, "energy_kind", "total"))
    settings = settings or SearchSettings()
    if isinstance(calculator, str | Path):
        raise OcdataError("find_minima takes an ASE calculator. For an engine's name, use ocdata.screen.")
    slab = read_structure(Path(slab)) if isinstance(slab, str | Path) else slab
    slab = slab if isinstance(slab, Slab) else prepare_slab(slab)
    adsorbate = get_adsorbate(adsorbate) if isinstance(adsorbate, str | Path) else adsorbate
    if not isinstance(adsorbate, Adsorbate):
        raise OcdataError('Say which atom of the molecule binds: ocdata.make_adsorbate(atoms, [0], "name").')
    found = search_surface(slab, adsorbate, batch_forces(calculator), None, settings)
    if not found.minima:
        why = counted(found.dropped.most_common())
        raise OcdataError(f"No placement of {adsorbate.name} relaxed soundly with this calculator: {why}.")
    minima = [trial.frames.labelled_atoms() for trial in found.minima]
    for atoms, trial in zip(minima, found.minima, strict=True):
        atoms.info["site"] = final_site(trial.frames)
    return minima


def _require_energies(kind: EnergyKind) -> None:
    if kind == "none":
        raise OcdataError(
            "This model was trained on forces only, so it cannot rank sites. Use one with energies."
        )


def _one_by_one(calculator: Calculator, images: Sequence[Atoms]) -> Iterator[tuple[float, Array]]:
    for image in images:
        try:
            yield energy_and_forces(calculator, image)
        except Exception as error:
            raise OcdataError(f"The calculator failed on {image.get_chemical_formula()}: {error}") from error
