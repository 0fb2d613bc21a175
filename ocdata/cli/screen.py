"""`screen`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, parse_millers
from ocdata.cli.phrases import problem_lines
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.screening.screen import Screening

commands = typer.Typer()
_ROWS_SHOWN = 20
_REFERENCES = "E_ads is against the bare slab and gaseous H2, H2O, CO and N2, so it may be positive."


class VerifyBy(StrEnum):
    RELAX = "relax"
    SINGLE_POINT = "single-point"


@commands.command()
def screen(
    adsorbate: Annotated[
        list[str], typer.Option(metavar="NAME|FILE:ATOM", help="Such as '*CO', or mol.xyz:0. Repeatable.")
    ],
    bulk: Annotated[
        list[str] | None, typer.Option(metavar="ID|FILE", help="Every surface of this bulk. Repeatable.")
    ] = None,
    slab: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Your own slab. Repeatable.")] = None,
    miller: options.MillerOption = None,
    engine: Annotated[
        str, typer.Option(help="What searches: chgnet, a checkpoint, or an ASE calculator's module:factory.")
    ] = "chgnet",
    random: Annotated[int, typer.Option(help="Random placements, beside the distinct sites.")] = 30,
    thorough: Annotated[bool, typer.Option("--thorough", help="Relax every placement to the end.")] = False,
    verify: Annotated[str | None, typer.Option(metavar="ENGINE", help="Confirm the best with this.")] = None,
    top: Annotated[int, typer.Option(help="Minima to show and verify for each surface and adsorbate.")] = 3,
    verify_by: Annotated[VerifyBy, typer.Option(help="How to confirm them.")] = VerifyBy.RELAX,
    queue: Annotated[bool, typer.Option("--queue", help="Verify through FireWorks, not here.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Default: in campaign/screens.")
    ] = None,
    assignments: options.SetOption = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the lowest adsorption energies of surfaces."""
    from ocdata.dispatch.workflow_files import next_steps
    from ocdata.schema import parse_assignments
    from ocdata.screening.screen import screen as run_screen

    found = run_screen(
        adsorbate,
        bulks=bulk or (),
        slabs=slab or (),
        millers=parse_millers(miller),
        campaign=campaign,
        engine=engine,
        random=random,
        top=top,
        thorough=thorough,
        verify=verify,
        verify_by="relax" if verify_by is VerifyBy.RELAX else "single_point",
        queue=queue,
        output=output,
        settings=parse_assignments(assignments or []),
        jobs=jobs,
        progress=common.progress,
    )
    dropped = counted(found.dropped.most_common())
    queued = f"{found.queued:,} calculations await FireWorks: {' && '.join(next_steps(campaign))}"
    following = "Next: the same command with --verify vasp, to confirm the best with DFT."
    emit(
        as_json,
        found,
        _best(found, top) if found.minima else "",
        f"{len(found.minima):,} distinct minima from {found.placements:,} placements and "
        f"{found.force_calls:,} force calls, at the level {found.level}.",
        _REFERENCES if any(minimum.adsorption_energy is not None for minimum in found.minima) else "",
        f"Set aside: {dropped}." if dropped else "",
        *found.notes,
        problem_lines(found.failures),
        f"The table, structures and pictures are in {found.folder}." if found.minima else "",
        f"{queued}\nThen run this command again to fill in the table." if found.queued else "",
        following if found.minima and not verify else "",
    )
    if found.failures:
        raise typer.Exit(1)


def _best(found: Screening, top: int) -> str:
    columns = {
        "adsorbate": "adsorbate",
        "surface": "surface",
        "site": "site",
        "adsorption_energy": "E_ads (eV)",
    }
    if any(minimum.adsorption_energy is None for minimum in found.minima):
        columns |= {"total_energy": "E_total (eV)", "slab_energy": "E_slab (eV)"}
    if found.verify_level:
        columns["verified_energy"] = found.verify_level
    columns |= {"system_id": "system", "remark": ""}
    shown = [minimum for minimum in found.minima if minimum.rank <= top]
    # With many surfaces, each one's best says more than the runners-up of a few.
    shown = shown if len(shown) <= _ROWS_SHOWN else [minimum for minimum in shown if minimum.rank == 1]
    return table(list(columns.values()), [[getattr(m, name) for name in columns] for m in shown])
