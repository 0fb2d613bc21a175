"""Which entries a run learns from, and which it is scored on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ocdata.campaign.folder import MARKER
from ocdata.dataset.reader import Dataset, dataset_files, open_dataset
from ocdata.dataset.sample import Sample
from ocdata.errors import OcdataError, unknown
from ocdata.files import digest, stable_fraction, visible_names
from ocdata.frames import LARGEST_ADSORPTION_ENERGY, Array, EnergyKind
from ocdata.structures.splits import SPLITS
from ocdata.training.order import Shuffle

SOURCES = {"relax": "train", "md": "train_md", "rattled": "train_rattled"}
HELD_OUT = "held_out"
_HELD_OUT_SHARE = 0.1
_MAX_TO_HOLD_OUT_FROM = 5_000_000
_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Entries:
    """Datasets end to end, or a part of them."""

    datasets: Sequence[Dataset]
    chosen: Array | None = None  # indices into the whole
    subsets: tuple[tuple[Shuffle, int], ...] = ()  # each keeps the first so many of a shuffle

    def __len__(self) -> int:
        if self.subsets:
            return self.subsets[-1][1]
        return sum(map(len, self.datasets)) if self.chosen is None else len(self.chosen)

    def __iter__(self) -> Iterator[Sample]:
        return self.every(0, 1)

    def every(self, first: int, step: int) -> Iterator[Sample]:
        for start in range(first, len(self), step * _BLOCK):
            yield from self.read(np.arange(start, min(len(self), start + step * _BLOCK), step))

    def at_most(self, count: int, key: str) -> Entries:
        """A random part. With the same `key`, a smaller part lies within a larger one."""
        if count >= len(self):
            return self
        return replace(self, subsets=(*self.subsets, (Shuffle(len(self), key), count)))

    def read(self, places: Array) -> Iterator[Sample]:
        return (dataset[index] for dataset, index in self._locate(places))

    def sizes(self, places: Array) -> Array:
        """Numbers of atoms; 1 where a dataset does not list them."""
        return np.array([1 if d.natoms is None else d.natoms[index] for d, index in self._locate(places)])

    def fingerprint(self) -> str:
        """Changes when the data does: by its checksums where it has them, and by a few probes."""
        sums = [sorted(f.sha256 for f in d.card.files.values()) if d.card else len(d) for d in self.datasets]
        probes = [(s.sid, s.fid, s.energy, s.positions.tolist()) for s in self.at_most(8, "probe")]
        return digest(len(self), sums, probes)

    def _locate(self, places: Array) -> Iterator[tuple[Dataset, int]]:
        for shuffle, _ in reversed(self.subsets):
            places = shuffle(places)
        if self.chosen is not None:
            places = self.chosen[places]
        starts = np.cumsum([0, *map(len, self.datasets)])
        owners = np.searchsorted(starts, places, side="right") - 1
        return zip(
            (self.datasets[owner] for owner in owners), (places - starts[owners]).tolist(), strict=True
        )


@dataclass(frozen=True)
class TrainingData:
    train: Entries
    validation: dict[str, Entries]
    energy_kind: EnergyKind
    level: str | None
    sources: dict[str, int]  # folder name -> entries
    notes: list[str] = field(default_factory=list)


def task_folder(data: Path, task: str) -> Path:
    """`data` itself, or its folder for `task` if it is an export or a campaign."""
    if not data.exists():
        raise OcdataError(
            f"There is no dataset at {data}. Run `ocdata export-lmdb` first, or name another "
            "campaign with -C or a dataset with --data."
        )
    if (data / MARKER).is_file():
        return task_folder(data / "lmdb", task)
    if (data / task).is_dir():
        return data / task
    if (data / "s2ef").is_dir() or (data / "is2re").is_dir():
        why = " Only converged, undamaged relaxations serve IS2RE." if task == "is2re" else ""
        raise OcdataError(f"{data} has no {task} data.{why} Finish more calculations, then export again.")
    return data


def is_split(path: Path) -> bool:
    return path.is_file() or bool(dataset_files(path))


def stage_splits(folder: Path, stage: str) -> dict[str, Path]:
    """The splits in `folder` called `stage` or `stage`_…, in the paper's order."""
    names = [name for name in visible_names(folder) if stage in (name, name.partition("_")[0])]
    names.sort(key=lambda name: (SPLITS.index(name) if name in SPLITS else len(SPLITS), name))
    return {name: folder / name for name in names if (folder / name).is_dir()}


def energy_kind_of(dataset: Dataset, stated: str | None = None) -> EnergyKind | None:
    """What the dataset says, else what the user `stated`, else what the size of its labels shows."""
    if stated not in (None, "adsorption", "total"):
        raise unknown("kind of energy", str(stated), ("adsorption", "total"))
    if dataset.energy_kind and stated not in (None, dataset.energy_kind):
        raise OcdataError(
            f"{dataset.path} holds {dataset.energy_kind} energies. Leave out --energy {stated}."
        )
    if dataset.energy_kind or stated:
        return dataset.energy_kind or ("total" if stated == "total" else "adsorption")
    energies = [abs(s.energy) for s in Entries([dataset]).at_most(100, "kind") if s.energy is not None]
    if not energies:
        return None
    return "adsorption" if np.median(energies) <= LARGEST_ADSORPTION_ENERGY else "total"


