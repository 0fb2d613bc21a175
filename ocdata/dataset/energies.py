"""One row for each system: its four energies, or why they are missing."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ocdata.calculations.result import CorruptResult
from ocdata.campaign.folder import Campaign
from ocdata.campaign.quality_settings import QualitySettings
from ocdata.campaign.results import ResultStore, Survey
from ocdata.dataset.anomalies import Anomaly, relaxation_anomalies
from ocdata.dataset.references import gas_energy, gas_references, is_relaxed, relaxed_energy
from ocdata.engines.base import Level
from ocdata.structures.system import SystemInfo

# Why a system has no relaxed adsorption energy.
NOT_RUN = "not calculated"
FAILED = "calculation failed"
CORRUPT = "corrupt result"
DEVIATED = "left its level of theory"
NO_ENERGY = "the engine gives no energy"
NO_SLAB = "no bare slab"
SLAB_UNCONVERGED = "bare slab not converged"
NO_GAS = "no gas reference"
UNCONVERGED = "not converged"
OUT_OF_RANGE = "energy out of range"


class EnergyRow(NamedTuple):
    """Energies are in eV, of the last frame. `adsorption` is a relaxed one only where `missing` is empty."""

    info: SystemInfo
    total: float | None
    slab: float | None  # only from a converged slab
    gas: float | None
    adsorption: float | None
    converged: bool
    fmax: float | None  # eV/Å, over the free atoms of the last frame
    frames: int
    missing: str  # why `adsorption` is not a label; "" if it is one
    anomalies: tuple[Anomaly, ...] | None = None  # None until `with_anomalies` has looked

    @property
    def reference(self) -> float | None:
        return None if self.slab is None or self.gas is None else self.slab + self.gas

    @property
    def label(self) -> float | None:
        """The relaxed adsorption energy, if there is one."""
        return None if self.missing else self.adsorption


def energy_rows(
    campaign: Campaign | Path | str = "campaign",
    level: str | ResultStore | None = None,
    *,
    anomalies: bool = False,
    survey: Survey | None = None,
    infos: Iterable[SystemInfo] | None = None,
) -> Iterator[EnergyRow]:
    """A row for every system, or for those in `infos`. Only `anomalies` makes it read any frame."""
    campaign = Campaign.open(campaign)
    store = level if isinstance(level, ResultStore) else campaign.choose_level(level)
    survey, quality = survey or store.survey(), campaign.settings.quality
    gas = gas_references(store.level, survey, quality)
    for info in campaign.systems.infos() if infos is None else infos:
        row = _row(info, store.level, survey, gas, quality)
        yield with_anomalies(row, store, quality) if anomalies else row


def with_anomalies(row: EnergyRow, store: ResultStore, quality: QualitySettings) -> EnergyRow:
    """`row` with the anomalies of its last frame. It reads the two relaxations, which takes a few ms."""
    try:
        result = store.load(f"{row.info.id}.relax") if row.frames else None
        slab = store.load(f"{row.info.slab_id}.relax") if result and row.slab is not None else None
    except CorruptResult:
        return as_corrupt(row)
    if result is None:
        return row
    return row._replace(anomalies=relaxation_anomalies(result, slab.frames if slab else None, quality))


def as_corrupt(row: EnergyRow) -> EnergyRow:
    return EnergyRow(row.info, None, None, row.gas, None, False, None, 0, CORRUPT)


def reference_problem(row: EnergyRow, survey: Survey) -> str:
    """Why nothing can be subtracted from this system's total energies; "" if something can."""
    if row.slab is None:
        key = f"{row.info.slab_id}.relax"
        if key in survey.corrupt:
            return CORRUPT
        slab = survey.summaries.get(key)
        return NO_SLAB if slab is None else f"bare slab {DEVIATED}" if slab.deviation else SLAB_UNCONVERGED
    return NO_GAS if row.gas is None else ""


def _row(
    info: SystemInfo, level: Level, survey: Survey, references: dict[str, float], quality: QualitySettings
) -> EnergyRow:
    key, kind = f"{info.id}.relax", level.energy_kind
    summary = survey.summaries.get(key)
    slab = gas = None
    if kind == "total":
        slab = relaxed_energy(survey.summaries.get(f"{info.slab_id}.relax"), quality)
        gas = gas_energy(info.adsorbate_formula, references)
    if summary is None or key in survey.corrupt:
        missing = CORRUPT if key in survey.corrupt else FAILED if key in survey.failures else NOT_RUN
        return EnergyRow(info, None, slab, gas, None, False, None, 0, missing)
    energy = None if kind == "none" or summary.deviation else summary.energy
    total, adsorption = (None, energy) if kind == "adsorption" else (energy, None)
    if total is not None and slab is not None and gas is not None:
        adsorption = total - (slab + gas)
    converged = is_relaxed(summary, quality)
    row = EnergyRow(info, total, slab, gas, adsorption, converged, summary.fmax, summary.frames, "")
    if energy is None:
        return row._replace(missing=DEVIATED if summary.deviation else NO_ENERGY)
    if adsorption is None:
        return row._replace(missing=reference_problem(row, survey))
    if not converged:
        return row._replace(missing=UNCONVERGED)
    return row._replace(missing=OUT_OF_RANGE) if abs(adsorption) > quality.max_adsorption_energy else row
