"""How error falls with more data, a larger model, or MD and rattled frames (the paper's Figures 4, 6 and 7,
and its Table 11)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import always_iterable

from ocdata.dataset.tables import write_csv
from ocdata.errors import OcdataError, unknown
from ocdata.files import write_atomic
from ocdata.models.recipes import load_recipe, split_model_name, task_name
from ocdata.progress import Progress, silent
from ocdata.reports.figures import as_png
from ocdata.reports.scaling_plots import Fit, Point, fit_power_laws, scaling_figure
from ocdata.schema import merged, read_toml
from ocdata.training.data import SOURCES, is_split, open_training_data, stage_splits, task_folder
from ocdata.training.metrics import LABELS
from ocdata.training.runs import TrainingResult

STUDIES = ("data", "model", "sources")
_VALIDATION_FRAMES = 2000
_SMALLEST_SUBSET = 4


@dataclass(frozen=True)
class Scaling:
    vary: str
    epochs: int
    points: list[Point]
    fits: list[Fit]
    picture: Path
    table: Path


class _Trial(NamedTuple):
    label: str
    size: str
    overrides: Mapping[str, Any]
    sources: list[str] | None
    subset: int | None = None


def scaling_study(
    data: Path | str = "campaign/lmdb",
    output: Path | str = "campaign/scaling",
    vary: str = "data",
    *,
    models: Sequence[str] = ("schnet",),
    task: str = "s2ef",
    sizes: Sequence[str] = (),
    subsets: Sequence[int] = (),
    variant: str | None = None,
    epochs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    validation: Sequence[Path | str] = (),
    relaxations: int = 0,
    seed: int = 0,
    device: str = "auto",
    jobs: int | None = None,
    progress: Progress = silent,
) -> Scaling:
    """Train each model at each point, and write a picture and a table into `output`.

    `vary` is "data" (nested `subsets`), "model" (`sizes`: names, or TOML files laid over "small") or
    "sources". The runs are kept in `output`/runs, so the same call carries on, and studies share runs.
    With `relaxations`, each model also relaxes that many systems of each validation subsplit, for ADwT.
    """
    data, output, task, vary = Path(data), Path(output), task_name(task), vary.lower()
    sizes, validation = list(always_iterable(sizes)), list(always_iterable(validation))
    if vary not in STUDIES:
        raise unknown("thing to vary", vary, STUDIES)
    if (subsets and vary != "data") or (len(sizes) > 1 and vary != "model"):
        raise OcdataError(
            "A study varies one thing: --subsets go with --vary data, several --sizes with model."
        )
    models = list(dict.fromkeys(always_iterable(models)))
    if not models or any(split_model_name(model)[1] for model in models):
        raise OcdataError("Name at least one model, and give its size with --sizes.")
    trials = _trials(data, task, vary, sizes, subsets, list(map(Path, validation)), overrides or {})
    recipes = [load_recipe(model, task, t.size, variant, t.overrides) for model in models for t in trials]
    # Left to themselves, recipes train for less long on more data, which would bend the curve.
    epochs = epochs or min(recipe.epochs for recipe in recipes)
    if relaxations and (task != "s2ef" or not stage_splits(data / "is2re", "val")):
        raise OcdataError(f"--relax needs --task s2ef, and a validation split in {data / 'is2re'}.")
    from ocdata.training.train import train

    points: list[Point] = []

    def overall(done: int, total: int) -> None:
        progress(100 * len(points) + 100 * done // total, 100 * len(recipes))

    for model in models:
        for trial in trials:
            result = train(
                data,
                model=model,
                task=task,
                size=trial.size,
                variant=variant,
                epochs=epochs,
                overrides=merged({"validation_frames": _VALIDATION_FRAMES}, trial.overrides),
                seed=seed,
                subset=trial.subset,
                sources=trial.sources,
                validation=validation,
                runs_folder=output / "runs",
                device=device,
                jobs=jobs,
                progress=overall,
            )
            relaxed = _relaxation_scores(result, data, relaxations, device) if relaxations else {}
            points.append(_point(trial.label, result, relaxed))
    stem = "-".join(filter(None, [task, vary, variant and variant.lower()]))
    fits = fit_power_laws(points, vary)
    study = Scaling(vary, epochs, points, fits, output / f"{stem}.png", output / f"{stem}.csv")
    write_atomic(study.picture, as_png(scaling_figure(points, fits, vary)))
    _write_table(study)
    return study


def _trials(
    data: Path,
    task: str,
    vary: str,
    sizes: Sequence[str],
    subsets: Sequence[int],
    validation: list[Path],
    overrides: Mapping[str, Any],
) -> list[_Trial]:
    folder = task_folder(data, task)
    base = None if is_split(folder) else ["relax"]
    available = len(open_training_data(data, task, base, validation).train)
    trials = []
    for name in dict.fromkeys(sizes or (("tiny", "small", "paper") if vary == "model" else ("small",))):
        own = name.endswith(".toml")
        settings = merged(overrides, read_toml(Path(name))) if own else overrides
        trials.append(_Trial(Path(name).stem, "small" if own else name, settings, base))
    if vary == "data":
        default = (round(available / 3**step) for step in range(4))
        counts = sorted(set(subsets or (count for count in default if count >= _SMALLEST_SUBSET)))
        if counts and not 0 < counts[0] <= counts[-1] <= available:
            raise OcdataError(f"{folder} has {available:,} structures to learn from. Ask for 1 to that many.")
        trials = [trials[0]._replace(label=f"{count:,}", subset=count) for count in counts]
    if vary == "sources":
        extras = [name for name in ("rattled", "md") if base and (folder / SOURCES[name]).is_dir()]
        if not extras:
            raise OcdataError(
                f"{folder} has no MD or rattled frames. They serve S2EF: run them, and export again."
            )
        mixes = [
            ["relax"],
            *(["relax", name] for name in extras),
            *([["relax", *extras]] if extras[1:] else []),
        ]
        trials = [trials[0]._replace(label=" + ".join(mix), sources=mix) for mix in mixes]
    if len(trials) < 2:
        raise OcdataError(
            f"A study needs at least two subsets or sizes. {folder} has {available:,} structures."
        )
    return trials


def _relaxation_scores(result: TrainingResult, data: Path, count: int, device: str) -> dict[str, float]:
    """ADwT for each validation subsplit. A small subset may lack elements, which is part of its error."""
    from ocdata.models.predictor import Predictor
    from ocdata.training.evaluate import evaluate_relaxations
    from ocdata.training.relax import relax

    predictor = Predictor(result.checkpoint, device, factory=result.model, allow_unseen=True)
    folder = relax(predictor, [data], limit=count, default_output=result.folder / "relaxed").folder
    return {split: score.model["adwt"] for split, score in evaluate_relaxations(folder).scores.items()}


def _point(label: str, result: TrainingResult, adwt: Mapping[str, float]) -> Point:
    """As in the paper's Figure 6, each validation subsplit weighs the same in the mean."""
    by_split = {split: dict(score.model) for split, score in result.validation.items()}
    for split, share in adwt.items():
        by_split.setdefault(split, {})["adwt"] = share
    values = {name: [scores[name] for scores in by_split.values() if name in scores] for name in LABELS}
    mean = {name: float(np.mean(some)) for name, some in values.items() if some}
    return Point(result.model, label, result.train_count, result.parameters, mean, by_split, result.folder)


def _write_table(study: Scaling) -> None:
    metrics = list(study.points[0].mean)
    rows = (
        [
            p.model,
            p.label,
            p.structures,
            p.parameters,
            study.epochs,
            split,
            *map(scores.get, metrics),
            p.run.name,
        ]
        for p in study.points
        for split, scores in {"mean": p.mean, **p.by_split}.items()
    )
    write_csv(
        study.table, ["model", "point", "structures", "parameters", "epochs", "split", *metrics, "run"], rows
    )
