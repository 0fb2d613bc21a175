"""VASP folders for users who dispatch the calculations themselves."""

from pathlib import Path
from typing import NamedTuple

from ocdata.calculations.vasp_folders import write_folder
from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.errors import OcdataError
from ocdata.leases import exclusive
from ocdata.progress import Progress, silent


class InputsReport(NamedTuple):
    written: int
    kept: int  # there already, and untouched


def write_inputs(
    campaign: Campaign | Path | str,
    output: Path | str,
    potcars: Path | str | None = None,
    new_level: bool = False,
    progress: Progress = silent,
) -> InputsReport:
    """One folder for each slab, adslab and reference molecule that has no finished VASP relaxation."""
    campaign, output = Campaign.open(campaign), Path(output)
    if output.exists() and not output.is_dir():
        raise OcdataError(f"{output} is a file. Name a folder with -o.")
    if next(campaign.systems.infos(), None) is None:
        raise OcdataError(f"{campaign.path} has no systems yet. Run `ocdata sample` first.")
    plan, written = Plan(campaign, "vasp", new_level), 0
    due = [key for key, kind in plan.unfinished().items() if kind == "relax" and not key.startswith("bulk-")]
    with exclusive(output):
        for done, task in enumerate(plan.tasks(due)):
            progress(done, len(due))
            written += write_folder(task, output, Path(potcars) if potcars else None)
    return InputsReport(written, len(due) - written)
