"""`report`, `similarity` and `scaling`."""

from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, leaderboard, options
from ocdata.cli.common import emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list, parse_count
from ocdata.cli.phrases import exit_if_any

commands = typer.Typer()
commands.add_typer(leaderboard.commands)
PageOption = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The page to write.")]


@commands.command()
def report(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    output: PageOption = None,
    level: Annotated[
        str | None, typer.Option(help="The main level of theory. Default: the one with the most energies.")
    ] = None,
    sample: Annotated[int, typer.Option(min=0, help="Systems to show in 3D and check for anomalies.")] = 1000,
    include: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Show this system in 3D too. Repeatable.")
    ] = None,
    withhold: Annotated[
        bool | None,
        typer.Option("--withhold-test-labels/--show-test-labels", help="Default: withheld if an export was."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write one HTML page about the campaign. It works offline."""
    from ocdata.reports.report import build_report

    with common.progress("Systems") as progress:
        done = build_report(
            campaign,
            output,
            level=level,
            sample=sample,
            include=include or (),
            withhold_test_labels=withhold,
            progress=progress,
        )
    emit(
        as_json,
        done,
        f"Systems: {done.systems:,}. Adsorption energies: {done.energies:,}. Training runs: {done.runs:,}.",
        f"A sample of {done.structures:,} can be seen in 3D." if done.structures < done.systems else "",
        "The labels of the test systems are withheld." if done.test_labels_withheld else "",
        f"Next: open {done.path} ({done.bytes / 1e6:.1f} MB) in a browser",
    )
    exit_if_any(done.problems)


@commands.command()
def similarity(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="One split of LMDB, or a file of structures, instead.")
    ] = None,
    output: options.FolderOption = None,
    systems: Annotated[int, typer.Option("--n", help="Structures in each repeat.")] = 1000,
    repeats: Annotated[int, typer.Option(help="Independent draws.")] = 6,
    adjacency_scale: Annotated[float, typer.Option(help="Å. Edges reach three times this far.")] = 6.0,
    edge_scale: Annotated[float, typer.Option(help="Å. Edges this different are still alike.")] = 18.0,
    seed: int = 0,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Measure diversity as the paper does: the mean pairwise similarity by a graph kernel."""
    from ocdata.campaign.folder import Campaign
    from ocdata.reports.graph_kernel import KernelSettings
    from ocdata.reports.similarity import mean_pairwise_similarity
    from ocdata.schema import validate

    scales = {"adjacency_scale": adjacency_scale, "edge_scale": edge_scale}
    with common.progress("Blocks of pairs") as progress:
        found = mean_pairwise_similarity(
            data or Campaign.open(campaign),
            output or (campaign if campaign.is_dir() else Path()) / "similarity",
            systems=systems,
            repeats=repeats,
            seed=seed,
            settings=validate(KernelSettings, scales, "The options"),
            jobs=jobs,
            progress=progress,
        )
    spread = "" if found.std is None else f" ± {found.std:.4f} over {len(found.repeats)} draws"
    emit(
        as_json,
        found,
        f"Mean pairwise similarity: {found.mean:.4f}{spread} "
        f"({found.systems:,} of {found.available:,} structures).",
        "1 means that all are alike. Figures compare only when their length scales are the same.",
        f"Next: open {found.picture}",
    )


@commands.command()
def scaling(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    vary: Annotated[
        str | None, typer.Option(help="data (the default), model (its size), or sources (MD and rattled).")
    ] = None,
    model: Annotated[str, typer.Option(help="One or several, such as schnet,cgcnn.")] = "schnet",
    task: Annotated[str, typer.Option(help="s2ef or is2re.")] = "s2ef",
    subsets: Annotated[str, typer.Option(help="Such as 1k,10k,100k. Default: all, and thirds of it.")] = "",
    sizes: Annotated[
        str, typer.Option("--sizes", "--size", help="tiny, small, paper or recipe files. Default: small.")
    ] = "",
    variant: Annotated[str | None, typer.Option(help="force-only or energy-only.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="For every run. Default: the recipe's.")] = None,
    relax: Annotated[
        int, typer.Option(min=0, metavar="N", help="Relax N systems of each validation subsplit, for ADwT.")
    ] = 0,
    changes: options.SetOption = None,
    data: options.DataOption = None,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A validation split elsewhere. Repeatable.")
    ] = None,
    output: options.FolderOption = None,
    seed: int = 0,
    device: options.DeviceOption = "auto",
    jobs: options.ThreadsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Plot error against data, model size or sources. The same command resumes it."""
    from ocdata.reports.scaling import scaling_study
    from ocdata.schema import parse_assignments
    from ocdata.training.metrics import LABELS, RATES

    size_names = comma_list(sizes)
    with common.progress("Training") as progress:
        study = scaling_study(
            data or campaign / "lmdb",
            output or (campaign if campaign.is_dir() else Path()) / "scaling",
            vary or ("model" if len(size_names) > 1 else "data"),
            models=comma_list(model),
            task=task,
            sizes=size_names,
            subsets=[parse_count(size) for size in comma_list(subsets)],
            variant=variant,
            epochs=epochs,
            overrides=parse_assignments(changes or []),
            validation=validation or (),
            relaxations=relax,
            seed=seed,
            device=device,
            jobs=jobs,
            progress=progress,
        )
    metrics = [
        name for name in ("energy_mae", "force_mae", "force_cosine", "adwt") if name in study.points[0].mean
    ]
    emit(
        as_json,
        study,
        f"Means over the validation subsplits. Epochs in each run: {study.epochs:,}.",
        table(
            [
                "model",
                study.vary,
                "structures",
                "parameters",
                *(LABELS[m] + " (%)" * (m in RATES) for m in metrics),
            ],
            (
                [
                    p.model,
                    p.label,
                    p.structures,
                    p.parameters,
                    *(p.mean[m] * (100 if m in RATES else 1) for m in metrics),
                ]
                for p in study.points
            ),
        ),
        *(
            f"{fit.model}, {LABELS[fit.metric]}: slope {fit.slope:.3f}"
            + ("" if fit.slope_error is None else f" ± {fit.slope_error:.3f}")
            for fit in study.fits
        ),
        f"Each subsplit's figures are in {study.table}.",
        f"Next: open {study.picture}",
    )
