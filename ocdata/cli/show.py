"""`show`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ocdata.cli import options
from ocdata.cli.common import emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.errors import OcdataError

if TYPE_CHECKING:
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.results import ResultStore
    from ocdata.structures.system import System, SystemInfo


def show(
    name: Annotated[str, typer.Argument(metavar="ID", help="A system's id, the start of it, or its sid.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The PNG. Default: in the campaign's pictures folder."),
    ] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Describe one system and its results, and draw it."""
    from ocdata.campaign.folder import Campaign
    from ocdata.structures.drawing import draw

    if output and output.suffix.lower() != ".png":
        raise OcdataError(f"{output}: the picture is a PNG, so end its name with .png.")
    found = Campaign.open(campaign)
    system = found.systems.find(name)
    info = system.info
    levels = {store.level.id: _results(found, store, info) for store in found.levels()}
    picture = draw(system.atoms, output or campaign / "pictures" / f"{info.id}.png", _title(info))
    emit(
        as_json,
        info._asdict() | {"sid": info.sid, "results": levels, "picture": picture},
        *_description(system),
        *(line for level, results in levels.items() for line in _level_lines(level, results)),
        f"Its starting geometry is drawn in {picture}.",
    )


def _title(info: SystemInfo) -> str:
    facet = f" ({' '.join(map(str, info.miller))})" if info.miller else ""
    return f"{info.adsorbate} on {info.formula}{facet}" + (f", {info.site}" if info.site else "")


def _description(system: System) -> list[str]:
    info, tags = system.info, system.atoms.get_tags().tolist()
    facts = {
        "bulk": info.bulk_id,
        "termination": info.termination,
        "file": info.source,
        "slab": info.slab_id,
        "split": info.split,
        "sid": info.sid,
    }
    return [
        f"{info.id}: {_title(info)}",
        ", ".join(f"{key} {value}" for key, value in facts.items() if value is not None),
        f"{len(tags)} atoms: {tags.count(0)} subsurface, {tags.count(1)} surface, {tags.count(2)} adsorbate",
    ]


def _results(campaign: Campaign, store: ResultStore, info: SystemInfo) -> dict[str, Any]:
    from ocdata.calculations.analyses import describe
    from ocdata.calculations.gas import MOLECULES
    from ocdata.campaign.results import Survey
    from ocdata.dataset.energies import energy_rows

    survey = Survey()
    for subject in (info.slab_id, info.id, *(f"gas-{molecule}" for molecule in MOLECULES)):
        for name, values in vars(store.survey(subject)).items():
            getattr(survey, name).update(values)
    tasks = [summary._asdict() for summary in survey.summaries.values() if summary.role != "gas"]
    results = filter(None, (store.load(task["id"]) for task in tasks))
    [row] = energy_rows(campaign, store, anomalies=True, survey=survey, infos=[info])
    return {
        "energy_kind": store.level.energy_kind,
        "adsorption_energy": row.label,
        "why_none": row.missing,
        "anomalies": row.anomalies or (),
        "tasks": sorted(tasks, key=lambda task: task["id"]),
        "problems": survey.failures | survey.corrupt,
        "analyses": {result.task.id: lines for result in results if (lines := describe(result))},
    }


def _level_lines(level: str, results: dict[str, Any]) -> list[str]:
    rows = [
        (task["id"], _state(task), task["frames"], task["energy"], task["fmax"]) for task in results["tasks"]
    ]
    header = ["task", "state", "frames", f"last {results['energy_kind']} energy (eV)", "force (eV/Å)"]
    energy, anomalies = results["adsorption_energy"], results["anomalies"]
    verdict = f"no adsorption energy ({results['why_none']})" if energy is None else f"E_ads {energy:.3f} eV"
    return [
        f"\n{level}: {verdict}" + (f", flagged for {', '.join(anomalies)}" if anomalies else ""),
        table(header, rows) if rows else "",
        *(f"{task} failed: {cause}" for task, cause in results["problems"].items()),
        *("\n".join([f"{task}:", *lines]) for task, lines in results["analyses"].items()),
    ]


def _state(task: dict[str, Any]) -> str:
    return "paused" if not task["finished"] else "converged" if task["converged"] else "unconverged"
