"""Queue a campaign's tasks in bulk."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from more_itertools import chunked

from ocdata.calculations.task import Task
from ocdata.campaign.plan import Plan, planned
from ocdata.campaign.results import Survey
from ocdata.campaign.systems import BATCH_SIZE
from ocdata.dispatch.launchpad import LIVE_STATES, make_ready
from ocdata.dispatch.workflow_files import firework_spec
from ocdata.leases import exclusive
from ocdata.progress import Progress, silent
from ocdata.structures.system import System

if TYPE_CHECKING:
    from fireworks import LaunchPad


def queue_tasks(plan: Plan, launchpad: LaunchPad, progress: Progress = silent) -> int:
    """Queue every due task that has neither a result nor a live Firework. Returns how many.

    One batch of systems is in memory at a time, and a killed call is finished by the next.
    """
    plan.register()
    make_ready(launchpad)
    campaign, added, seen = plan.campaign, 0, 0

    def add(systems: list[System], survey_for_follow_ups: Survey) -> int:
        infos = [system.info for system in systems]
        due = plan.due(planned(campaign, plan.store, plan.level, survey_for_follow_ups, infos), survey)
        count = 0
        # Requested tasks come in one piece, so this can be many more than a batch.
        missing = [
            key for ids in chunked(due, BATCH_SIZE) for key in without_firework(launchpad, *group, ids)
        ]
        for tasks in chunked(plan.tasks(missing, systems), BATCH_SIZE):
            count += _insert(launchpad, tasks)
        return count

    with exclusive(campaign.path / "queue"):
        group, survey = (campaign.id, plan.level.id), plan.store.survey()
        total = sum(1 for _ in campaign.systems.infos())
        for systems in chunked(campaign.systems.select(), BATCH_SIZE):
            added += add(systems, Survey())
            progress(seen := seen + len(systems), total)
        return added + add([], survey)


def without_firework(launchpad: LaunchPad, campaign_id: str, level: str, ids: Collection[str]) -> list[str]:
    """Those of `ids` that no live Firework will run."""
    query = {
        "name": {"$in": list(ids)},
        "state": {"$in": LIVE_STATES},
        "spec.ocdata.campaign": campaign_id,
        "spec.ocdata.level": level,
    }
    live = {document["name"] for document in launchpad.fireworks.find(query, {"name": 1}).hint("name_1")}
    return [key for key in ids if key not in live]


def _insert(launchpad: LaunchPad, tasks: list[Task]) -> int:
    """The documents that `LaunchPad.add_wf` would make, without building its objects."""
    first, now = launchpad.get_new_fw_id(len(tasks)), datetime.now(UTC)
    numbered = list(enumerate(tasks, first))
    # Workflows first: a kill in between then leaves nothing that a worker could take and not finish.
    launchpad.workflows.insert_many(
        {
            "links": {str(number): []},
            "parent_links": {},
            "nodes": [number],
            "metadata": {},
            "state": "READY",
            "name": task.id,
            "created_on": now,
            "updated_on": now,
            "fw_states": {str(number): "READY"},
        }
        for number, task in numbered
    )
    launchpad.fireworks.insert_many(
        {
            "spec": firework_spec(task),
            "fw_id": number,
            "created_on": now.isoformat(),
            "updated_on": now.isoformat(),
            "name": task.id,
            "launches": [],
            "archived_launches": [],
            "state": "READY",
        }
        for number, task in numbered
    )
    return len(tasks)
