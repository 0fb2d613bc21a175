"""Check a submission against test labels, and score it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from ase import Atoms

from ocdata.campaign.plan import Plan
from ocdata.dataset.reader import Dataset, open_dataset
from ocdata.dataset.sample import Sample
from ocdata.errors import OcdataError
from ocdata.frames import Array, make_atoms
from ocdata.progress import Progress, silent
from ocdata.reports.submission_file import VECTORS, Submission, open_submission
from ocdata.structures.splits import SUBSPLITS
from ocdata.training import metrics
from ocdata.training.data import energy_kind_of, task_folder
from ocdata.training.single_points import SinglePoints

# What one array may take once unpacked: several times what right answers need, and no more.
_BYTES_PER_ENTRY, _BYTES_PER_ATOM, _ATOMS_IF_UNKNOWN = 256, 48, 200
_BATCH = 2000


@dataclass(frozen=True)
class Score:
    task: str
    subsplits: dict[str, metrics.Metrics]
    counts: dict[str, int]
    labels: str  # a digest of the labels. Only scores against the same ones can be ranked
    energy_kind: str
    level: str | None
    pending: int = 0  # single points that FbT and AFbT still wait for


def score_submission(
    path: Path | str,
    labels: Path | str,
    *,
    plan: Plan | None = None,
    progress: Progress = silent,
) -> Score:
    """`labels` is an export whose test splits have labels. The task follows from the file's arrays.

    With a `plan`, IS2RS also gets FbT and AFbT from its engine's single points. Those not yet computed are
    requested, for `run` or `submit` to carry out.
    """
    with open_submission(Path(path)) as submission:
        datasets = _test_splits(Path(labels), submission.task)
        for name in set(submission.subsplits) - set(datasets):
            if submission.array(f"{name}_ids", "USiu").size:
                raise submission.refusal(f"it has ids for {name}, and {labels} has no such test split")
        first = next(iter(datasets.values()))
        kind = energy_kind_of(first) or "none"
        stated = str(submission.array("energy_kind", "U")) if "energy_kind" in submission else kind
        if submission.task != "is2rs" and "none" not in (stated, kind) and stated != kind:
            raise submission.refusal(f"it holds {stated[:20]} energies, and the labels are {kind} ones")
        # A force-only model has no energies to score.
        energies = submission.task == "is2re" or (
            submission.task == "s2ef"
            and "none" not in (stated, kind)
            and any(f"{name}_energy" in submission for name in datasets)
        )
        level = first.level.id if first.level else None
        checks = SinglePoints(plan) if plan and submission.task == "is2rs" else None
        if checks and plan and level not in (None, plan.level.id):
            raise OcdataError(f"The labels are of the level {level}, so {plan.level.id} cannot judge forces.")
        counts = {name: len(dataset) for name, dataset in datasets.items()}
        scores, hasher, done = {}, hashlib.sha256(), 0
        for name, dataset in datasets.items():
            answers, tally, samples = (
                _Answers(submission, name, dataset, energies),
                metrics.Tally(),
                iter(dataset),
            )
            while batch := list(islice(samples, _BATCH)):
                tally += answers.score(batch)
                hasher.update(b"".join(map(_label_bytes, batch)))
                progress(done := done + len(batch), sum(counts.values()))
            answers.check_ids()
            if checks:
                tally += checks.score(answers.images(), np.array(answers.distances))
            scores[name] = tally.means()
    pending = checks.request_missing() if checks else 0
    if pending:  # a mean over some of the subsplits could not be ranked
        scores = {name: {"adwt": found["adwt"]} for name, found in scores.items()}
    return Score(submission.task, scores, counts, hasher.hexdigest()[:16], kind, level, pending)


class _Answers:
    """One subsplit of a submission."""

    def __init__(self, submission: Submission, name: str, dataset: Dataset, has_energies: bool) -> None:
        self._task, self._name, self._refusal = submission.task, name, submission.refusal
        self._missing: list[str] = []
        self._relaxed: list[tuple[Sample, Array]] = []
        self.distances: list[float] = []  # IS2RS: of each of those from its true minimum
        allowance = _BYTES_PER_ENTRY * len(dataset)
        ids = submission.array(f"{name}_ids", "USiu", allowance)
        if ids.ndim != 1:
            raise self._refusal(f"{name}_ids has the shape {ids.shape}, and must be (n,)")
        self._rows: dict[str, int] = {}  # those not scored yet
        for row, value in enumerate(ids.tolist()):
            key = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            if self._rows.setdefault(key, row) != row:
                raise self._refusal(f"{name}_ids repeats the id {key[:40]!r}")
        self._energies = submission.numbers(f"{name}_energy", (), allowance) if has_energies else None
        if self._energies is not None and len(self._energies) != len(ids):
            raise self._refusal(f"{name}_energy has {len(self._energies):,} rows for {len(ids):,} ids")
        if vectors := VECTORS.get(self._task):
            atoms = _ATOMS_IF_UNKNOWN * len(dataset) if dataset.natoms is None else int(dataset.natoms.sum())
            self._vectors = submission.numbers(f"{name}_{vectors}", (3,), _BYTES_PER_ATOM * atoms)
            cuts = submission.array(f"{name}_chunk_idx", "iu", allowance).astype(np.int64)
            self._starts = np.concatenate([[0], cuts.ravel(), [len(self._vectors)]])
            if len(ids) and (cuts.shape != (len(ids) - 1,) or (np.diff(self._starts) < 0).any()):
                raise self._refusal(
                    f"{name}_chunk_idx must be {len(ids) - 1:,} rising row numbers of {name}_{vectors}"
                )

    def score(self, samples: Sequence[Sample]) -> metrics.Tally:
        keys = [f"{s.sid}_{s.fid}" if self._task == "s2ef" else str(s.sid) for s in samples]
        rows = [self._rows.pop(key, -1) for key in keys]
        self._missing += [key for key, row in zip(keys, rows, strict=True) if row < 0]
        if self._missing:
            return metrics.Tally()
        if self._task == "is2re":
            return metrics.score_energies(*self._energy_pair(rows, samples))
        vectors = [self._vectors_of(*entry) for entry in zip(keys, rows, samples, strict=True)]
        if self._task == "is2rs":
            distances = [
                metrics.mean_distance(positions[~s.fixed], _label(s, "relaxed_positions")[~s.fixed], s.cell)
                for positions, s in zip(vectors, samples, strict=True)
            ]
            self._relaxed += zip(samples, vectors, strict=True)
            self.distances += distances
            return metrics.score_distances(np.array(distances))
        forces = np.concatenate(vectors), np.concatenate([_label(s, "forces")[~s.fixed] for s in samples])
        if self._energies is None:
            return metrics.score_forces(*forces)
        return metrics.score_s2ef(
            *self._energy_pair(rows, samples), *forces, np.array(list(map(len, vectors)))
        )

    def images(self) -> dict[int, Atoms]:
        """IS2RS: the predicted structures, by sid. Fixed atoms stay put, whatever the file says of them."""
        return {
            s.sid: make_atoms(
                s.numbers, np.where(s.fixed[:, None], s.positions, found), s.cell, s.tags, s.fixed
            )
            for s, found in self._relaxed
        }

    def check_ids(self) -> None:
        faults = [
            f"{phrase} ({len(ids):,}, such as {ids[0][:40]!r})"
            for phrase, ids in (
                ("lacks ids", self._missing),
                ("has ids that are not in the test set", [*self._rows]),
            )
            if ids
        ]
        if faults:
            raise self._refusal(f"{self._name}_ids {' and '.join(faults)}")

    def _energy_pair(self, rows: list[int], samples: Sequence[Sample]) -> tuple[Array, Array]:
        assert self._energies is not None
        return self._energies[rows].astype(float), np.array([_label(s, "energy") for s in samples])

    def _vectors_of(self, key: str, row: int, sample: Sample) -> Array:
        found = self._vectors[self._starts[row] : self._starts[row + 1]]
        atoms, which = (
            (sample.numbers, "") if self._task == "is2rs" else (sample.numbers[~sample.fixed], "free ")
        )
        if len(found) != len(atoms):
            raise self._refusal(
                f"{self._name}_{VECTORS[self._task]} has {len(found):,} rows for the id {key!r}, "
                f"which has {len(atoms):,} {which}atoms"
            )
        return found.astype(float)


def _test_splits(labels: Path, task: str) -> Mapping[str, Dataset]:
    folder = task_folder(labels, "s2ef" if task == "s2ef" else "is2re")
    found = {name: open_dataset(path) for name in SUBSPLITS if (path := folder / f"test_{name}").is_dir()}
    if not found:
        raise OcdataError(
            f"{folder} has no test split. Add systems and export again, or name other --labels."
        )
    return found


def _label(sample: Sample, name: str) -> Array:
    if (value := getattr(sample, name)) is None:
        raise OcdataError(
            f"The test entry {sample.sid} has no {name.replace('_', ' ')} to score against. Name withheld "
            "labels with --labels: their folder lies beside the export, and ends in -test-labels."
        )
    return np.asarray(value, float)


def _label_bytes(sample: Sample) -> bytes:
    values = (sample.energy, sample.forces, sample.relaxed_positions)
    parts = (np.asarray(value, np.float32).tobytes() for value in values if value is not None)
    return b"%d %d " % (sample.sid, sample.fid) + b"".join(parts)
