"""A model's predictions against a split's labels, beside the median baseline."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ocdata.dataset.reader import Dataset
from ocdata.dataset.sample import Sample
from ocdata.errors import OcdataError
from ocdata.frames import Array
from ocdata.models.predictor import Predictor, in_passes
from ocdata.training.batches import labels, structure_of
from ocdata.training.data import energy_kind_of
from ocdata.training.metrics import Tally, score_energies, score_forces, score_s2ef
from ocdata.training.runs import SplitScore

_ATOMS_AT_ONCE = 4000
_POINTS_KEPT = 2000


@dataclass
class Scoring:
    """A running score. Those of several processes add up."""

    count: int = 0
    model: Tally = field(default_factory=Tally)
    baseline: Tally = field(default_factory=Tally)
    unseen: set[str] = field(default_factory=set)
    points: dict[str, Array] = field(default_factory=dict)  # "energy", "force" -> [n, 2] label, prediction

    def __add__(self, other: Scoring) -> Scoring:
        points = dict(self.points)
        for name, more in other.points.items():
            points[name] = np.concatenate([points.get(name, more[:0]), more])[:_POINTS_KEPT]
        model, baseline = self.model + other.model, self.baseline + other.baseline
        return Scoring(self.count + other.count, model, baseline, self.unseen | other.unseen, points)

    def result(self) -> SplitScore:
        return SplitScore(self.count, self.model.means(), self.baseline.means(), sorted(self.unseen))


def check_comparable(predictor: Predictor, dataset: Dataset, stated_energy: str | None = None) -> None:
    """Refuse a split whose labels are not what the model predicts."""
    if dataset.task != predictor.task:
        raise OcdataError(
            f"{predictor.name} is an {predictor.task.upper()} model, "
            f"but {dataset.path} is {dataset.task.upper()} data. "
            "Name the whole export; or, to reach relaxed energies with an S2EF model, use `ocdata relax`."
        )
    kind = energy_kind_of(dataset, stated_energy)
    if predictor.energy_kind != "none" and kind not in (None, predictor.energy_kind):
        raise OcdataError(
            f"{predictor.name} predicts {predictor.energy_kind} energies, but {dataset.path} holds "
            f"{'no' if kind == 'none' else kind} energies. "
            f"Export the data with --energy {predictor.energy_kind}."
        )


def score_samples(
    predictor: Predictor,
    samples: Iterable[Sample],
    total: int,
    medians: Mapping[str, Any],
) -> Scoring:
    """Score `samples`, which are all or part of a split of `total`."""
    scoring, random = Scoring(), np.random.default_rng(0)
    for batch in in_passes(samples, _ATOMS_AT_ONCE):
        scored = _score_batch(predictor, batch, medians)
        share = -(-_POINTS_KEPT * len(batch) // total)
        scored.points = {name: random.permutation(points)[:share] for name, points in scored.points.items()}
        scoring += scored
    return scoring


def _score_batch(predictor: Predictor, samples: Sequence[Sample], medians: Mapping[str, Any]) -> Scoring:
    predictions = list(predictor.stream(map(structure_of, samples)))
    free = ~np.concatenate([sample.fixed for sample in samples])
    counts = np.array([np.count_nonzero(~sample.fixed) for sample in samples])
    target: dict[str, Array] = {}
    model, baseline = {}, {}
    if predictor.energy_kind != "none":
        target["energy"] = np.array(labels(samples, "energy"), float)
        model["energy"] = np.array([prediction.energy for prediction in predictions])
    if predictor.task == "s2ef":
        forces: list[Any] = [prediction.forces for prediction in predictions]
        target["force"] = np.concatenate(labels(samples, "forces"), dtype=float)[free]
        model["force"] = np.concatenate(forces)[free]
    for name, values in target.items():
        if medians.get(name) is not None:
            baseline[name] = np.broadcast_to(medians[name], values.shape)
    return Scoring(
        len(samples),
        _tally(model, target, counts),
        _tally(baseline, target, counts),
        set(predictor.model.unseen(np.unique(np.concatenate([sample.numbers for sample in samples])))),
        {name: np.column_stack([target[name].ravel(), model[name].ravel()]) for name in target},
    )


def _tally(predicted: dict[str, Array], target: dict[str, Array], counts: Array) -> Tally:
    if len(predicted) == 2:
        return score_s2ef(predicted["energy"], target["energy"], predicted["force"], target["force"], counts)
    if "force" in predicted:
        return score_forces(predicted["force"], target["force"])
    return score_energies(predicted["energy"], target["energy"]) if predicted else Tally()
