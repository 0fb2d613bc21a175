"""Screen surfaces for their lowest adsorption energies. The same call again resumes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from more_itertools import always_iterable, nth

from ocdata.calculations.task import task_id
from ocdata.campaign.folder import Campaign
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.plan import Plan
from ocdata.campaign.records import read_json
from ocdata.campaign.selection import Selection
from ocdata.dispatch.local import default_jobs, run_locally
from ocdata.dispatch.workflow_files import write_workflows
from ocdata.errors import OcdataError
from ocdata.files import digest, publish
from ocdata.leases import exclusive
from ocdata.processes import parallel_map
from ocdata.progress import Progress, silent
from ocdata.schema import validate
from ocdata.screening.pairs import PairRecord, PairWork, search_pair, searching_calculator
from ocdata.screening.ranking import VERIFY_STEP, Minimum, check_folder, ranking, relaxation_of, write_ranking
from ocdata.screening.search import SearchSettings
from ocdata.structures.adsorbates import Adsorbate
from ocdata.structures.settings import SamplingSettings
from ocdata.structures.slabs import Slab
from ocdata.structures.system import System

MAX_PAIRS = 100_000
# A campaign that begins with a screen is for energies, not for a training set.
_NEW_CAMPAIGN = {"splits": {"scheme": "random"}, "md": {"share": 0}, "rattle": {"share": 0}}
Pair = tuple[Slab, Adsorbate]
Stages = Callable[[str], AbstractContextManager[Progress]]  # called with the name of each stage


@dataclass
class Screening:
    level: str
    folder: Path
    minima: list[Minimum] = field(default_factory=list)  # by adsorbate, the lowest first
    pairs: int = 0
    placements: int = 0
    force_calls: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    verify_level: str | None = None
    queued: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def count(self, record: PairRecord, slab: Slab, adsorbate: Adsorbate) -> None:
        self.placements += record.placements
        self.force_calls += record.force_calls
        self.dropped.update(record.dropped)
        if not record.minima:
            surface = slab.source or f"{slab.formula} {slab.miller} #{slab.termination}"
            self.notes.append(f"No placement of {adsorbate.name} on {surface} relaxed without an anomaly.")


def screen(
    adsorbates: Sequence[str | Path],
    *,
    bulks: Sequence[str | Path] = (),
    slabs: Sequence[str | Path] = (),
    millers: Sequence[Sequence[int]] = (),
    campaign: Path | str = "campaign",
    engine: str = "chgnet",
    random: int = 30,
    top: int = 3,
    thorough: bool = False,
    verify: str | None = None,
    verify_by: Literal["relax", "single_point"] = "relax",
    queue: bool = False,
    output: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    progress: Stages = lambda label: nullcontext(silent),
) -> Screening:
    """Search every surface of `bulks`, and each of `slabs`, for the minima of each adsorbate.

    `verify` names an engine that confirms the `top` minima of each pair: here, or with `queue` in FireWorks.
    """
    if not adsorbates or not (bulks or slabs):
        raise OcdataError("Give an --adsorbate, and a --bulk or a --slab.")
    if queue and not verify:
        raise OcdataError("--queue sends the verification to FireWorks, so it needs --verify ENGINE.")
    found = Campaign.prepare(campaign, settings, _NEW_CAMPAIGN)
    relax, seed, quality = found.settings.relax, found.settings.seed, found.settings.quality
    options = {"random": random, "top": top, "thorough": thorough, "seed": seed, "quality": quality}
    budget = {"fmax": relax.fmax} | ({"max_steps": relax.max_steps} if relax.max_steps else {})
    searching = validate(SearchSettings, options | budget, "The options")
    selection = _selection(found, millers, bulks=bulks, slabs=slabs, adsorbates=adsorbates)
    pairs = _pairs(selection)
    plan, checker = Plan(found, engine), Plan(found, verify) if verify else None
    if checker and (checker.level.id == plan.level.id or checker.level.energy_kind == "none"):
        raise OcdataError(f"--verify {verify} must be another engine than {engine}, and give energies.")
    searching_calculator(plan.engine)
    keys = [digest(slab.sized_for(each).id, each.key, searching.model_dump()) for slab, each in pairs]
    name = f"{pairs[0][0].formula}-{pairs[0][1].formula}-{digest(keys, plan.level.id, length=6)}"
    report = Screening(plan.level.id, Path(output or found.path / "screens" / name), pairs=len(pairs))
    report.notes += selection.notes_on_files()
    check_folder(report.folder)
    found.save()

    with exclusive(report.folder):
        with progress("References") as step:
            _request_references(plan, pairs)
            references = _reference_ids(plan, pairs)
            report.failures |= run_locally(plan, ["relax"], jobs, progress=step, ids=references).failures
        with progress("Surfaces") as step:
            records = _search_all(plan, engine, dict(zip(keys, pairs, strict=True)), searching, jobs, step)
        for record, pair in zip(records, pairs, strict=True):
            report.count(record, *pair)
        if checker:
            report.verify_level = checker.level.id
            best = [identity for record in records for identity in record.minima[:top]]
            ids = _request_verification(plan, checker, pairs, best, verify_by)
            if queue:
                report.queued = len(ids & checker.unfinished().keys())
                write_workflows(checker)
            else:
                with progress("Verification") as step:
                    verified = run_locally(checker, [verify_by, "relax"], jobs, progress=step, ids=ids)
                report.failures |= verified.failures
        report.notes += filter(None, [plan.level.caveat])
        report.minima = ranking(plan, checker, [record.minima for record in records])
        write_ranking(report.folder, plan, report.minima, top)
    return report


def _selection(
    campaign: Campaign, millers: Sequence[Sequence[int]], **names: Sequence[str | Path]
) -> Selection:
    """The campaign's rules for building slabs apply; its filters on the draw do not."""
    filters = {"elements", "max_atoms", "element_weights"}
    values = campaign.settings.sampling.model_dump(exclude=filters) | {"millers": millers}
    for key, given in names.items():
        values[key] = list(always_iterable(given))
        if not all(isinstance(name, str | Path) for name in values[key]):
            raise OcdataError(f"`{key}` takes names and files. For ase.Atoms, save them or use find_minima.")
        values[key] = list(map(str, values[key]))
    return Selection(OwnStructures(campaign), validate(SamplingSettings, values, "The options"))


