"""Summarise a dataset, ours or anyone's, and verify it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ocdata.dataset.manifest import CARD, MANIFEST, Card, Manifest, read_description
from ocdata.dataset.reader import Dataset, find_datasets, open_dataset
from ocdata.errors import OcdataError
from ocdata.files import file_digest
from ocdata.progress import Progress, silent

# Of a larger split this many entries are read, evenly spread, unless all are asked for.
SAMPLED_ENTRIES = 5000
_PROBLEMS_PER_SPLIT = 5


@dataclass
class SplitSummary:
    name: str
    task: str
    entries: int
    energy_kind: str | None = None  # None: the files do not say
    level: str | None = None
    read: int = 0  # the rest describes only these
    atoms: tuple[int, int] | None = None  # the fewest and the most
    elements: list[str] = field(default_factory=list)
    energy: tuple[float, float, float] | None = None  # lowest, median, highest
    largest_force: float | None = None


@dataclass
class Inspection:
    path: Path
    splits: list[SplitSummary] = field(default_factory=list)
    manifest: Manifest | None = None
    verified_files: int = 0  # by their checksums
    problems: list[str] = field(default_factory=list)


def inspect_dataset(
    path: Path | str,
    every_entry: bool = False,
    progress: Progress = silent,
) -> Inspection:
    """`path` is an export, any folder with splits under it, one split, or one file."""
    path = Path(path)
    found = Inspection(path)
    found.manifest = read_description(Manifest, path / MANIFEST)
    folders = find_datasets(path) if path.is_dir() else [path]
    described = sorted(card.parent for depth in ("", "*/", "*/*/") for card in path.glob(f"{depth}{CARD}"))
    if not found.manifest and not described and (not folders or not path.exists()):
        open_dataset(path)  # it says what is wrong
    cards = {folder: read_description(Card, folder / CARD) for folder in described}
    if path.is_file():
        cards = {path.parent: read_description(Card, path.with_name(CARD))}
    listed = {path: found.manifest} if found.manifest else cards
    records = {
        folder / name: record
        for folder, description in listed.items()
        for name, record in (description.files.items() if description else ())
        if path.is_dir() or name == path.name
    }
    damaged: set[Path] = set()
    for done, (file, record) in enumerate(records.items()):
        progress(done, len(records))
        if not file.is_file() or file.stat().st_size != record.bytes or file_digest(file) != record.sha256:
            damaged |= {file, file.parent}
            state = "fails its checksum" if file.is_file() else "is missing"
            found.problems.append(f"{file} {state}. Copy or export it again.")
        else:
            found.verified_files += 1
    for folder in sorted({*folders, *(folder for folder in described if cards[folder])}):
        name, card = folder.name if folder == path else folder.relative_to(path).as_posix(), cards.get(folder)
        if folder in damaged:  # LMDB trusts its pages, and a damaged one can kill the process
            continue
        if card and card.format == "extxyz":
            found.splits.append(SplitSummary(name, card.task, card.count, card.energy_kind, card.level.id))
            continue
        try:
            dataset = open_dataset(folder, verify=True)
            found.splits.append(_summary(dataset, name, every_entry, found.problems, progress))
        except OcdataError as error:
            if folder == path and not found.problems:
                raise
            found.problems.append(str(error))
    return found


def _summary(
    dataset: Dataset, name: str, every_entry: bool, problems: list[str], progress: Progress
) -> SplitSummary:
    from ase.data import chemical_symbols

    count, natoms = len(dataset), dataset.natoms
    summary = SplitSummary(
        name, dataset.task, count, dataset.energy_kind, dataset.level.id if dataset.level else None
    )
    wanted = count if every_entry else min(count, SAMPLED_ENTRIES)
    sizes, elements, energies, faults = set(), set(), [], []
    for step in range(wanted):
        if step % 1000 == 0:
            progress(step, wanted)
        index = step * (count - 1) // max(wanted - 1, 1)
        try:
            sample = dataset[index]
            if natoms is not None and natoms[index] != len(sample.numbers):
                raise OcdataError(f"metadata.npz of {dataset.path} is wrong about entry {index}. Delete it.")
        except OcdataError as error:
            faults.append(str(error))
            if len(faults) == _PROBLEMS_PER_SPLIT:
                break
            continue
        summary.read += 1
        sizes.add(len(sample.numbers))
        elements.update(sample.numbers.tolist())
        if sample.energy is not None and (wanted <= 1_000_000 or step % (wanted // 1_000_000) == 0):
            energies.append(sample.energy)
        if sample.forces is not None:
            force = float(np.linalg.norm(sample.forces[~sample.fixed], axis=1).max(initial=0))
            summary.largest_force = max(force, summary.largest_force or 0)
    problems += faults
    summary.atoms = (min(sizes), max(sizes)) if sizes else None
    summary.elements = sorted(chemical_symbols[z] for z in elements if 0 < z < len(chemical_symbols))
    summary.energy = (min(energies), float(np.median(energies)), max(energies)) if energies else None
    return summary
