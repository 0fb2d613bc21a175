"""The commands that read other people's files: `import` and `inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.cli.phrases import exit_if_any, reasons

commands = typer.Typer()


@commands.command("import")
def import_files(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="VASP folders, .traj or extxyz files, or trees of them."),
    ],
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    level: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For files that do not record their settings: vasp or a level of the campaign vouches "
            "that they are of it. Another word files them under that name, whatever their k-points.",
        ),
    ] = None,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Add calculations that were run elsewhere, and pair adslabs with their bare slabs."""
    from ocdata.dataset.importing.importer import import_calculations

    with common.progress("Files") as progress:
        done = import_calculations(paths, campaign, level=level, jobs=jobs, progress=progress)
    step = "export-lmdb" + ("" if done.has_adsorption_energies else " --energy total")
    step += " --level LEVEL" if len(done.levels) > 1 else ""
    emit(
        as_json,
        done,
        f"Files read: {done.files:,}. New: {done.systems:,} systems, {done.adslabs:,} adslab calculations, "
        f"{done.slabs:,} bare slabs, {done.molecules:,} gas molecules, {done.frames:,} frames.",
        f"{done.extended:,} calculations were carried further." if done.extended else "",
        f"{done.known:,} were here already." if done.known else "",
        f"{done.waiting:,} folders have not been run yet." if done.waiting else "",
        f"Level of theory: {', '.join(done.levels)}." if done.levels else "",
        f"With total energies only: {reasons(done.without_reference)}." if done.without_reference else "",
        f"Next: {command_for(campaign, step)}" if done.levels else "",
    )
    exit_if_any(done.problems.values())


@commands.command("inspect")
def inspect(
    path: Annotated[
        Path | None,
        typer.Argument(help="An export, a split or one LMDB file. Default: the campaign's export."),
    ] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    every_entry: Annotated[bool, typer.Option("--all", help="Read every entry, not a sample.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Summarise and verify a dataset: ours, fairchem's, or the published OC20 files."""
    from ocdata.dataset.inspection import inspect_dataset

    with common.progress("Checking") as progress:
        found = inspect_dataset(path or campaign / "lmdb", every_entry, progress)
    splits, manifest = found.splits, found.manifest
    header = ["", "task", "entries", "read", "atoms", "elements", "lowest", "median", "highest eV", "force"]
    rows = [
        [
            *(split.name, split.task, split.entries, split.read),
            *(split.atoms and "{}-{}".format(*split.atoms), len(split.elements) or None),
            *(*(split.energy or (None,) * 3), split.largest_force),
        ]
        for split in splits
    ]
    kinds = sorted(
        {f"{s.energy_kind}, at the level {s.level}" if s.level else "not recorded" for s in splits}
    )
    checksums = f"{found.verified_files:,} files match their checksums."
    emit(
        as_json,
        found,
        table(header, rows) if rows else "",
        f"Kind of energy: {'; '.join(kinds)}." if kinds else "",
        manifest.level.caveat if manifest else "",
        *(
            f"Left out of {task}: {reasons(why)}."
            for task, why in (manifest.left_out if manifest else {}).items()
            if why
        ),
        "The test labels are withheld." if manifest and manifest.labels_withheld else "",
        checksums if found.verified_files or found.problems else "It has no checksums to verify.",
    )
    exit_if_any(found.problems)
