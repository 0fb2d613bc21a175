"""`sample`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list, parse_millers
from ocdata.errors import OcdataError, unknown
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.campaign.sampling import SampleReport

commands = typer.Typer()
_SETBACKS = {"unplaceable": "could not bind at the first site", "repeated": "repeated an earlier system"}


@commands.command()
def sample(
    n: Annotated[
        int | None, typer.Option("--n", "-n", help="Bring the campaign to this many systems.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Take every surface and site of the chosen catalysts.")
    ] = False,
    seed: Annotated[int | None, typer.Option(help="Fixes the systems. Default: 0.")] = None,
    bulk: Annotated[
        list[str] | None, typer.Option(metavar="ID|FILE", help="Only this bulk. Repeatable.")
    ] = None,
    slab: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Your own slab. Repeatable.")] = None,
    adsorbate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE:ATOM", help="Such as '*CO', or mol.xyz:0 for your own. Repeatable."),
    ] = None,
    elements: options.ElementsOption = None,
    miller: options.MillerOption = None,
    max_atoms: Annotated[int | None, typer.Option(help="The largest system, adsorbate included.")] = None,
    sites: Annotated[
        str | None, typer.Option(metavar="builtin|catkit", help="What enumerates the sites.")
    ] = None,
    placement: Annotated[
        str | None, typer.Option(metavar="sites|random", help="random takes any spot and rotation.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option("--settings", metavar="FILE|PRESET", help="Settings for the campaign.")
    ] = None,
    assignments: options.SetOption = None,
    engine: options.EngineOption = "vasp",
    workflows: Annotated[bool, typer.Option(help="Write the FireWorks workflow files.")] = True,
    new_level: options.NewLevelOption = False,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Draw adsorbate-catalyst systems, and write their FireWorks workflows."""
    if everything == (n is not None):
        raise OcdataError("Give either --n, such as --n 1000, or --all.")
    from ocdata.campaign.forecast import forecast
    from ocdata.campaign.plan import Plan
    from ocdata.campaign.sampling import Sampling, sampling_changes
    from ocdata.dispatch.workflow_files import next_steps, write_workflows
    from ocdata.processes import available_cores
    from ocdata.schema import merged, parse_assignments

    given = sampling_changes(
        seed,
        bulks=bulk,
        slabs=slab,
        adsorbates=adsorbate,
        elements=comma_list(" ".join(elements or [])),
        millers=parse_millers(miller),
        max_atoms=max_atoms,
        sites=sites,
        placement=placement,
    )
    changes = merged(merged(_read_preset(preset), parse_assignments(assignments or [])), given)
    sampling = Sampling(n, campaign, changes)
    plan = Plan(sampling.campaign, engine, new_level) if workflows else None
    with common.progress("Systems") as progress:
        report = sampling.run(jobs or available_cores(), progress)

    written, tasks = (write_workflows(plan), forecast(plan)) if plan else (0, {})
    counts = counted(tasks.items())
    run = "run" if engine.lower() in ("vasp", "chgnet") else f"run --engine {shlex.quote(engine)}"
    queue = next_steps(campaign) if plan else [command_for(campaign, "submit")]
    emit(
        as_json,
        vars(report) | {"workflows": written, "calculations": tasks},
        *_report_lines(report),
        f"{written:,} workflows for {engine} are in {campaign / 'fireworks'}." if plan else "",
        f"Calculations, with the follow-ups: {counts}." if counts else "",
        f"Next, on this machine: {command_for(campaign, run)}",
        f"Or on a cluster: {' && '.join(queue)}",
    )


def _read_preset(name: str | None) -> dict[str, Any]:
    from ocdata.campaign.settings import Settings
    from ocdata.files import shipped
    from ocdata.schema import read_toml, validate

    if name is None:
        return {}
    presets = {path.stem: path for path in shipped("workflows").glob("*.toml")}
    if not Path(name).is_file() and name not in presets:
        raise unknown("preset", name, presets, "It is not a file either.")
    path = Path(name) if Path(name).is_file() else presets[name]
    validate(Settings, values := read_toml(path), path)
    return values


def _report_lines(report: SampleReport) -> list[str]:
    variety = {"Bulks": report.bulks, "surfaces": report.surfaces, "adsorbates": report.adsorbates}
    causes = counted((_SETBACKS[cause], count) for cause, count in report.setbacks.items())
    return [
        f"{report.campaign} holds {report.systems:,} systems ({report.added:,} new, seed {report.seed}).",
        f"{', '.join(f'{name}: {count:,}' for name, count in variety.items())}.",
        f"Splits: {counted(report.splits.most_common())}.",
        f"{report.redrawn:,} were redrawn: {causes}." if report.redrawn else "",
        *report.notes,
    ]
