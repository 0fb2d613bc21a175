"""How far a campaign has come: what is planned, less what is finished."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import planned
from ocdata.campaign.results import ResultStore, Survey
from ocdata.files import visible_names
from ocdata.leases import holder
from ocdata.structures.system import SystemInfo

STATES = ("finished", "running", "paused", "failed", "corrupt", "waiting")


@dataclass(frozen=True)
class LevelStatus:
    level: str
    tasks: dict[str, dict[str, int]]  # gas, slab, relax, md, … -> state -> count
    unconverged: int  # relaxations that spent their budget
    frames: int
    core_hours: float
    problems: dict[str, str]  # task id -> why it failed or is corrupt
    has_references: bool  # False where only total energies can be had, as after an import with no bare slab


@dataclass(frozen=True)
class Status:
    systems: int
    splits: dict[str, int]
    levels: list[LevelStatus]


def group_of(task_id: str, kind: str) -> str:
    """The row that a task is counted in: its kind, with the references set apart from the adslabs."""
    prefix = task_id.partition("-")[0]
    return prefix if kind == "relax" and prefix in ("gas", "slab", "bulk") else kind


def campaign_status(campaign: Campaign | Path | str = "campaign") -> Status:
    campaign = Campaign.open(campaign)
    infos = list(campaign.systems.infos())
    levels = [level_status(campaign, store, store.survey(), infos) for store in campaign.levels()]
    return Status(len(infos), dict(Counter(info.split for info in infos).most_common()), levels)


def level_status(
    campaign: Campaign, store: ResultStore, survey: Survey, infos: Sequence[SystemInfo]
) -> LevelStatus:
    summaries = survey.summaries
    # Nothing more is due at a level that holds only imported results.
    kinds: dict[str, str] = dict(planned(campaign, store, store.level, survey, infos)) if store.engine else {}
    kinds.update((key, summary.kind) for key, summary in summaries.items())
    work = campaign.path / "work" / store.level.id
    running = {name for name in visible_names(work) if holder(work / name)}
    tasks: dict[str, Counter[str]] = defaultdict(Counter)
    for key, kind in kinds.items():
        summary = summaries.get(key)
        if summary and summary.finished:
            state = "finished"
        elif key in survey.corrupt:
            state = "corrupt"
        elif key in running:
            state = "running"
        elif key in survey.failures:
            state = "failed"
        else:
            state = "paused" if summary else "waiting"
        tasks[group_of(key, kind)][state] += 1
    return LevelStatus(
        level=store.level.id,
        tasks={name: {state: counts[state] for state in STATES} for name, counts in sorted(tasks.items())},
        unconverged=sum(s.kind == "relax" and s.finished and not s.converged for s in summaries.values()),
        frames=sum(summary.frames for summary in summaries.values()),
        core_hours=math.fsum(summary.core_hours for summary in summaries.values()),
        problems={key: cause for key, cause in survey.failures.items() if key not in running}
        | survey.corrupt,
        has_references=store.level.energy_kind != "total" or bool({"slab", "single_point"} & tasks.keys()),
    )
