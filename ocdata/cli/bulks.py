"""`bulks list`, `bulks add` and `bulks fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list
from ocdata.wording import counted

bulks = typer.Typer(help="The shipped bulks, your own, and the Materials Project's.", no_args_is_help=True)
_ROWS_SHOWN = 50


@bulks.command("list")
def list_bulks(
    elements: options.ElementsOption = None,
    everything: Annotated[bool, typer.Option("--all", help=f"Print more than {_ROWS_SHOWN} rows.")] = False,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """List the campaign's own bulks, if it has any, and the shipped ones."""
    from ocdata.campaign.own_structures import list_bulks

    found = list_bulks(comma_list(" ".join(elements or [])), campaign)
    shown = found if everything else found[:_ROWS_SHOWN]
    rows = [(row.id, row.formula, row.space_group, row.natoms, row.source) for row in shown]
    emit(
        as_json,
        [row._asdict() for row in found],
        table(["id", "formula", "space group", "atoms", "source"], rows) if rows else "",
        f"{len(found):,} bulks." + (" --all prints them all." if len(shown) < len(found) else ""),
        f"Next: ocdata surfaces {found[0].id}" if found else "Name more elements.",
    )


@bulks.command()
def add(
    files: Annotated[list[Path], typer.Argument(help="CIF, POSCAR or extended XYZ files.")],
    replace: Annotated[bool, typer.Option("--replace", help="Supersede bulks with the same ids.")] = False,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Add your own bulks to a campaign, which then draws from them."""
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.own_structures import OwnStructures
    from ocdata.structures.own_bulks import read_bulks

    own, added = OwnStructures(Campaign.prepare(campaign)), []
    with common.progress("Files") as progress:
        for done, file in enumerate(files, 1):
            added += read_bulks(file)
            progress(done, len(files))
    own.save_bulks(added, replace)
    header = ["id", "formula", "space_group", "natoms"]
    rows = [(bulk.id, bulk.formula, bulk.space_group, len(bulk.numbers)) for bulk in added]
    emit(
        as_json,
        [dict(zip(header, row, strict=True)) for row in rows],
        table(["id", "formula", "space group", "atoms"], rows[:_ROWS_SHOWN]),
        f"Added {len(added):,} bulks to {campaign}.",
        _next_step(campaign),
    )


@bulks.command()
def fetch(
    elements: options.ElementsOption = None,
    max_hull: Annotated[float, typer.Option(min=0, help="The most energy above the hull, in eV/atom.")] = 0.1,
    endpoint: Annotated[str | None, typer.Option(help="The address of a mirror of the API.")] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Add stable bulks from the Materials Project to a campaign. It needs mp-api and MP_API_KEY."""
    from ocdata.campaign.fetching import fetch_bulks

    with common.progress("Entries") as progress:
        report = fetch_bulks(campaign, comma_list(" ".join(elements or [])), max_hull, endpoint, progress)
    skipped = counted(report.skipped.items())
    emit(
        as_json,
        report,
        f"Added {report.added:,} bulks to {campaign}, of {report.matched:,} entries in the Materials Project "
        f"database {report.database_version}.",
        f"{report.already_here:,} were there already, and are unchanged." if report.already_here else "",
        f"Left out: {skipped}." if skipped else "",
        _next_step(campaign),
    )


def _next_step(campaign: Path) -> str:
    from ocdata.campaign.folder import Campaign

    chosen = Campaign.open(campaign).settings.sampling
    if chosen.source == "shipped" or chosen.bulks or chosen.slabs:
        return f"{campaign} has already chosen its catalysts. To draw from new ones, start another with -C."
    relax, sample = command_for(campaign, "bulks relax"), command_for(campaign, "sample --n 100")
    return f"Next: {relax} to fit their lattices to your level of theory, or {sample}"
