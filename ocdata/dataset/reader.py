"""One reader for our exports, fairchem's, and the published OC20 files. It runs no code from them."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import lmdb

from ocdata.dataset.formats import aselmdb, oc20, safe_pickle
from ocdata.dataset.formats.block import DatasetTask
from ocdata.dataset.formats.fields import sample_from_fields
from ocdata.dataset.formats.lmdb_files import check_pages, identity, open_for_reading
from ocdata.dataset.manifest import CARD, Card, read_description
from ocdata.dataset.natoms import METADATA, read_natoms
from ocdata.dataset.sample import Sample
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.files import file_digest, visible_names
from ocdata.frames import Array, EnergyKind

SUFFIXES = (".lmdb", ".aselmdb")
# Up to this size a split's checksums take a moment. Beyond it they are left to `ocdata inspect`.
_VERIFIED_BYTES = 256 << 20


class _Shard:
    """One file. A copy in another process opens it again, and makes sure that it is still the same."""

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, identity(path)[2:]
        self._skipped: list[int] | None = None  # aselmdb: for each deleted row, the live rows before it
        try:
            with self._environment.begin() as transaction:
                following, length = transaction.get(b"nextid"), transaction.get(b"length")
                if following is not None:
                    deleted = transaction.get(b"deleted_ids")
                    rows = sorted(aselmdb.load_json(deleted)) if deleted else []
                    self._skipped = [row - 1 - earlier for earlier, row in enumerate(rows)]
                    self.count = int(aselmdb.load_json(following)) - 1 - len(rows)
                else:
                    entries = self._environment.stat()["entries"]
                    self.count = entries if length is None else int(safe_pickle.loads(length))
            if not 0 <= self.count <= self._environment.stat()["entries"]:
                raise ValueError(f"it claims {self.count:,} entries, which it does not have")
        except OcdataError:
            raise
        except Exception as error:
            raise OcdataError(f"{path} cannot be read: {error}.") from None

    @cached_property
    def _environment(self) -> lmdb.Environment:
        if identity(self.path)[2:] != self._stamp:
            raise OcdataError(f"{self.path} was replaced while it was in use. Run the command again.")
        return open_for_reading(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_environment"}

    def read(self, index: int, overall: int) -> Sample:
        environment = self._environment
        key = index if self._skipped is None else index + 1 + bisect_right(self._skipped, index)
        try:
            with environment.begin() as transaction:
                value = transaction.get(b"%d" % key)
            if value is None:
                raise ValueError("it is missing, so the file is unfinished or is not a dataset of atoms")
            if self._skipped is not None:
                return sample_from_fields(aselmdb.row_fields(value), overall)
            return oc20.decode(value) or sample_from_fields(safe_pickle.data_fields(value), overall)
        except Exception as error:  # damage to a pickle can raise anything
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise OcdataError(f"Entry {key} of {self.path} cannot be read: {cause}.") from None


class Dataset:
    """The entries of one split, read on demand. It can be sent to loader processes."""

    def __init__(self, path: Path, files: list[Path], card: Card | None, whole: bool) -> None:
        self.path, self.files, self.card = path, files, card
        self._whole = whole
        self._shards = [_Shard(file.resolve()) for file in files]
        self._starts = list(accumulate((shard.count for shard in self._shards), initial=0))
        if not len(self):
            raise OcdataError(f"{path} holds no entries.")
        self.energy_kind: EnergyKind | None = card.energy_kind if card else None  # None: the files don't say
        self.level: Level | None = card.level if card else None
        self.task: DatasetTask = card.task if card else self._guess_task()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        count = self._starts[-1]
        if not -count <= index < count:
            raise IndexError(f"{self.path} has {count:,} entries, so none at {index}")
        index = int(index) % count
        shard = bisect_right(self._starts, index) - 1
        return self._shards[shard].read(index - self._starts[shard], index)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def natoms(self) -> Array | None:
        """The number of atoms of every entry, mapped from the disk; None if the files do not list them."""
        path = self._shards[0].path.parent / METADATA
        natoms = read_natoms(path) if self._whole else None
        if natoms is not None and natoms.shape != (len(self),):
            raise OcdataError(
                f"{path} lists {natoms.size:,} entries, but {self.path} holds {len(self):,}. "
                "Restore the missing files, or delete that one."
            )
        return natoms

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "natoms"}

    def _guess_task(self) -> DatasetTask:
        sample = self[0]
        if sample.relaxed_positions is not None or sample.initial_energy is not None:
            return "is2re"
        if sample.forces is not None:
            return "s2ef"
        # With no forces to go by, as in the published test sets, only the name tells.
        return "is2re" if self.files[0].name == "data.lmdb" or "is2r" in str(self.path).lower() else "s2ef"


def dataset_files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(visible_names(folder)) if name.endswith(SUFFIXES)]


def find_datasets(root: Path, depth: int = 3) -> list[Path]:
    """The folders at or under `root` that hold a split."""
    if dataset_files(root):
        return [root]
    inner = [root / name for name in sorted(visible_names(root))] if depth else []
    return [found for folder in inner if folder.is_dir() for found in find_datasets(folder, depth - 1)]


def open_dataset(path: Path | str, verify: bool = False) -> Dataset:
    """One split: a folder of `.lmdb` or `.aselmdb` files, or a single one.

    Files with no checksums have their pages checked if they are small, or with `verify`.
    """
    path = Path(path)
    if not path.exists():
        raise OcdataError(
            f"There is no dataset at {path}. Run `ocdata export-lmdb` first, or check the path and -C."
        )
    folder = path if path.is_dir() else path.parent
    siblings = dataset_files(folder)
    files = siblings if path.is_dir() else [path]
    card = read_description(Card, folder / CARD)
    if card and card.format == "extxyz":
        raise OcdataError(f"{path} is a text release. Run `ocdata import` on it, then `ocdata export-lmdb`.")
    if card and path.is_dir():
        _check_files(folder, files, card)
    if not files:
        inner = find_datasets(path)
        hint = f"Name one split, such as {inner[0]}." if inner else "Run `ocdata export-lmdb` first."
        raise OcdataError(f"{path} holds no .lmdb or .aselmdb file. {hint}")
    if not (card and path.is_dir()) and (verify or sum(f.stat().st_size for f in files) <= _VERIFIED_BYTES):
        for file in files:
            check_pages(file)
    return Dataset(path, files, card if card and files[0].name in card.files else None, files == siblings)


def _check_files(folder: Path, files: list[Path], card: Card) -> None:
    small = sum(record.bytes for record in card.files.values()) <= _VERIFIED_BYTES
    for name, record in card.files.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != record.bytes:
            raise OcdataError(f"{folder / name} is missing or has changed size. Copy or export it again.")
        if small and file_digest(folder / name) != record.sha256:
            raise OcdataError(f"{folder / name} fails its checksum. Copy or export it again.")
    if strangers := [file for file in files if file.name not in card.files]:
        raise OcdataError(
            f"{strangers[0]} is not part of the export in that folder, and may hold another kind of energy. "
            "Move it to a folder of its own."
        )
