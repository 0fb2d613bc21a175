"""The table of minima, and its files."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

from ocdata.archives import refuse_to_replace
from ocdata.calculations.result import Result
from ocdata.calculations.task import task_id
from ocdata.campaign.plan import Plan
from ocdata.campaign.results import Survey
from ocdata.dataset.energies import NOT_RUN, EnergyRow, energy_rows, reference_problem
from ocdata.dataset.formats.extxyz import xyz_frames
from ocdata.dataset.tables import write_csv
from ocdata.errors import OcdataError
from ocdata.files import replacing
from ocdata.screening.minima import final_site
from ocdata.structures.drawing import draw
from ocdata.structures.system import SystemInfo

VERIFY_STEP = "verify"
TABLE, STRUCTURES = "minima.csv", "minima.extxyz"
MAX_PICTURES = 30


@dataclass(frozen=True)
class Minimum:
    """Energies are in eV."""

    system_id: str
    adsorbate: str
    surface: str
    rank: int  # on its surface, from 1
    site: str  # where it ended up
    adsorption_energy: float | None
    total_energy: float | None
    slab_energy: float | None
    verified_energy: float | None = None  # the adsorption energy at the verifying level
    verified_fmax: float | None = None  # eV/Å; after a single point, it tells how near a minimum this is
    remark: str = ""


def ranking(plan: Plan, checker: Plan | None, groups: Sequence[Sequence[str]]) -> list[Minimum]:
    """`groups` holds the system ids of each search."""
    wanted = {identity for group in groups for identity in group}
    infos = [info for info in plan.campaign.systems.infos() if info.id in wanted]
    rows = {row.info.id: row for row in energy_rows(plan.campaign, plan.store, infos=infos)}
    minima = {}
    for group in groups:
        for rank, row in enumerate(sorted((rows[identity] for identity in group), key=_energy), 1):
            info, site = row.info, final_site(relaxation_of(plan, row.info.id).frames)
            values = (info.adsorbate, _surface(info), rank, site, row.label, row.total, row.slab)
            minima[info.id] = Minimum(info.id, *values, remark=row.missing)
    if checker:
        survey = checker.store.survey()
        for row in energy_rows(plan.campaign, checker.store, anomalies=True, survey=survey, infos=infos):
            minima[row.info.id] = _verified(minima[row.info.id], row, checker, survey)
    return sorted(
        minima.values(),
        key=lambda m: (m.adsorbate, m.adsorption_energy is None, m.adsorption_energy or m.rank),
    )


def check_folder(folder: Path) -> None:
    """Refuse, before any work, a folder in which somebody's own files would be overwritten."""
    if folder.is_file():
        raise OcdataError(f"{folder} is a file. Name a folder with -o.")
    for name, sign in ((TABLE, b"system_id,adsorbate,surface,rank,"), (STRUCTURES, b" system_id=")):
        refuse_to_replace(folder / name, sign)


def write_ranking(folder: Path, plan: Plan, minima: Sequence[Minimum], top: int) -> None:
    """Other files in the folder are left alone, but for the pictures of an earlier ranking."""
    header = [*(field.name for field in fields(Minimum)), "level"]
    write_csv(folder / TABLE, header, ([*astuple(minimum), plan.level.id] for minimum in minima))
    best = sorted((minimum for minimum in minima if minimum.rank <= top), key=lambda minimum: minimum.rank)
    pictured = {folder / f"{minimum.system_id}.png": minimum for minimum in best[:MAX_PICTURES]}
    shared = {"energy_kind": plan.level.energy_kind, "level": plan.level.id}
    with replacing(folder / STRUCTURES) as temporary, temporary.open("w", encoding="utf-8") as stream:
        for minimum in minima:
            info = {key: value for key, value in vars(minimum).items() if value != ""} | shared
            stream.writelines(xyz_frames(relaxation_of(plan, minimum.system_id).frames[-1:], [info]))
    for picture in set(folder.glob(f"sys-{'[0-9a-f]' * 13}.png")) - pictured.keys():
        picture.unlink()
    for picture, minimum in pictured.items():
        title = f"{minimum.adsorbate} on {minimum.surface}: {minimum.site}"
        draw(relaxation_of(plan, minimum.system_id).frames.atoms(), picture, title)


def _energy(row: EnergyRow) -> float:
    return next((energy for energy in (row.total, row.adsorption) if energy is not None), float("inf"))


def relaxation_of(plan: Plan, system_id: str) -> Result:
    if result := plan.store.load(task_id(system_id, "relax")):
        return result
    raise OcdataError(
        f"The result of {system_id} is gone. Delete {plan.store.folder / 'searches'} and screen again."
    )


def _surface(info: SystemInfo) -> str:
    if info.miller is None:
        return info.source or info.formula
    return f"{info.formula} {info.bulk_id} ({' '.join(map(str, info.miller))}) #{info.termination}"


def _verified(minimum: Minimum, row: EnergyRow, checker: Plan, survey: Survey) -> Minimum:
    """A relaxation at the verifying level counts before a single point."""
    point = survey.summaries.get(task_id(row.info.id, VERIFY_STEP))
    if row.missing != NOT_RUN:
        energy, fmax, problem = row.label, row.fmax, row.missing or " ".join(row.anomalies or ())
    elif point:
        total = checker.level.energy_kind == "total"
        problem = point.deviation or ("" if point.converged else "SCF not converged")
        problem = problem or (reference_problem(row, survey) if total else "")
        energy, fmax = point.energy and point.energy - (row.reference or 0.0), point.fmax
    else:
        return minimum
    remark = "; ".join(filter(None, [minimum.remark, problem and f"verification: {problem}"]))
    return replace(minimum, verified_energy=None if problem else energy, verified_fmax=fmax, remark=remark)
