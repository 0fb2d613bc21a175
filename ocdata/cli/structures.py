"""`surfaces`, `sites` and `adsorbates`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import options
from ocdata.cli.bulks import bulks
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, parse_millers
from ocdata.cli.show import show

commands = typer.Typer()
commands.add_typer(bulks, name="bulks")
commands.command()(show)


@commands.command()
def surfaces(
    bulk: Annotated[str, typer.Argument(help="An id, such as mp-30, or a structure file.")],
    miller: options.MillerOption = None,
    max_miller: Annotated[int | None, typer.Option(help="The largest Miller index. Default: 2.")] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """List the distinct surfaces of a bulk."""
    from ocdata.campaign.own_structures import find_campaign_bulk, optional_campaign
    from ocdata.campaign.sampling import sampling_changes
    from ocdata.schema import validate
    from ocdata.structures.settings import SamplingSettings
    from ocdata.structures.surfaces import list_surfaces, slab_sizes

    found = optional_campaign(campaign)
    crystal = find_campaign_bulk(bulk, found)
    changes = sampling_changes(None, millers=parse_millers(miller), max_miller=max_miller)["sampling"]
    rules = found.settings.sampling.model_dump(exclude={"millers"}) if found else {}
    settings = validate(SamplingSettings, rules | changes, "The options")
    distinct = list_surfaces(crystal, settings)
    sizes = slab_sizes(crystal, distinct, settings.min_depth, settings.min_width)
    rows = [
        {"miller": s.miller, "termination": s.termination, "top": s.top, "gap": s.gap, "natoms": size}
        for s, size in zip(distinct, sizes, strict=True)
    ]
    emit(
        as_json,
        rows,
        table(
            ["facet", "termination", "side", "gap (Å)", "atoms"],
            [
                (s.miller, s.termination, "top" if s.top else "bottom", s.gap, size)
                for s, size in zip(distinct, sizes, strict=True)
            ],
        ),
        f"{crystal.id} ({crystal.formula}, space group {crystal.space_group}) has {len(rows):,} surfaces "
        f"on {len({s.miller for s in distinct})} facets.",
        f"Next: {command_for(campaign, f'sample --bulk {shlex.quote(bulk)} --n 10')}",
    )


@commands.command()
def sites(
    slab: Annotated[Path, typer.Argument(help="A structure file.")],
    method: Annotated[
        str, typer.Option("--sites", metavar="builtin|catkit", help="What enumerates the sites.")
    ] = "builtin",
    as_json: options.JsonOption = False,
) -> None:
    """List the distinct adsorption sites of a slab, in the coordinates of its file."""
    from ocdata.schema import validate
    from ocdata.structures.own_slabs import list_sites
    from ocdata.structures.reading import read_structure
    from ocdata.structures.settings import SamplingSettings

    settings = validate(SamplingSettings, {"sites": method}, "The options")
    found = list_sites(read_structure(slab), str(slab), settings)
    names = ("position", "coordination", "elements", "normal", "label")
    emit(
        as_json,
        [{name: getattr(site, name) for name in names} for site in found],
        table(
            ["site", "x", "y", "z"],
            [(site.label, *(site.position.round(3) + 0.0).tolist()) for site in found],
        ),
        f"{len(found):,} distinct sites.",
        f"Next: ocdata sample --slab {shlex.quote(str(slab))} --adsorbate '*CO' --all",
    )


@commands.command()
def adsorbates(as_json: options.JsonOption = False) -> None:
    """List the 82 adsorbates. A star marks a binding atom."""
    from ocdata.structures.adsorbates import shipped_adsorbates

    found = shipped_adsorbates()
    emit(
        as_json,
        [
            {"name": each.name, "formula": each.formula, "class": each.group, "held_out": each.held_out}
            | {"symbols": list(each.atoms.symbols), "positions": each.positions}
            | {"binding": each.binding, "bonds": each.bonds}
            for each in found
        ],
        table(
            ["name", "formula", "class", "binds by", "held out for"],
            [
                (
                    each.name,
                    each.formula,
                    each.group,
                    ",".join(each.atoms.symbols[list(each.binding)]),
                    each.held_out,
                )
                for each in found
            ],
        ),
        f"{len(found)} adsorbates.",
        "Next: ocdata sample --adsorbate '*CO' --n 100",
    )
