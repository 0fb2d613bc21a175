"""The commands that export a campaign."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list, parse_count
from ocdata.cli.phrases import energy_phrase, exit_if_any, reasons

if TYPE_CHECKING:
    from ocdata.dataset.export import Export
    from ocdata.dataset.manifest import Manifest

commands = typer.Typer()
FileOption = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")]
EnergyOption = Annotated[str, typer.Option(metavar="adsorption|total", help="The kind of energy.")]
CapOption = Annotated[
    str, typer.Option(metavar="N", help="At most this many frames in each validation and test split.")
]
FrameSubsetsOption = Annotated[
    str, typer.Option(metavar="SIZES", help="Nested S2EF training subsets, such as 200k,2M,20M.")
]
WithholdOption = Annotated[
    bool, typer.Option("--withhold-test-labels", help="Put the test labels in a folder beside the export.")
]


@commands.command("export-lmdb")
def export_lmdb(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    output: options.FolderOption = None,
    energy: EnergyOption = "adsorption",
    format: Annotated[str, typer.Option(metavar="oc20|aselmdb", help="For fairchem 1 or 2.")] = "oc20",
    level: options.LevelOption = None,
    max_eval_frames: CapOption = "1M",
    frame_subsets: FrameSubsetsOption = "",
    system_subsets: Annotated[
        str, typer.Option(metavar="SIZES", help="Nested IS2RE training subsets, such as 10k,100k.")
    ] = "",
    withhold_test_labels: WithholdOption = False,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write S2EF and IS2RE/IS2RS datasets, by split."""
    from ocdata.dataset import export

    with common.progress("Frames") as progress:
        done = export.export_lmdb(
            campaign,
            output,
            level=level,
            energy=energy,
            format=format,
            max_eval_frames=parse_count(max_eval_frames.replace(",", "")),
            frame_subsets=[parse_count(size) for size in comma_list(frame_subsets)],
            system_subsets=[parse_count(size) for size in comma_list(system_subsets)],
            withhold_test_labels=withhold_test_labels,
            jobs=jobs,
            progress=progress,
        )
    where = shlex.quote(str(done.path))
    step = f"ocdata train --data {where}" if output else command_for(campaign, "train")
    _report(done, as_json, f"ocdata inspect {where}" if done.manifest.format == "extxyz" else step)


@commands.command("export-text")
def export_text(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    output: options.FolderOption = None,
    energy: Annotated[
        str,
        typer.Option(metavar="adsorption|total", help="total also keeps systems with no reference energy."),
    ] = "adsorption",
    level: options.LevelOption = None,
    max_eval_frames: CapOption = "1M",
    frame_subsets: FrameSubsetsOption = "",
    withhold_test_labels: WithholdOption = False,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write S2EF as OC20's text release: compressed extxyz, with lists of reference energies."""
    export_lmdb(
        campaign,
        output,
        energy,
        "extxyz",
        level,
        max_eval_frames,
        frame_subsets,
        withhold_test_labels=withhold_test_labels,
        jobs=jobs,
        as_json=as_json,
    )


@commands.command("export-xyz")
def export_xyz(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    what: Annotated[
        str, typer.Option(metavar="initial|relaxed|frames", help="Which structures.")
    ] = "relaxed",
    output: FileOption = None,
    level: options.LevelOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write structures as extended XYZ, unfiltered, with total energies and raw forces."""
    from ocdata.dataset import export_xyz as xyz

    output = output or campaign / f"{what.lower()}.extxyz"
    with common.progress("Systems") as progress:
        done = xyz.export_xyz(campaign, output, what, level=level, progress=progress)
    holding = (
        f", with {energy_phrase(done.energy_kind)} at the level {done.level}" if done.energy_kind else ""
    )
    emit(
        as_json,
        done,
        f"Wrote {done.structures:,} structures to {output}{holding}.",
        f"{done.unconverged:,} relaxations have not converged (converged=F)." if done.unconverged else "",
        f"Next: ase gui {shlex.quote(str(output))}",
    )
    exit_if_any(done.corrupt.values())


@commands.command("export-csv")
def export_csv(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    output: FileOption = None,
    level: options.LevelOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a table of every system's adsorption, total, slab and gas energy, with its quality flags."""
    from ocdata.dataset import export_csv as csv

    with common.progress("Systems") as progress:
        done = csv.export_csv(campaign, output, level=level, progress=progress)
    emit(
        as_json,
        done,
        f"Wrote {done.systems:,} systems to {done.path}; {done.labels:,} have a relaxed adsorption energy.",
        f"The others: {reasons(done.missing)}." if done.missing else "",
    )
    exit_if_any(done.corrupt.values())


def _contents(manifest: Manifest) -> str:
    from ocdata.structures.splits import SPLITS

    s2ef, is2re = (manifest.counts.get(task, {}) for task in ("s2ef", "is2re"))
    names = sorted({*s2ef, *is2re}, key=lambda name: (SPLITS.index(name) if name in SPLITS else 0, name))
    rows = [[name, s2ef.get(name), is2re.get(name)] for name in names]
    if manifest.format == "extxyz":
        return table(["", "frames"], [row[:2] for row in rows])
    return table(["", "S2EF frames", "IS2RE systems"], rows)


def _report(done: Export, as_json: bool, step: str) -> None:
    manifest = done.manifest
    units = {"s2ef": "Frames left out of S2EF", "is2re": "Systems left out of IS2RE"}
    emit(
        as_json,
        {"path": done.path, "labels_path": done.labels_path, **manifest.model_dump(mode="json")},
        f"Wrote {done.path}: {energy_phrase(manifest.energy_kind)} at the level {manifest.level_id}.",
        manifest.level.caveat,
        _contents(manifest),
        *(f"{units[task]}: {reasons(counts)}." for task, counts in manifest.left_out.items() if counts),
        f"The test labels are in {done.labels_path}. Keep that folder to yourself."
        if done.labels_path
        else "",
        f"Next: {step}",
    )
    exit_if_any(manifest.corrupt.values())
