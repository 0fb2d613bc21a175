"""Every metric of the paper, by subsplit, for a model or for the folder that `relax` wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.campaign.plan import Plan
from ocdata.dataset.reader import Dataset, open_dataset
from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.frames import Array, EnergyKind
from ocdata.models.predictor import Predictor
from ocdata.progress import Progress, silent
from ocdata.training import metrics, runs
from ocdata.training.batches import labels
from ocdata.training.data import Entries, energy_kind_of, is_split
from ocdata.training.inputs import Source, find_splits, open_sources
from ocdata.training.normalization import LabelStatistics
from ocdata.training.relax import RECORD, ledger_of
from ocdata.training.runs import SplitScore
from ocdata.training.saved_scoring import SavedScoring
from ocdata.training.scoring import Scoring, check_comparable, score_samples
from ocdata.training.single_points import SinglePoints


@dataclass(frozen=True)
class Evaluation:
    task: str  # s2ef, is2re, or is2rs, which includes IS2RE by relaxation
    energy_kind: EnergyKind
    scores: dict[str, SplitScore]
    notes: list[str] = field(default_factory=list)
    pending: int = 0  # single points that FbT and AFbT still wait for


def evaluate(
    model: Predictor | Path | str,
    data: Path | str = "campaign/lmdb",
    *,
    splits: Sequence[str] = ("val",),
    limit: int | None = None,
    energy: str | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score a model on its own task, beside the medians of its training labels. The same call resumes."""
    predictor = Predictor(model.model if isinstance(model, Predictor) else model, allow_unseen=True)
    predictor.name = model.name if isinstance(model, Predictor) else predictor.name
    if Path(data).is_file() and not Path(data).name.endswith("lmdb"):
        raise OcdataError(f"{data} is not a dataset. Run `ocdata import` on it, then `ocdata export-lmdb`.")
    sources = open_sources([data], predictor.task, splits, predictor.model.architecture, limit)
    datasets = [source.dataset for source in sources if source.dataset]
    for dataset in datasets:
        check_comparable(predictor, dataset, energy)
    medians = predictor.model.medians or _training_medians(datasets[0])
    total, done, scores, kept = sum(map(len, sources)), 0, {}, []
    weights = predictor.model.weights_digest()
    for source in sources:
        kept.append(SavedScoring(digest(weights, source.fingerprint(), medians)))
        for scoring in kept[-1].carry_on(partial(_score_part, predictor, source, medians), len(source)):
            progress(done + scoring.count, total)
        scores[source.name], done = scoring.result(), done + len(source)
    for saved in kept:
        saved.discard()
    return Evaluation(
        predictor.task, predictor.energy_kind, scores, _level_notes(predictor.model.level, datasets)
    )


def _score_part(predictor: Predictor, source: Source, medians: dict[str, Any], places: Array) -> Scoring:
    return score_samples(predictor, source.read(places), len(source), medians)


def evaluate_relaxations(
    folder: Path | str, data: Path | str | None = None, *, plan: Plan | None = None, energy: str | None = None
) -> Evaluation:
    """Score relaxed structures by ADwT, and their energies by MAE and EwT.

    `data` holds the labels, if not the dataset that was relaxed. With a `plan`, FbT and AFbT are scored from
    its engine's single points; those not yet computed are requested, for `run` or `submit` to carry out.
    """
    folder = Path(folder)
    if not (record := runs.read_record(folder, RECORD)):
        raise OcdataError(f"{folder} was not written by `ocdata relax`. Run that first.")
    paths = {name: Path(path) for name, path in record["datasets"].items()}
    if not paths:
        raise OcdataError(
            f"{folder} holds structure files, which have no true relaxed structures to score by."
        )
    if data is not None:
        found = find_splits(Path(data), "is2re", list(paths))
        paths = dict(zip(paths, found.values(), strict=True)) if len(found) == len(paths) else {}
        if not paths:
            raise OcdataError(f"{data} is one split, but {folder} holds several. Name the whole export.")
    datasets = {name: open_dataset(path) for name, path in paths.items()}
    kind, first = record["energy_kind"], next(iter(datasets.values()))
    notes = _level_notes(record["level"], list(datasets.values()))
    with_energies = kind != "none" and all(energy_kind_of(each, energy) == kind for each in datasets.values())
    if kind != "none" and not with_energies:
        notes.append(f"The energies are not scored: they are {kind} ones, and the labels are not.")
    median = _training_medians(first).get("energy") if with_energies else None
    checks = SinglePoints(plan) if plan else None
    scores = {}
    for name, dataset in datasets.items():
        answers = {answer.id: answer for answer in ledger_of(folder, name)}
        samples = [sample for sample in dataset if str(sample.sid) in answers]
        if len(samples) != record["counts"][name]:
            raise OcdataError(
                f"{len(samples):,} of the {record['counts'][name]:,} structures of {name} are both relaxed "
                f"in {folder} and listed in {dataset.path}. Run the same `ocdata relax` again."
            )
        targets, chosen = labels(samples, "relaxed_positions"), [answers[str(s.sid)] for s in samples]
        for sample, answer in zip(samples, chosen, strict=True):
            same = answer.positions.shape == sample.positions.shape
            if (
                not same
                or metrics.mean_distance(
                    answer.positions[sample.fixed], sample.positions[sample.fixed], sample.cell
                )
                > 0.01
            ):
                raise OcdataError(
                    f"System {sample.sid} of {dataset.path} is not the one relaxed in {folder}. Relax again."
                )
        tallies = []
        for positions in ([answer.positions for answer in chosen], [sample.positions for sample in samples]):
            each = list(zip(samples, positions, targets, strict=True))
            distances = np.array(
                [metrics.mean_distance(p[~s.fixed], t[~s.fixed], s.cell) for s, p, t in each]
            )
            tallies.append(metrics.score_distances(distances))
            if checks:
                images = {s.sid: s.atoms(p) for s, p, _ in each}
                tallies[-1] += checks.score(images, distances)
        if with_energies:
            truth = np.array(labels(samples, "energy"))
            tallies[0] += metrics.score_energies(np.array([answer.energy for answer in chosen]), truth)
            if median is not None:
                tallies[1] += metrics.score_energies(np.array(median), truth)
        scores[name] = SplitScore(len(samples), tallies[0].means(), tallies[1].means())
    evaluation = Evaluation("is2rs", kind, scores, notes)
    if checks:
        evaluation = replace(evaluation, pending=checks.request_missing(), notes=notes + checks.notes())
    return evaluation


def _training_medians(dataset: Dataset) -> dict[str, Any]:
    """From the train split beside `dataset`, if there is one."""
    train = dataset.files[0].parent.parent / "train"
    return (
        LabelStatistics(Entries([open_dataset(train)])).medians()
        if train.is_dir() and is_split(train)
        else {}
    )


def _level_notes(level: str | None, datasets: list[Dataset]) -> list[str]:
    others = {dataset.level.id for dataset in datasets if dataset.level} - {level}
    if level is None or not others:
        return []
    return [f"The model learnt from the level {level}, and these labels are of {', '.join(sorted(others))}."]
