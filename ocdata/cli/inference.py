"""`predict`, `relax` and `evaluate`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list
from ocdata.cli.phrases import energy_phrase, problem_lines, score_lines
from ocdata.errors import OcdataError
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.models.predictor import Predictor

commands = typer.Typer()
CheckpointArgument = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A .pt file, or a run's folder.")
]
InputsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[INPUT...]", help="Structure files, splits or exports. Default: the campaign's."),
]
SplitOption = Annotated[
    str, typer.Option("--split", help="Of an export: val, test, or names such as val_id.")
]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Only this many structures of each split.")]
FactoryOption = Annotated[
    str | None, typer.Option("--model", metavar="MODULE:FACTORY", help="The network, if it is your own.")
]
UnseenOption = Annotated[
    bool, typer.Option("--allow-unseen", help="Answer even for elements that the model was not trained on.")
]


@commands.command()
def predict(
    checkpoint: CheckpointArgument,
    inputs: InputsArgument = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help=".csv, .extxyz, or .npz for a challenge submission."
        ),
    ] = None,
    data: options.DataOption = None,
    split: SplitOption = "test",
    limit: LimitOption = None,
    factory: FactoryOption = None,
    allow_unseen: UnseenOption = False,
    device: options.DeviceOption = "auto",
    jobs: options.ThreadsOption = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Predict energies and forces for structure files or a dataset."""
    from ocdata.models.devices import cpu_threads
    from ocdata.training.predict import predict as run_model

    paths = _paths(inputs, data, campaign)
    if output is None and any(path.is_dir() or path.name.endswith("lmdb") for path in paths):
        output = Path("predictions.npz")
    predictor = _predictor(checkpoint, device, factory, allow_unseen)
    with common.progress("Structures") as progress, cpu_threads(jobs, predictor.model):
        found = run_model(predictor, paths, output, splits=comma_list(split), limit=limit, progress=progress)
    submission = output and output.suffix.lower() == ".npz"
    emit(
        as_json,
        found,
        "" if submission else _rows(found.rows, sum(found.counts.values())),
        f"Predicted {energy_phrase(found.energy_kind)}"
        + (" after relaxation" if found.task == "is2re" else "")
        + f" for {_counts(found.counts)}.",
        f"Wrote {output}." if output else "-o FILE keeps them, with the forces if it ends in .extxyz.",
        "Next: `ocdata leaderboard` scores a submission against the test labels." if submission else "",
    )