def open_training_data(
    data: Path,
    task: str,
    sources: Sequence[str] | None = None,
    validation: Sequence[Path] = (),
    energy: str | None = None,
) -> TrainingData:
    """`data` is an export, the folder of one task's splits, or a single split."""
    folder = task_folder(data, task)
    if is_split(folder):
        if sources:
            raise OcdataError(
                f"{folder} is a single split. Leave out --sources, or name the folder above it."
            )
        paths, folder = [folder], folder.resolve().parent
    else:
        paths = _source_folders(folder, sources)
    train = [open_dataset(path) for path in paths]
    named = {
        path.name if len({p.name for p in validation}) == len(validation) else str(path): path
        for path in validation
    }
    scored = {
        name: open_dataset(path)
        for name, path in (named or stage_splits(folder, "val")).items()
        if named or path.resolve() != paths[0].resolve()
    }
    kind, level, notes = _common_labels([*train, *scored.values()], task, energy)
    entries, held = Entries(train), {name: Entries([dataset]) for name, dataset in scored.items()}
    if not held:
        entries, held[HELD_OUT], note = _hold_out(train)
        notes.append(note)
    return TrainingData(entries, held, kind, level, {d.path.name: len(d) for d in train}, notes)


def _source_folders(folder: Path, sources: Sequence[str] | None) -> list[Path]:
    present = stage_splits(folder, "train")
    if not sources:
        names = [name for name in SOURCES.values() if name in present]
        if not names:
            raise OcdataError(
                f"{folder} has no train split. Export more systems, or name one split with --data."
            )
        return [present[name] for name in names]
    names = list(dict.fromkeys(SOURCES.get(source.lower(), source) for source in sources))
    for name in names:
        if name not in present:
            known = [next((key for key in SOURCES if SOURCES[key] == other), other) for other in present]
            raise OcdataError(f"{folder} has no source {name}. It has: {', '.join(known) or 'none'}.")
    return [present[name] for name in names]


def _common_labels(
    datasets: list[Dataset], task: str, stated: str | None
) -> tuple[EnergyKind, str | None, list[str]]:
    kinds: dict[EnergyKind, Path] = {}
    for dataset in datasets:
        if dataset.task != task:
            raise OcdataError(
                f"{dataset.path} is {dataset.task} data. Train on it with --task {dataset.task}."
            )
        kind = energy_kind_of(dataset, stated)
        if dataset[0].energy is None and dataset[0].forces is None:
            raise OcdataError(f"{dataset.path} has no labels, so nothing can be learnt or scored on it.")
        kinds.setdefault(kind or "none", dataset.path)
    levels = {dataset.level.id: dataset.path for dataset in datasets if dataset.level}
    for what, found in (("kinds of energy", kinds), ("levels of theory", levels)):
        if len(found) > 1:
            which = " and ".join(f"{path} ({name})" for name, path in found.items())
            raise OcdataError(f"{which} hold different {what}, which cannot be mixed. Export them together.")
    (kind,) = kinds
    guessed = not stated and not any(dataset.energy_kind for dataset in datasets)
    note = (
        f"The files do not say which energies they hold; by their size, {kind} ones. --energy overrules this."
    )
    return kind, next(iter(levels), None), [note] if guessed and kind != "none" else []


def _hold_out(datasets: list[Dataset]) -> tuple[Entries, Entries, str]:
    whole = Entries(datasets)
    advice = "Add systems and export again, or name a validation split with --validation."
    if len(whole) > _MAX_TO_HOLD_OUT_FROM:
        raise OcdataError(f"{datasets[0].path} has no validation split, and is too long to divide. {advice}")
    sids = np.fromiter((sample.sid for sample in whole), np.int64, len(whole))
    first = len(datasets[0])  # MD and rattled frames are never scored
    systems = sorted(np.unique(sids[:first]).tolist(), key=lambda sid: stable_fraction("held out", sid))
    if len(systems) < 2:
        raise OcdataError(
            f"{datasets[0].path} holds a single system, so none is left to validate on. {advice}"
        )
    count = max(1, round(_HELD_OUT_SHARE * len(systems)))
    held = np.isin(sids, systems[:count])
    note = f"There is no validation split, so {count:,} of the {len(systems):,} systems were held out whole."
    if datasets[0].task == "s2ef" and len(systems) == first:
        note += " No two frames share a system id, so frames of one relaxation may lie on both sides."
    return Entries(datasets, np.flatnonzero(~held)), Entries(datasets, np.flatnonzero(held[:first])), note
