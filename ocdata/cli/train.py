"""`train`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list
from ocdata.cli.phrases import energy_phrase, score_lines
from ocdata.errors import OcdataError

commands = typer.Typer()


@commands.command()
def train(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    model: Annotated[
        str | None, typer.Option(help="schnet (the default), cgcnn, dimenet++, or your own module:factory.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="s2ef (the default) or is2re.")] = None,
    size: Annotated[
        str | None, typer.Option(help="tiny, small, paper, or large for dimenet++. Default: by the data.")
    ] = None,
    variant: Annotated[str | None, typer.Option(help="force-only or energy-only.")] = None,
    data: options.DataOption = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Default: in the campaign's runs.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Default: the recipe's.")] = None,
    changes: options.SetOption = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of settings, as for --set.")
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="CHECKPOINT", help="Fine-tune these weights.")
    ] = None,
    sources: Annotated[str, typer.Option(help="Learn from just these: relax,md,rattled.")] = "",
    subset: Annotated[int | None, typer.Option(min=1, help="Learn from this many structures.")] = None,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A validation split elsewhere. Repeatable.")
    ] = None,
    energy: options.StatedEnergyOption = None,
    seed: int = 0,
    max_seconds: Annotated[float | None, typer.Option(min=0, help="Pause after this long.")] = None,
    device: options.DeviceOption = "auto",
    atoms_per_pass: Annotated[
        int | None, typer.Option(min=1, help="Atoms in the network at once. Fewer need less memory.")
    ] = None,
    jobs: options.ThreadsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train a model on exported data. The same command resumes it."""
    from ocdata.schema import merged, parse_assignments, read_toml
    from ocdata.training.data import task_folder

    from_file = read_toml(recipe) if recipe else {}
    if recipe and not from_file:
        raise OcdataError(f"{recipe} holds no settings. Fill it in, or leave out --recipe.")
    overrides = merged(from_file, parse_assignments(changes or []))
    if not (source := data or campaign / "lmdb").exists():
        task_folder(source, "s2ef")  # refuses, without the seconds that torch takes to load
    from ocdata.training.train import train as train_model

    with common.progress("Training") as progress:
        result = train_model(
            source,
            output,
            model,
            task,
            size=size,
            variant=variant,
            epochs=epochs,
            overrides=overrides,
            seed=seed,
            subset=subset,
            sources=comma_list(sources),
            validation=validation or (),
            energy=energy and energy.lower(),
            start_from=start_from,
            runs_folder=campaign / "runs" if campaign.is_dir() else Path("runs"),
            max_seconds=max_seconds,
            device=device,
            jobs=jobs,
            atoms_per_pass=atoms_per_pass,
            progress=progress,
        )
    if os.environ.get("RANK", "0") != "0":
        return
    checkpoint = shlex.quote(str(result.checkpoint))
    following = (
        f"ocdata evaluate {checkpoint} --data {shlex.quote(str(data))}"
        if data
        else command_for(campaign, f"evaluate {checkpoint}")
    )
    emit(
        as_json,
        result,
        f"Model: {result.model}, {result.size} ({result.parameters:,} parameters)"
        + (f", since {result.size_reason}; --size chooses another." if result.size_reason else "."),
        f"Trained for {result.task.upper()} on {result.train_count:,} structures "
        f"({', '.join(result.sources)}): "
        f"{result.epochs:.3g} epochs in {result.seconds:,.0f} s on {result.device}.",
        *result.notes,
        score_lines(result.validation),
        f"The best weights, from epoch {result.best_epoch:.3g}, are in {result.checkpoint}. "
        f"They predict {energy_phrase(result.energy_kind)}.",
        "" if result.finished else "It paused at --max-seconds. The same command carries it on.",
        f"Next: {following}" + (f" --model {result.model}" if ":" in result.model else ""),
    )
