"""The table of adsorption energies, on its own."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ocdata.archives import refuse_to_replace
from ocdata.calculations.result import CorruptResult
from ocdata.campaign.folder import Campaign
from ocdata.dataset.energies import CORRUPT, energy_rows, with_anomalies
from ocdata.dataset.tables import write_energies
from ocdata.leases import exclusive
from ocdata.progress import Progress, silent


@dataclass(frozen=True)
class CsvExport:
    path: Path
    systems: int
    labels: int
    missing: dict[str, int]  # why systems have no relaxed adsorption energy
    corrupt: dict[str, str]


def export_csv(
    campaign: Campaign | Path | str = "campaign",
    output: Path | str | None = None,
    *,
    level: str | None = None,
    progress: Progress = silent,
) -> CsvExport:
    campaign = Campaign.open(campaign)
    path = Path(output or campaign.path / "adsorption_energies.csv")
    refuse_to_replace(path, b"sid,system_id,split,")
    store = campaign.choose_level(level)
    survey = store.survey()
    rows, corrupt = list(energy_rows(campaign, store, survey=survey)), dict(survey.corrupt)
    for index, row in enumerate(rows):
        rows[index] = with_anomalies(row, store, campaign.settings.quality)
        if rows[index].missing == CORRUPT:
            for key in (f"{row.info.id}.relax", f"{row.info.slab_id}.relax"):
                try:
                    store.load(key)
                except CorruptResult as error:
                    corrupt[key] = str(error)
        progress(index + 1, len(rows))
    with exclusive(path):
        write_energies(path, rows, store.level.id)
    missing = Counter(row.missing for row in rows)
    return CsvExport(path, len(rows), missing.pop("", 0), dict(missing.most_common()), corrupt)
