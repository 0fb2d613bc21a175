"""The bulks, slabs and adsorbates that a user has brought to a campaign. It keeps its own copies."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ocdata.campaign.folder import MARKER, Campaign
from ocdata.campaign.records import damaged, read_json
from ocdata.errors import OcdataError
from ocdata.files import digest, publish, visible_names, write_atomic
from ocdata.leases import exclusive
from ocdata.structures.bulks import Bulk, BulkTable, find_bulk, shipped_bulks
from ocdata.structures.own_bulks import get_bulk, make_bulk, names_a_file
from ocdata.structures.population import element_symbols, made_of

if TYPE_CHECKING:
    from ase import Atoms

FOLDER = "structures"


@dataclass(frozen=True)
class OwnStructures:
    campaign: Campaign

    @property
    def folder(self) -> Path:
        return self.campaign.path / FOLDER

    def bulks(self) -> BulkTable:
        path = self.folder / "bulks.npz"
        return BulkTable.read(path) if path.exists() else BulkTable.of([])

    def dropped(self) -> dict[str, str]:
        """The ids of the bulks that are never drawn, own or shipped, each with the reason."""
        path = self.folder / "dropped.json"
        return dict(read_json(path)) if path.exists() else {}

    def with_bulks(self, bulks: Iterable[Bulk], supersede: bool = False) -> BulkTable:
        """The table as it would be with `bulks` added. Nothing is written."""
        table = {bulk.id: bulk for bulk in self.bulks()}
        for bulk in bulks:
            if supersede or bulk.id not in table:
                table[bulk.id] = bulk
            elif table[bulk.id].key != bulk.key:
                raise OcdataError(
                    f"Another bulk, from {table[bulk.id].source}, already has the id {bulk.id!r}. "
                    "Rename the file, or use `ocdata bulks add --replace`."
                )
        return BulkTable.of(list(table.values()))

    def save_bulks(
        self, bulks: Sequence[Bulk], supersede: bool = False, drop: Mapping[str, str] | None = None
    ) -> None:
        self.with_bulks(bulks, supersede)  # a refusal must come before the campaign exists
        self.campaign.create()
        with exclusive(self.folder):
            if bulks:
                write_atomic(self.folder / "bulks.npz", self.with_bulks(bulks, supersede).to_bytes())
            restored = {bulk.id for bulk in bulks if supersede}
            dropped = {key: why for key, why in self.dropped().items() if key not in restored} | dict(
                drop or {}
            )
            if dropped != self.dropped():
                write_atomic(self.folder / "dropped.json", json.dumps(dropped, indent=1))

    def records(self, kind: str) -> dict[str, dict[str, Any]]:
        """The saved "slabs" or "adsorbates", by the names that campaign.toml knows them by."""
        found = {}
        for path in sorted(self.folder / kind / name for name in visible_names(self.folder / kind)):
            found[path.stem] = read_json(path)
            if named_record(path.stem.rpartition("-")[0], **found[path.stem])[0] != path.stem:
                raise damaged(path, "it fails the checksum in its name")
        return found

    def save_record(self, kind: str, name: str, record: Mapping[str, Any]) -> None:
        self.campaign.create()
        publish(self.folder / kind / f"{name}.json", json.dumps(record))


def named_record(stem: str, **values: Any) -> tuple[str, dict[str, Any]]:
    """A record of JSON values, and a name that changes with its content."""
    record = {
        key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()
    }
    return f"{stem.lstrip('.')}-{digest(record, length=6)}", record


def add_bulks(
    campaign: Campaign,
    bulks: Iterable[tuple[Atoms, str, str]] = (),
    supersede: bool = False,
    drop: Mapping[str, str] | None = None,
) -> list[Bulk]:
    """Add bulks, each as (atoms, id, provenance). One with a shipped id takes that bulk's place here.

    `supersede` lets them replace the campaign's own. `drop` maps the ids that must not be drawn to why.
    Systems already drawn are not touched.
    """
    made = [make_bulk(atoms, identity, source) for atoms, identity, source in bulks]
    OwnStructures(campaign).save_bulks(made, supersede, drop)
    return made


def optional_campaign(path: Path | str | None) -> Campaign | None:
    """For commands that also work where there is no campaign."""
    return Campaign.open(path) if path and (Path(path) / MARKER).exists() else None


def find_campaign_bulk(name: str, campaign: Campaign | None) -> Bulk:
    """The campaign's bulk with this id, or else the shipped one, or else the one in that file."""
    own = OwnStructures(campaign).bulks() if campaign else BulkTable.of([])
    return (
        get_bulk(name) if name not in own and names_a_file(name) else find_bulk(name, [own, shipped_bulks()])
    )


class BulkRow(NamedTuple):
    id: str
    formula: str
    composition: str
    space_group: int
    natoms: int  # in the primitive cell
    source: str


def list_bulks(elements: Sequence[str] = (), campaign: Path | str | None = None) -> list[BulkRow]:
    """The bulks made of nothing but `elements`: the campaign's own, if it exists, then the shipped ones."""
    elements, tables, hidden = element_symbols(elements), [shipped_bulks()], set()
    if opened := optional_campaign(campaign):
        own = OwnStructures(opened)
        tables, hidden = [own.bulks(), *tables], set(own.dropped())
    rows = []
    for table in tables:
        found = map(
            BulkRow._make, zip(*(table.columns[name].tolist() for name in BulkRow._fields), strict=True)
        )
        rows += [row for row in found if row.id not in hidden and made_of(row.composition, elements)]
        hidden.update(table.ids)
    return rows
