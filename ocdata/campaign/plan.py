"""Which tasks a campaign calls for at one level of theory. What is left to do is always derived."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ocdata.calculations.follow_ups import follow_ups, planned_follow_ups
from ocdata.calculations.gas import MOLECULES, gas_molecule, gas_task_id
from ocdata.calculations.task import Geometry, Kind, Task, task_id
from ocdata.campaign.folder import Campaign
from ocdata.campaign.records import damaged
from ocdata.campaign.results import ResultStore, Survey
from ocdata.engines.base import Level, Role
from ocdata.engines.catalog import load_engine
from ocdata.errors import OcdataError
from ocdata.files import digest, publish, visible_names
from ocdata.schema import differences
from ocdata.structures.system import System, SystemInfo

if TYPE_CHECKING:
    from ase import Atoms

_REQUESTS = "requested"


def planned(
    campaign: Campaign, store: ResultStore, level: Level, survey: Survey, infos: Iterable[SystemInfo]
) -> dict[str, Kind]:
    """The id and kind of every task that is due: first calculations, requests and follow-ups."""
    tasks: dict[str, Kind] = {}
    for info in infos:
        if info.origin != "screen":
            tasks[f"{info.id}.relax"] = "relax"
            if level.energy_kind == "total":
                tasks[f"{info.slab_id}.relax"] = "relax"
    for task in _requested(store):
        tasks[task.id] = task.kind
    if level.energy_kind == "total" and not level.gas_energies and any(key[:5] == "slab-" for key in tasks):
        tasks |= dict.fromkeys(map(gas_task_id, MOLECULES), "relax")
    for summary in survey.summaries.values():
        tasks.update(planned_follow_ups(summary, campaign.settings, campaign.settings.seed))
    return tasks


class Plan:
    """The tasks of a campaign for one engine."""

    def __init__(self, campaign: Campaign, engine: str, new_level: bool = False) -> None:
        self.campaign = campaign
        self.spec = campaign.settings.engine(engine)
        self.engine = load_engine(self.spec)
        self.level = self.engine.level
        self.store = campaign.store(self.level.id)
        self._shared = {
            "campaign": str(campaign.path.resolve()),
            "campaign_id": campaign.id,
            "campaign_seed": campaign.settings.seed,
            "engine": self.spec,
            "level": self.level.id,
            "protocol": campaign.settings.protocol(),
        }
        if not new_level and not self.store.exists():
            self._refuse_changed_physics()

    def register(self) -> None:
        """Record the level in the campaign, so that `status` knows of it before its first result."""
        self.store.register(self.level, self.spec)

    def task(self, identity: str, kind: Kind, role: Role, atoms: Atoms) -> Task:
        return Task(id=identity, kind=kind, role=role, geometry=Geometry.of(atoms), **self._shared)

    def request(self, tasks: Iterable[Task]) -> None:
        """Add tasks that do not follow from the systems. Either dispatcher then treats them like the rest."""
        self.register()
        if lines := "".join(f"{task.model_dump_json()}\n" for task in tasks):
            publish(self.store.folder / _REQUESTS / f"{digest(lines)}.jsonl", lines)

    def unfinished(self, survey: Survey | None = None) -> dict[str, Kind]:
        """The id and kind of each task that is due, unfinished, and within the engine's powers."""
        survey = survey or self.store.survey()
        tasks = planned(self.campaign, self.store, self.level, survey, self.campaign.systems.infos())
        return self.due(tasks, survey)

    def due(self, tasks: dict[str, Kind], survey: Survey) -> dict[str, Kind]:
        """Those of `tasks` that are unfinished and within the engine's powers."""
        return {
            key: kind
            for key, kind in tasks.items()
            if not survey.is_finished(key) and key not in survey.corrupt and self.engine.supports(kind)
        }

    def tasks(self, ids: Iterable[str], systems: Iterable[System] | None = None) -> Iterator[Task]:
        """Build the tasks with these ids, one at a time: references before adslabs, follow-ups last."""
        wanted = dict.fromkeys(ids, True)
        for task in _requested(self.store):
            if wanted.pop(task.id, False):
                yield task.model_copy(update=self._shared)
        for molecule in MOLECULES:
            if wanted.pop(gas_task_id(molecule), False):
                yield self.task(gas_task_id(molecule), "relax", "gas", gas_molecule(molecule))
        if systems is None:
            systems = self.campaign.systems.select(lambda info: _is_wanted(info, wanted))
        for system in systems:
            if wanted.pop(key := task_id(system.info.slab_id, "relax"), False):
                yield self.task(key, "relax", "slab", system.slab)
            if wanted.pop(key := task_id(system.info.id, "relax"), False):
                yield self.task(key, "relax", "adslab", system.atoms)
        for parent_id in dict.fromkeys(map(_parent_id, wanted)):
            if parent := self.store.load(parent_id):
                current = replace(parent, task=parent.task.model_copy(update=self._shared))
                yield from (task for task in follow_ups(current) if task.id in wanted)

    def _refuse_changed_physics(self) -> None:
        for store in self.campaign.levels():
            earlier = store.engine
            same_engine = earlier and earlier.name == self.spec.name and store.level.engine != "model"
            if same_engine and store.has_results():
                changes = "; ".join(differences(store.level.physics, self.level.physics))
                raise OcdataError(
                    f"{changes}, so new results could not be combined with those in {store.folder}. "
                    "Put the setting back, or pass --new-level to compute everything again beside them."
                )


def _is_wanted(info: SystemInfo, wanted: Container[str]) -> bool:
    return f"{info.id}.relax" in wanted or f"{info.slab_id}.relax" in wanted


def _parent_id(follow_up: str) -> str:
    parent = follow_up.rpartition(".")[0]
    return parent if "." in parent else task_id(parent, "relax")


def _requested(store: ResultStore) -> Iterator[Task]:
    for name in sorted(visible_names(store.folder / _REQUESTS)):
        path = store.folder / _REQUESTS / name
        lines = path.read_text("utf-8", "replace")
        if digest(lines) != path.stem:
            raise damaged(path, "it fails its checksum")
        yield from map(Task.model_validate_json, lines.split("\n")[:-1])
