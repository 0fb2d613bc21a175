"""What `predict`, `relax` and `evaluate` are given: splits of a dataset, or users' structure files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import always_iterable

from ocdata.dataset.reader import SUFFIXES, Dataset, open_dataset
from ocdata.dataset.sample import Sample
from ocdata.errors import OcdataError, unknown
from ocdata.files import digest, visible_names
from ocdata.frames import Array, held_atoms
from ocdata.models.graph import MAX_ATOMS, Structure, build_graph
from ocdata.models.recipes import Architecture
from ocdata.structures.reading import check_atoms, check_no_overlap, read_structures
from ocdata.training.data import Entries, is_split, stage_splits, task_folder

if TYPE_CHECKING:
    from ase import Atoms

FILES = "files"


@dataclass(frozen=True, eq=False)
class Source:
    """One split, or else all the structure files together."""

    name: str
    entries: Entries | list[Sample]
    dataset: Dataset | None = None
    file_names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, places: Array) -> Iterator[Sample]:
        entries = self.entries
        return entries.read(places) if isinstance(entries, Entries) else (entries[place] for place in places)

    def id_of(self, sample: Sample) -> str:
        """As the challenge names it; for a file, its path, with @N if it holds several structures."""
        if self.dataset is None:
            return self.file_names[sample.sid]
        return f"{sample.sid}_{sample.fid}" if self.dataset.task == "s2ef" else str(sample.sid)

    def fingerprint(self) -> str:
        if isinstance(self.entries, Entries):
            return self.entries.fingerprint()
        arrays = [(s.numbers, s.positions, s.cell, s.tags, s.fixed) for s in self.entries]
        return digest(list(self.file_names), [[array.tolist() for array in each] for each in arrays])


def find_splits(data: Path, task: str, wanted: Sequence[str]) -> dict[str, Path]:
    """The splits of `data` that `wanted` names, singly (val_id) or by stage (val). A lone split is itself."""
    folder = task_folder(data, task)
    if is_split(folder):
        return {folder.resolve().name if folder.is_dir() else folder.stem: folder}
    present = [
        name for name in sorted(visible_names(folder)) if (folder / name).is_dir() and is_split(folder / name)
    ]
    if not present:
        raise OcdataError(
            f"{folder} holds no dataset. Name an export, one split of LMDB, or structure files."
        )
    found: dict[str, Path] = {}
    for name in map(str.lower, always_iterable(wanted)):
        chosen = {name: folder / name} if name in present else {}
        if name in ("val", "test"):
            chosen = stage_splits(folder, name)
            if not chosen:
                raise OcdataError(
                    f"{folder} has no {name} split, as happens in a small campaign. "
                    f"Add systems, or choose with --split from {', '.join(present)}."
                )
        if not chosen:
            raise unknown(f"split of {folder}", name, present)
        found |= chosen
    return found


def open_sources(
    paths: Iterable[Path | str] | Path | str,
    task: str,
    splits: Sequence[str],
    architecture: Architecture,
    limit: int | None = None,
) -> list[Source]:
    """`limit` takes that many structures of each split, at random but always the same ones."""
    sources: dict[str, Source] = {}
    samples: list[Sample] = []
    names: list[str] = []
    for path in dict.fromkeys(map(Path, always_iterable(paths))):
        if path.is_file() and not path.name.endswith(SUFFIXES):
            images = read_structures(path)
            for number, atoms in enumerate(images):
                names.append(f"{path}@{number}" if len(images) > 1 else str(path))
                samples.append(_as_sample(atoms, names[-1], len(samples), architecture))
            continue
        if not path.exists() and path.suffix:
            raise OcdataError(f"There is no file {path}. Check the path.")
        for name, folder in find_splits(path, task, splits).items():
            if name in sources:
                raise OcdataError(f"Two of the splits are called {name}. Give each a command of its own.")
            entries = Entries([dataset := open_dataset(folder)])
            sources[name] = Source(name, entries.at_most(limit or len(entries), "validation"), dataset)
    return [*sources.values(), *([Source(FILES, samples, None, names)] if samples else [])]


def _as_sample(atoms: Atoms, name: str, number: int, architecture: Architecture) -> Sample:
    check_atoms(atoms, name, MAX_ATOMS)
    if atoms.cell.rank < 3 or atoms.cell.volume < 1e-6:
        raise OcdataError(
            f"{name} has no cell in all three directions. Give it one, with vacuum above the slab."
        )
    check_no_overlap(atoms, name)
    try:
        structure = Structure.of(atoms)
        edges = {
            len(build_graph([structure._replace(pbc=pbc)], architecture.cutoff, 10**6).edge_pairs)
            for pbc in {tuple(atoms.pbc), (True, True, True)}
        }
        fixed = held_atoms(atoms)
    except OcdataError as error:
        raise OcdataError(f"{name}: {error}") from None
    if len(edges) > 1:
        raise OcdataError(
            f"{name} is not periodic in every direction, but its cell is so tight there that its images "
            f"would touch. Leave over {architecture.cutoff:g} Å of vacuum, or mark it as periodic."
        )
    return Sample(atoms.numbers, atoms.positions, np.array(atoms.cell), atoms.get_tags(), fixed, sid=number)
