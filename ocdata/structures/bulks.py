"""Bulk crystals, and tables of them in a file that holds plain arrays only."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ocdata.archives import npz_bytes
from ocdata.errors import OcdataError, unknown
from ocdata.files import digest, shipped
from ocdata.frames import Array

if TYPE_CHECKING:
    from ase import Atoms

_LABELS = ("id", "formula", "composition", "space_group", "source")


@dataclass(frozen=True, eq=False)
class Bulk:
    """A crystal, symmetrised and reduced to its primitive cell once and for all."""

    id: str
    formula: str
    composition: str  # its elements in alphabetical order, "Cu-Pd"
    space_group: int
    source: str  # where it came from, for people
    numbers: Array  # [N]
    cell: Array  # [3, 3] right-handed
    fractions: Array  # [N, 3]
    to_conventional: Array  # [3, 3] integers: times `cell`, the cell that Miller indices refer to
    rotations: Array  # [G, 3, 3] the space group, acting on fractions as columns
    translations: Array  # [G, 3]

    @property
    def atoms(self) -> Atoms:
        """The primitive cell."""
        from ase import Atoms

        return Atoms(numbers=self.numbers, cell=self.cell, scaled_positions=self.fractions, pbc=True)

    @property
    def conventional(self) -> Atoms:
        """The conventional standard cell."""
        from ase.build import make_supercell

        return make_supercell(self.atoms, self.to_conventional)

    @cached_property
    def key(self) -> str:
        """A digest of the structure, so that a bulk relaxed again under its old id makes new systems."""
        measures = np.rint(np.vstack([self.cell, self.fractions]) * 1e5).astype(int)
        return digest(self.id, self.numbers.tolist(), measures.tolist(), self.to_conventional.tolist())


class BulkTable:
    """Bulks by column. A `Bulk` is made only when it is asked for."""

    def __init__(self, columns: Mapping[str, Array]) -> None:
        self.columns = columns
        self.ids: list[str] = columns["id"].tolist()
        self.rows = {identity: row for row, identity in enumerate(self.ids)}
        self._ends = {name: np.cumsum(columns[name]) for name in ("natoms", "noperations")}

    @classmethod
    def of(cls, bulks: Sequence[Bulk]) -> BulkTable:
        def joined(name: str, kind: type) -> Array:
            return np.concatenate([getattr(bulk, name) for bulk in bulks] or [[]]).astype(kind)

        columns = {name: np.array([getattr(bulk, name) for bulk in bulks]) for name in _LABELS}
        return cls(
            columns
            | {
                "natoms": np.array([len(bulk.numbers) for bulk in bulks], int),
                "noperations": np.array([len(bulk.rotations) for bulk in bulks], int),
                "cell": np.array([bulk.cell for bulk in bulks]).reshape(-1, 3, 3),
                "to_conventional": np.array([bulk.to_conventional for bulk in bulks], np.int8),
                "numbers": joined("numbers", np.uint8),
                "fractions": joined("fractions", float),
                "rotations": joined("rotations", np.int8),
                "translations": joined("translations", float),
            }
        )

    @classmethod
    def read(cls, path: Path) -> BulkTable:
        try:
            with np.load(path, allow_pickle=False) as archive:
                return cls(dict(archive))
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
            raise OcdataError(f"{path} is corrupt ({error}). Restore it from a copy.") from None

    def to_bytes(self) -> bytes:
        return npz_bytes(self.columns, compressed=True)

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, identity: object) -> bool:
        return identity in self.rows

    def __iter__(self) -> Iterator[Bulk]:
        return map(self.__getitem__, self.ids)

    def __getitem__(self, identity: str) -> Bulk:
        row, columns = self.rows[identity], self.columns
        atoms, group = (slice(ends[row] - columns[name][row], ends[row]) for name, ends in self._ends.items())
        return Bulk(
            **{name: columns[name][row].item() for name in _LABELS},
            numbers=columns["numbers"][atoms].astype(int),
            cell=columns["cell"][row].copy(),
            fractions=columns["fractions"][atoms].copy(),
            to_conventional=columns["to_conventional"][row].astype(int),
            rotations=columns["rotations"][group].astype(int),
            translations=columns["translations"][group].copy(),
        )


@cache
def shipped_bulks() -> BulkTable:
    """The 11,410 relaxed bulks of OC20."""
    return BulkTable.read(shipped("bulk_db") / "oc20_bulks.npz")


def find_bulk(name: str, tables: Sequence[BulkTable]) -> Bulk:
    """The bulk with this id, from the first table that has it."""
    for table in tables:
        for spelling in (name, name.strip().lower()):
            if spelling in table:
                return table[spelling]
    same_formula = [
        f"{table.ids[row]} (space group {table.columns['space_group'][row]})"
        for table in tables
        if len(table)
        for row in np.flatnonzero(table.columns["formula"] == name)
    ]
    if same_formula:
        raise OcdataError(f"{name} is a formula. Name one of its bulks by id: {', '.join(same_formula)}.")
    known = (identity for table in tables for identity in table.ids)
    raise unknown("bulk", name, known, "It is not a file either. `ocdata bulks list` shows the ids.")
