"""A campaign: one folder with its settings, its systems and their results."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ocdata.campaign.pins import check_pin, pin
from ocdata.campaign.records import read_json
from ocdata.campaign.results import ResultStore
from ocdata.campaign.settings import Settings, to_toml
from ocdata.campaign.systems import BATCH_SIZE, SystemStore
from ocdata.errors import OcdataError, unknown
from ocdata.files import publish, visible_names, write_atomic
from ocdata.leases import exclusive
from ocdata.schema import merged, read_toml, validate
from ocdata.structures.splits import assign_split
from ocdata.structures.system import System, SystemInfo

FORMAT_VERSION = 1
MARKER = "campaign.json"
SETTINGS_FILE = "campaign.toml"
_SAVE_SECONDS = 30


def campaign_id(path: Path) -> str:
    """The id of the campaign in `path`, which must be one that this version can read."""
    if not (path / MARKER).is_file():
        raise OcdataError(f"There is no campaign in {path}. Run `ocdata sample` first, or name one with -C.")
    marker = read_json(path / MARKER)
    if marker["format"] != FORMAT_VERSION:
        raise OcdataError(f"{path} was written by a newer ocdata. Upgrade ocdata to open it.")
    return str(marker["id"])


@dataclass(frozen=True)
class Campaign:
    path: Path
    id: str
    settings: Settings

    @classmethod
    def open(cls, path: "Campaign | Path | str" = "campaign") -> "Campaign":
        if isinstance(path, Campaign):
            return path
        campaign_id(Path(path))
        return cls.prepare(path)

    @classmethod
    def prepare(
        cls,
        path: Path | str,
        changes: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> "Campaign":
        """The campaign in `path`, new or not, with `changes` to its settings. Only `save` writes.

        `defaults` fill in what campaign.toml and `changes` leave unsaid.
        """
        path = Path(path)
        if (path / MARKER).exists():
            identity = campaign_id(path)
        elif path.exists() and (not path.is_dir() or set(visible_names(path)) - {SETTINGS_FILE}):
            raise OcdataError(f"{path} holds something other than a campaign. Name a new folder with -C.")
        else:
            identity = uuid.uuid4().hex[:12]
        file = path / SETTINGS_FILE
        values = merged(defaults or {}, read_toml(file) if file.exists() else {})
        settings = validate(Settings, values, file)
        if changes:
            settings = validate(Settings, merged(values, changes), "The options")
        campaign = cls(path, identity, settings)
        for name, pinned in campaign._pins().items():
            check_pin(path / "systems" / name, pinned, f"the systems in {path} were")
        for store in campaign.levels():
            store.check_protocol(settings)
        return campaign

    def save(self) -> None:
        """Create the folder if need be, and write the settings."""
        file = self.path / SETTINGS_FILE
        existing = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        if (text := to_toml(self.settings, existing)) != existing:
            write_atomic(file, text)
        self.create()

    def create(self) -> None:
        """Mark the folder as a campaign. Its settings stay open to `defaults` until `save`."""
        if not (self.path / MARKER).exists():
            publish(self.path / MARKER, json.dumps({"format": FORMAT_VERSION, "id": self.id}))
        if campaign_id(self.path) != self.id:
            raise OcdataError(f"Another command has just created {self.path}. Run this one again.")

    @property
    def systems(self) -> SystemStore:
        return SystemStore(self.path / "systems")

    def add_systems(self, systems: Iterable[System]) -> list[SystemInfo]:
        """Give each new system its split and store it; those already here are passed over.

        `systems` is first read once this is the only command adding any, and is saved as it comes.
        """
        from ocdata.structures.adsorbates import held_out_adsorbates

        self.save()
        held_out = held_out_adsorbates()
        added: list[SystemInfo] = []
        batch: list[System] = []
        with exclusive(self.systems.folder):
            splits: dict[str, str] = {}
            of_fragments: dict[tuple[str, str], str] = {}  # by slab and adsorbate
            for info in self.systems.infos():
                splits[info.id] = info.split
                if info.origin == "import":
                    of_fragments.setdefault((info.slab_id, info.adsorbate_formula), info.split)
            counts, saved = Counter(splits.values()), time.monotonic()
            for system in systems:
                info = system.info
                if info.id in splits:
                    continue
                split = assign_split(info, held_out.get(info.adsorbate), self.settings.splits, counts)
                if info.origin == "import":
                    first = of_fragments.setdefault((info.slab_id, info.adsorbate_formula), split)
                    split = first if system.is_fragment else split
                splits[info.id] = split
                counts[split] += 1
                added.append(info._replace(split=split))
                batch.append(replace(system, info=added[-1]))
                if len(batch) == BATCH_SIZE or time.monotonic() - saved > _SAVE_SECONDS:
                    self._store(batch)
                    batch, saved = [], time.monotonic()
            if batch:
                self._store(batch)
        return added

    def store(self, level_id: str) -> ResultStore:
        return ResultStore(self.path / "results" / level_id)

    def levels(self) -> list[ResultStore]:
        """Every level of theory that has results or planned work."""
        stores = map(self.store, sorted(visible_names(self.path / "results")))
        return [store for store in stores if store.exists()]

    def choose_level(self, name: str | None = None) -> ResultStore:
        """The level with results that `name` (its id or its engine) means, or the only one."""
        stores = {store.level.id: store for store in self.levels() if store.has_results()}
        if not stores:
            raise OcdataError(
                f"{self.path} has no results yet. Run `ocdata run` first, or wait for the queue."
            )
        chosen = [store for key, store in stores.items() if name in (None, key, store.level.engine)]
        if name and not chosen:
            raise unknown("level of theory", name, stores)
        if len(chosen) > 1:
            names = ", ".join(store.level.id for store in chosen)
            raise OcdataError(
                f"{self.path} holds several levels of theory: {names}. Choose one with --level."
            )
        return chosen[0]

    def _pins(self) -> dict[str, dict[str, Any]]:
        values = self.settings.model_dump(mode="json", include={"seed", "splits", "sampling"})
        return {"sampling.json": {"sampling": values.pop("sampling")}, "splits.json": values}

    def _store(self, batch: list[System]) -> None:
        sampled = any(system.info.origin == "sample" for system in batch)
        for name, values in self._pins().items():
            if sampled or name != "sampling.json":
                pin(self.systems.folder / name, values, f"the systems in {self.path} were")
        self.systems.append(batch)