@commands.command()
def relax(
    checkpoint: CheckpointArgument,
    inputs: InputsArgument = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Default: in the campaign.")
    ] = None,
    energy_model: Annotated[
        Path | None, typer.Option(metavar="CHECKPOINT", help="Takes the final energies from another model.")
    ] = None,
    fmax: Annotated[
        float, typer.Option(help="Stop when every free atom's force is below this, in eV/Å.")
    ] = 0.03,
    max_steps: Annotated[int, typer.Option(min=0)] = 200,
    trajectories: Annotated[bool, typer.Option("--trajectories", help="Keep every frame.")] = False,
    data: options.DataOption = None,
    split: SplitOption = "val",
    limit: LimitOption = None,
    factory: FactoryOption = None,
    allow_unseen: UnseenOption = False,
    device: options.DeviceOption = "auto",
    jobs: options.ThreadsOption = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Relax structure files or IS2RE splits with a model. The same command resumes it."""
    from ocdata.models.devices import cpu_threads
    from ocdata.training.relax import relax as run_model

    predictor = _predictor(checkpoint, device, factory, allow_unseen)
    with common.progress("Relaxations") as progress, cpu_threads(jobs, predictor.model):
        found = run_model(
            predictor,
            _paths(inputs, data, campaign),
            output,
            energy_model=energy_model and _predictor(energy_model, device, factory, allow_unseen),
            splits=comma_list(split),
            limit=limit,
            fmax=fmax,
            max_steps=max_steps,
            trajectories=trajectories,
            default_output=campaign / "relaxed" if campaign.is_dir() else "relaxed",
            progress=progress,
        )
    scorable = (found.folder / "is2rs.npz").exists()
    emit(
        as_json,
        found,
        _rows(found.rows, sum(found.counts.values())),
        f"Relaxed {_counts(found.counts)}: {found.converged:,} converged, "
        f"in {found.mean_steps:.0f} steps on average.",
        problem_lines(found.problems),
        *found.notes,
        f"Wrote {found.folder}, with {energy_phrase(found.energy_kind)}.",
        f"Next: {command_for(campaign, f'evaluate {shlex.quote(str(found.folder))}')}" if scorable else "",
    )


@commands.command()
def evaluate(
    subject: Annotated[
        Path, typer.Argument(metavar="CHECKPOINT|RELAXED", help="A model, or a folder that `relax` wrote.")
    ],
    data: options.DataOption = None,
    split: SplitOption = "val",
    limit: LimitOption = None,
    single_points: Annotated[
        str | None,
        typer.Option(metavar="ENGINE", help="For relaxed structures: FbT and AFbT, by this engine's forces."),
    ] = None,
    energy: options.StatedEnergyOption = None,
    factory: FactoryOption = None,
    device: options.DeviceOption = "auto",
    jobs: options.ThreadsOption = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    as_json: options.JsonOption = False,
) -> None:
    """Score a model or its relaxations by the paper's metrics, beside the baselines."""
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.plan import Plan
    from ocdata.models.devices import cpu_threads
    from ocdata.training import evaluate as scoring
    from ocdata.training.relax import RECORD

    name, energy = shlex.quote(str(subject)), energy and energy.lower()
    if (subject / RECORD).is_file():
        if limit or split != "val":
            raise OcdataError(
                f"All that {subject} holds is scored. Give --split and --limit to `ocdata relax`."
            )
        plan = Plan(Campaign.open(campaign), single_points) if single_points else None
        found = scoring.evaluate_relaxations(subject, data, plan=plan, energy=energy)
        lines = [
            score_lines(found.scores, "baseline"),
            "The baseline is the initial structure, and the median energy.",
        ]
        following = (
            ""
            if plan
            else f"For FbT and AFbT: {command_for(campaign, f'evaluate {name} --single-points vasp')}"
        )
        if found.pending:
            engine = f"--engine {shlex.quote(single_points or '')}"
            following = (
                f"FbT and AFbT wait for {found.pending:,} single points. Repeat this command after them.\n"
                f"Next: {command_for(campaign, f'run {engine} --only single_point')}\n"
                f"Or on a cluster: {command_for(campaign, f'submit {engine}')}"
            )
    else:
        if single_points:
            raise OcdataError(
                "FbT and AFbT judge relaxed structures. Run `ocdata relax`, and evaluate its folder."
            )
        predictor = _predictor(subject, device, factory, allow_unseen=True)
        with common.progress("Structures") as progress, cpu_threads(jobs, predictor.model):
            found = scoring.evaluate(
                predictor,
                data or campaign / "lmdb",
                splits=comma_list(split),
                limit=limit,
                energy=energy,
                progress=progress,
            )
        lines = [score_lines(found.scores)]
        given = (f" --data {shlex.quote(str(data))}" if data else "") + (
            f" --model {factory}" if factory else ""
        )
        given += "" if split == "val" else f" --split {shlex.quote(split)}"
        given += " --allow-unseen" * any(score.unseen for score in found.scores.values())
        step = "relax" if found.task == "s2ef" else "predict"
        following = f"Next: {command_for(campaign, f'{step} {name}{given}')}"
    emit(
        as_json,
        found,
        f"{found.task.upper()}, {energy_phrase(found.energy_kind)}:",
        *lines,
        *found.notes,
        following,
    )


def _predictor(checkpoint: Path, device: str, factory: str | None, allow_unseen: bool) -> Predictor:
    from ocdata.models.predictor import Predictor

    return Predictor(checkpoint, device, factory, allow_unseen)


def _paths(inputs: list[Path] | None, data: Path | None, campaign: Path) -> list[Path]:
    return [*(inputs or []), *([data] if data else [])] or [campaign / "lmdb"]


def _counts(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    splits = counted(counts.items())
    return f"{total:,} structure{'s' * (total != 1)}" + ("" if list(counts) == ["files"] else f" ({splits})")


def _rows(rows: list[dict[str, Any]], total: int) -> str:
    titles = {
        "id": "id",
        "energy": "energy (eV)",
        "max_force": "largest force (eV/Å)",
        "steps": "steps",
        "converged": "converged",
    }
    shown = [key for key in titles if any(row.get(key) is not None for row in rows)]
    more = f"\n… and {total - len(rows):,} more." if total > len(rows) else ""
    return table([titles[key] for key in shown], ([row[key] for key in shown] for row in rows)) + more
