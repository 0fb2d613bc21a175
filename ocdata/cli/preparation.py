"""`inputs` and `bulks relax`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.bulks import bulks
from ocdata.cli.common import command_for, emit
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.cli.phrases import problem_lines

commands = typer.Typer()


@commands.command()
def inputs(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="For the folders.")],
    potcars: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also build each POTCAR, from this potpaw_PBE.54.")
    ] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    new_level: options.NewLevelOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write one VASP folder for each slab and adslab, for your own job scripts."""
    from ocdata.dispatch.input_folders import write_inputs

    with common.progress("Folders") as progress:
        report = write_inputs(campaign, output, potcars, new_level, progress)
    emit(
        as_json,
        report._asdict(),
        f"Wrote {report.written:,} VASP folders in {output}.",
        f"{report.kept:,} were there already, and are untouched." if report.kept else "",
        "" if potcars else "Each POTCAR.spec lists the files of potpaw_PBE.54 to join into its POTCAR.",
        f"Next: run VASP in each, then {command_for(campaign, f'import {shlex.quote(str(output))}')}",
    )


@bulks.command("relax")
def relax_bulks(
    ids: Annotated[list[str] | None, typer.Argument(help="Default: all the campaign's own bulks.")] = None,
    engine: options.EngineOption = "vasp",
    queue: Annotated[
        bool, typer.Option("--queue", help="Write workflows for FireWorks. Run it again to take them in.")
    ] = False,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    jobs: options.JobsOption = None,
    new_level: options.NewLevelOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Relax the volumes of bulks at your level of theory, and drop those that fail."""
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.plan import Plan
    from ocdata.dispatch import bulk_relaxation
    from ocdata.dispatch.workflow_files import next_steps

    plan = Plan(Campaign.prepare(campaign), engine, new_level)
    with common.progress("Bulks") as progress:
        report = bulk_relaxation.relax_bulks(plan, ids or [], queue, jobs, progress)
    ratios = report.relaxed.values()
    emit(
        as_json,
        report,
        f"{len(ratios):,} bulks relaxed, {len(report.dropped):,} dropped, {report.waiting:,} waiting.",
        f"Their volumes changed by {min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}." if ratios else "",
        problem_lines(report.dropped),
        "Name a dropped bulk to try it again." if report.dropped else "",
        f"Next: {' && '.join(next_steps(campaign))}, then this command again"
        if report.waiting
        else f"Next: {command_for(campaign, 'sample --n 100')}",
    )
