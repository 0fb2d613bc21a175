"""Bring the queue back in line with the campaign's files, which are the truth."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fireworks import LaunchPad

from ocdata.calculations.follow_ups import follow_ups
from ocdata.dispatch.firetask import action_of, machine_for, task_of
from ocdata.dispatch.submission import without_firework
from ocdata.dispatch.worker import Outcome, places_of
from ocdata.errors import OcdataError
from ocdata.leases import LEASE_SECONDS, holder

_LOCK_SECONDS = 3  # FireWorks holds a workflow's lock for milliseconds


def settle_campaign(launchpad: LaunchPad, campaign_id: str) -> Counter[str]:
    """Collect a campaign's offline runs, then settle its lost and failed Fireworks. Counts what was done."""
    ours = {"spec.ocdata.campaign": campaign_id}
    done: Counter[str] = Counter()
    for run in list(launchpad.offline_runs.find({"completed": False, "deprecated": False})):
        if launchpad.fireworks.find_one({**ours, "fw_id": run["fw_id"]}):
            launchpad.recover_offline(run["launch_id"], ignore_errors=True)
            done["collected"] += launchpad.offline_runs.count_documents(
                {"_id": run["_id"], "completed": True}
            )
    return done + settle(launchpad, {**ours, "state": {"$in": ["RESERVED", "RUNNING", "FIZZLED"]}})


def rescue_lost(launchpad: LaunchPad) -> Counter[str]:
    """Settle the Fireworks of workers that died, in any campaign. Safe for every worker to do unasked."""
    query = {"spec.ocdata": {"$exists": True}, "state": {"$in": ["RESERVED", "RUNNING"]}}
    # A Firework that was taken just now may not have its lease yet.
    return settle(launchpad, query, LEASE_SECONDS)


def settle(launchpad: LaunchPad, query: dict[str, Any], min_seconds: float = 0) -> Counter[str]:
    """Complete the matching Fireworks whose result is stored, and queue again those that nobody runs."""
    done: Counter[str] = Counter()
    for found in list(launchpad.fireworks.find(query, {"_id": 1})):
        document = launchpad.fireworks.find_one({**query, "_id": found["_id"]})
        if document and _age(document) >= min_seconds:
            with suppress(OcdataError):  # a campaign that this machine cannot see, or a corrupt result
                done.update(_settle(launchpad, document))
    return done


def _settle(launchpad: LaunchPad, document: dict[str, Any]) -> list[str]:
    task, number, launches = task_of(document), document["fw_id"], document["launches"]
    if document["state"] == "RESERVED" and (launches or _age(document) < _LOCK_SECONDS):
        return []  # its job waits in the scheduler's queue, or a worker is checking it out
    store, claim = places_of(task, machine_for(task))
    if document["state"] == "RUNNING" and holder(claim):
        return []
    result = store.load(task.id) if launches and store.is_finished(task.id) else None
    unchanged = {key: document[key] for key in ("_id", "state", "updated_on")}
    if not launchpad.fireworks.find_one_and_update(unchanged, {"$set": {"updated_on": datetime.now(UTC)}}):
        return []  # another worker is settling it
    _unlock(launchpad, number)
    launchpad.offline_runs.update_many({"fw_id": number, "completed": False}, {"$set": {"deprecated": True}})
    if result is None:
        launchpad.rerun_fw(number)
        return ["retried" if document["state"] == "FIZZLED" else "requeued"]
    children = {child.id: child for child in follow_ups(replace(result, task=task))}
    missing = without_firework(launchpad, task.campaign_id, task.level, children)
    due = [children[key] for key in missing if not store.is_finished(key)]
    launchpad.complete_launch(launches[-1], action_of(Outcome(task.id, "finished", result.summary(), due)))
    return ["completed"]


def _unlock(launchpad: LaunchPad, number: int) -> None:
    """A worker that died while it updated a workflow has left it locked for ever."""
    locked, patience = {"nodes": number, "locked": {"$exists": True}}, time.monotonic() + _LOCK_SECONDS
    while launchpad.workflows.find_one(locked, {"_id": 1}):
        if time.monotonic() > patience:
            launchpad.workflows.update_one(locked, {"$unset": {"locked": True}})
        time.sleep(0.1)


def _age(document: dict[str, Any]) -> float:
    """FireWorks stores this time now as text, now as a date."""
    updated = datetime.fromisoformat(str(document["updated_on"])).replace(tzinfo=UTC)
    return max(0.0, (datetime.now(UTC) - updated).total_seconds())
