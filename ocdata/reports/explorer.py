"""The searchable table of systems, and the sample of them whose frames are read."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from ocdata.calculations.result import CorruptResult
from ocdata.campaign.folder import Campaign
from ocdata.dataset.anomalies import ANOMALIES, relaxation_anomalies
from ocdata.dataset.energies import EnergyRow
from ocdata.files import stable_fraction
from ocdata.progress import Progress
from ocdata.reports.levels import LevelView
from ocdata.reports.scenes import relaxation_scene, structure_scene

MAX_ROWS = 100_000
MAX_SCENE_BYTES = 12_000_000
RELAXED, WITHHELD = "relaxed", "withheld"


@dataclass
class Examined:
    """What reading frames found. Rates come from the random sample, not from systems asked for by id."""

    scenes: dict[str, orjson.Fragment] = field(default_factory=dict)
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by system: its anomalies
    relaxations: int = 0  # in the random sample
    candidates: int = 0  # that it was drawn from
    anomalies: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(ANOMALIES, 0)))
    flagged: int = 0
    corrupt: dict[str, str] = field(default_factory=dict)  # by system: a message that names the file
    scene_bytes: int = 0

    def add_scene(self, system: str, scene: dict[str, Any], always: bool) -> None:
        text = orjson.dumps(scene)
        if always or self.scene_bytes + len(text) <= MAX_SCENE_BYTES:
            self.scenes[system] = orjson.Fragment(text)
            self.scene_bytes += len(text)


def examine(
    campaign: Campaign,
    view: LevelView | None,
    rows: Sequence[EnergyRow],
    hidden: Mapping[str, bool],
    size: int,
    included: Collection[str],
    progress: Progress,
) -> Examined:
    """Read `size` random relaxations and the `included` ones. Any room left shows unrelaxed systems."""
    started = [row for row in rows if row.frames and not hidden[row.info.split]]
    found = Examined(candidates=len(started))
    drawn = {row.info.id: row for row in _sample(started, size)}
    chosen = drawn | {row.info.id: row for row in started if row.info.id in included}
    for done, (system, row) in enumerate(chosen.items(), 1):
        assert view is not None
        try:
            _read(found, campaign, view, row, system in included)
        except CorruptResult as error:
            found.corrupt[system] = str(error)
            found.flags.pop(system, None)
            continue
        if system in drawn and system in found.flags:
            found.relaxations += 1
            found.anomalies.update(found.flags[system])
            found.flagged += bool(found.flags[system])
        progress(done, len(chosen))
    rest = [row for row in rows if not row.frames or hidden[row.info.split]]
    wanted = {row.info.id for row in _sample(rest, size - len(drawn))} | (set(included) - set(chosen))
    for unrelaxed in campaign.systems.select(lambda info: info.id in wanted) if wanted else ():
        atoms, identity = unrelaxed.atoms, unrelaxed.info.id
        scene = structure_scene(atoms.numbers, atoms.get_tags(), atoms.cell.array, atoms.positions[None])
        found.add_scene(identity, scene, identity in included)
    return found


def table_columns(rows: Sequence[EnergyRow], hidden: Mapping[str, bool], found: Examined) -> dict[str, Any]:
    """Systems with a scene come first. A column of text holds each distinct value once."""
    rest = [row for row in rows if row.info.id not in found.scenes]
    room = max(0, MAX_ROWS - len(found.scenes))
    rows = [row for row in rows if row.info.id in found.scenes] + (
        _sample(rest, room) if len(rest) > room else rest
    )
    infos = [row.info for row in rows]

    def status(row: EnergyRow) -> str:
        outcome = WITHHELD if hidden[row.info.split] else row.missing or RELAXED
        return ", ".join([outcome, *found.flags.get(row.info.id, ())])

    texts = {
        name: [getattr(info, name) or "" for info in infos]
        for name in ("formula", "adsorbate", "site", "split", "bulk_id", "source")
    }
    texts["facet"] = [f"({' '.join(map(str, info.miller))})" if info.miller else "" for info in infos]
    texts["status"] = list(map(status, rows))
    return {
        "id": [info.id for info in infos],
        "text": {name: _coded(values) for name, values in texts.items()},
        "number": {
            "energy": [
                None if row.label is None or hidden[row.info.split] else round(row.label, 3) for row in rows
            ],
            "atoms": [info.natoms for info in infos],
        },
    }


def _read(found: Examined, campaign: Campaign, view: LevelView, row: EnergyRow, always: bool) -> None:
    store, system = view.store, row.info.id
    if (result := store.load(f"{system}.relax")) is None:
        return
    slab = store.load(f"{row.info.slab_id}.relax") if row.slab is not None else None
    # A worker may have added frames since the survey, and the row's energies are those of its last frame.
    frames = result.frames[: row.frames]
    found.flags[system] = relaxation_anomalies(
        result, slab.frames if slab else None, campaign.settings.quality
    )
    keys = (f"{system}.{kind}" for kind in ("bader", "lobster"))
    analyses = [store.load(key) for key in keys if key in view.survey.summaries]
    found.add_scene(system, relaxation_scene(row, frames, list(filter(None, analyses))), always)


def _sample(rows: Sequence[EnergyRow], size: int) -> list[EnergyRow]:
    """By a hash of the id, so that the same systems stay in it from one report to the next."""
    return heapq.nsmallest(size, rows, key=lambda row: stable_fraction("report", row.info.id))


def _coded(values: Sequence[str]) -> dict[str, Any]:
    distinct = sorted(set(values))
    codes = {value: code for code, value in enumerate(distinct)}
    return {"values": distinct, "codes": [codes[value] for value in values]}