def _pairs(selection: Selection) -> list[Pair]:
    """Counted before they are built, so that too many are refused quickly."""
    population = selection.population
    if nth(population.numbered_combinations(), MAX_PAIRS):
        raise OcdataError(
            f"That makes over {MAX_PAIRS:,} pairs of surface and adsorbate. Screen fewer at once."
        )
    return list(population.combinations())


def _slabs(plan: Plan, pairs: Sequence[Pair]) -> dict[str, Slab]:
    """The bare slabs that the level needs, by task id."""
    sized = (slab.sized_for(adsorbate) for slab, adsorbate in pairs if plan.level.energy_kind == "total")
    return {task_id(slab.id, "relax"): slab for slab in sized}


def _request_references(plan: Plan, pairs: Sequence[Pair]) -> None:
    plan.request(plan.task(key, "relax", "slab", slab.atoms) for key, slab in _slabs(plan, pairs).items())


def _reference_ids(plan: Plan, pairs: Sequence[Pair]) -> set[str]:
    return {*_slabs(plan, pairs), *(key for key in plan.unfinished() if key.startswith("gas-"))}


def _search_all(
    plan: Plan,
    engine: str,
    pairs: Mapping[str, Pair],
    settings: SearchSettings,
    jobs: int | None,
    progress: Progress,
) -> list[PairRecord]:
    paths = {key: plan.store.folder / "searches" / f"{key}.json" for key in pairs}
    todo = [key for key, path in paths.items() if not path.exists()]
    work = (PairWork(plan.campaign, engine, *pairs[key], settings) for key in todo)
    answers = parallel_map(search_pair, work, min(jobs or default_jobs(), len(todo)))
    progress(0, len(todo))
    for done, (key, (record, results)) in enumerate(zip(todo, answers, strict=True), 1):
        plan.store.pin_protocol(plan.campaign.settings, "relax")
        for result in results:
            plan.store.publish(result)
        publish(paths[key], record.model_dump_json())
        progress(done, len(todo))
    records = [validate(PairRecord, read_json(path), path) for path in paths.values()]
    known = {info.id for info in plan.campaign.systems.infos()}
    new = (info for record in records for info in record.systems if info.id not in known)
    plan.campaign.add_systems(
        System(info, relaxation_of(plan, info.id).task.geometry.atoms()) for info in new
    )
    return records


def _request_verification(
    plan: Plan,
    checker: Plan,
    pairs: Sequence[Pair],
    systems: Sequence[str],
    kind: Literal["relax", "single_point"],
) -> set[str]:
    """Plan the calculations, each from the screened minimum, and return their ids."""
    results = filter(None, (plan.store.load(task_id(identity, "relax")) for identity in systems))
    step = "relax" if kind == "relax" else VERIFY_STEP
    tasks = [checker.task(task_id(r.task.subject, step), kind, "adslab", r.frames.atoms()) for r in results]
    checker.request(tasks)
    _request_references(checker, pairs)
    return {task.id for task in tasks} | _reference_ids(checker, pairs)
