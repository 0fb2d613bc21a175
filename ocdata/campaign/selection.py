"""From the names and files that a user gives to the population that a campaign draws from."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.campaign.own_structures import OwnStructures, named_record
from ocdata.errors import OcdataError
from ocdata.frames import ORGANIC, SUBSURFACE, fixed_mask, make_atoms
from ocdata.structures.adsorbates import Adsorbate, shipped_adsorbate, shipped_adsorbates
from ocdata.structures.bulks import Bulk, BulkTable, find_bulk, shipped_bulks
from ocdata.structures.catkit_sites import adsorption_sites_class
from ocdata.structures.molecules import get_adsorbate
from ocdata.structures.own_bulks import names_a_file, read_bulks
from ocdata.structures.own_slabs import prepare_slab
from ocdata.structures.population import Population, element_symbols
from ocdata.structures.reading import is_generic, read_structure
from ocdata.structures.settings import SamplingSettings
from ocdata.structures.slabs import Slab
from ocdata.wording import first_and_more

# Fewer bulks than this hold too few element combinations to hold 5 % of them out.
_BROAD_TABLE = 1000


class Selection:
    """Reads every file and checks every name, but writes nothing until `save`."""

    def __init__(self, own: OwnStructures, asked: SamplingSettings) -> None:
        self._records = {kind: own.records(kind) for kind in ("slabs", "adsorbates")}
        self._new_bulks: list[Bulk] = []
        self._table = own.bulks()
        bulks = {identity for name in asked.bulks for identity in self._bulk_ids(name)}
        if self._new_bulks:
            self._table = own.with_bulks(self._new_bulks)
        # In one spelling and order, with files replaced by the names of the campaign's copies.
        self.settings = asked.model_copy(
            update={
                "source": asked.source
                if asked.source != "auto"
                else "own"
                if len(self._table)
                else "shipped",
                "bulks": tuple(sorted(bulks)),
                "slabs": tuple(sorted({self._slab_name(name, asked) for name in asked.slabs})),
                "adsorbates": tuple(sorted(set(map(self._adsorbate_name, asked.adsorbates)))),
                "elements": element_symbols(asked.elements),
                "millers": tuple(sorted(set(asked.millers))),
            }
        )
        if asked.sites == "catkit":
            adsorption_sites_class()  # so that its absence is found before anything is written
        self._bulks = self._chosen_bulks(own.dropped())
        self._slabs = {name: self._slab(name) for name in self.settings.slabs}
        by_key = {slab.key: slab for slab in self._slabs.values()}
        for slab in self._slabs.values():
            if (twin := by_key[slab.key]) is not slab:
                raise OcdataError(f"{slab.source} and {twin.source} are the same structure. Give each once.")
        adsorbates = list(map(self._adsorbate, self.settings.adsorbates)) or shipped_adsorbates()
        self.population = Population(self.settings, self._bulks, self._slabs, adsorbates)

    @property
    def narrowed(self) -> bool:
        """Whether there is too little variety to hold out adsorbates and catalysts."""
        settings = self.settings
        return bool(settings.adsorbates or settings.elements) or len(self._bulks) < _BROAD_TABLE

    def notes(self) -> list[str]:
        settings, notes = self.settings, self.population.notes()
        if settings.source == "own" and not (settings.bulks or settings.slabs):
            notes.append(f"Bulks come from the campaign's own {len(self._bulks):,}, not the shipped table.")
        return notes + self.notes_on_files()

    def notes_on_files(self) -> list[str]:
        """What was done to the user's own structures. Slabs that fared alike share a line."""
        fared = defaultdict(list)
        for name, slab in self._slabs.items():
            changes = []
            if slab.repeats != (1, 1):
                changes.append("tiled {}×{}, to keep images apart".format(*slab.repeats))
            elif (width := slab.vectors[0, 0]) < self.settings.min_width:
                changes.append(f"the cell is kept, so adsorbates are {width:.1f} Å from their images")
            if not any(self._records["slabs"][name]["fixed"]) and (fixed := sum(slab.tags == SUBSURFACE)):
                changes.append(f"the file fixes no atom, so the lower {fixed} of {len(slab.tags)} are fixed")
            fared["; ".join(changes)].append(slab.source or name)
        notes = [f"{first_and_more(sources)}: {what}." for what, sources in fared.items() if what]
        for adsorbate in self.population.adsorbates:
            if not set(adsorbate.numbers.tolist()) <= set(ORGANIC):
                notes.append(
                    f"{adsorbate.name} will have total energies only: gases refer H, C, N and O alone."
                )
        return notes

    def save(self, own: OwnStructures) -> None:
        if self._new_bulks:
            own.save_bulks(self._new_bulks)
        for kind, records in self._records.items():
            for name, record in records.items():
                own.save_record(kind, name, record)

    def _bulk_ids(self, name: str) -> list[str]:
        if name in self._table or name in shipped_bulks() or not names_a_file(name):
            return [find_bulk(name, [self._table, shipped_bulks()]).id]
        self._new_bulks += (bulks := read_bulks(Path(name)))
        return [bulk.id for bulk in bulks]

    def _chosen_bulks(self, dropped: dict[str, str]) -> dict[str, BulkTable]:
        settings = self.settings
        if settings.bulks or settings.slabs:
            chosen = {
                name: self._table if name in self._table else shipped_bulks() for name in settings.bulks
            }
            if chosen and chosen.keys() <= dropped.keys() and not settings.slabs:
                raise OcdataError("; ".join(f"{name} was dropped: {dropped[name]}" for name in chosen) + ".")
        else:
            chosen = {} if settings.source == "own" else dict.fromkeys(shipped_bulks().ids, shipped_bulks())
            chosen |= {
                name: self._table
                for name in self._table.ids
                if settings.source != "shipped" or name in chosen
            }
        return {name: table for name, table in chosen.items() if name not in dropped}

    def _slab_name(self, name: str, settings: SamplingSettings) -> str:
        if name in self._records["slabs"]:
            return name
        path = Path(name)
        atoms = read_structure(path)
        prepare_slab(atoms, name, settings)
        geometry = {"numbers": atoms.numbers, "positions": atoms.positions, "cell": atoms.cell.array}
        marks = {"tags": atoms.get_tags(), "fixed": fixed_mask(atoms), "pbc": atoms.pbc}
        source = f"{path.resolve().parent.name}/{path.name}" if is_generic(path) else path.name
        return self._keep("slabs", path.stem, source=source, **geometry, **marks)

    def _slab(self, name: str) -> Slab:
        record = self._records["slabs"][name]
        atoms = make_atoms(*(record[key] for key in ("numbers", "positions", "cell", "tags", "fixed")))
        atoms.pbc = record["pbc"]
        return prepare_slab(atoms, record["source"], self.settings)

    def _adsorbate_name(self, name: str) -> str:
        if name in self._records["adsorbates"]:
            return name
        adsorbate = get_adsorbate(name)
        if adsorbate in shipped_adsorbates():
            return adsorbate.name
        values = {key: getattr(adsorbate, key) for key in ("name", "numbers", "binding", "bonds")}
        return self._keep(
            "adsorbates", adsorbate.name, positions=adsorbate.positions.round(6) + 0.0, **values
        )

    def _adsorbate(self, name: str) -> Adsorbate:
        if not (record := self._records["adsorbates"].get(name)):
            return shipped_adsorbate(name)
        numbers, positions = np.array(record["numbers"]), np.array(record["positions"])
        bonds = tuple(map(tuple, record["bonds"]))
        namesakes = sum(key.rpartition("-")[0] == name.rpartition("-")[0] for key in self.settings.adsorbates)
        return Adsorbate(
            record["name"] if namesakes == 1 else name, numbers, positions, tuple(record["binding"]), bonds
        )

    def _keep(self, kind: str, stem: str, **values: Any) -> str:
        name, record = named_record(stem, **values)
        self._records[kind][name] = record
        return name
