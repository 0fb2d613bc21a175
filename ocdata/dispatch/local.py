"""Run a campaign's unfinished tasks on this machine."""

from collections import Counter, deque
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from more_itertools import always_iterable

from ocdata.calculations.run import Limits
from ocdata.calculations.task import KINDS, Task
from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.dispatch.worker import Outcome, State, execute
from ocdata.engines.machine import Machine, load_machine
from ocdata.errors import unknown
from ocdata.processes import available_cores, new_pool, stop_pool
from ocdata.progress import Progress, silent

_BYTES_PER_WORKER = 2 * 2**30  # CHGNet on a large slab
_DIED = "Its worker process died, perhaps for lack of memory. Run again to carry on, with fewer --jobs if so."


@dataclass
class RunReport:
    level: str
    counts: Counter[State] = field(default_factory=Counter)
    failures: dict[str, str] = field(default_factory=dict)


def run(
    campaign: Campaign | Path | str = "campaign",
    engine: str = "chgnet",
    *,
    only: Collection[str] = KINDS,
    max_steps: int | None = None,
    jobs: int | None = None,
    new_level: bool = False,
) -> RunReport:
    """Run a campaign's unfinished tasks. `max_steps` pauses each relaxation at that many frames in all."""
    kinds = list(always_iterable(only))
    return run_locally(Plan(Campaign.open(campaign), engine, new_level), kinds, jobs, max_steps)


def run_locally(
    plan: Plan,
    only: Collection[str] = KINDS,
    jobs: int | None = None,
    max_steps: int | None = None,
    progress: Progress = silent,
    ids: Collection[str] | None = None,
) -> RunReport:
    """Run what is unfinished, or just `ids`, and the follow-ups that arise. Failures are tried again."""
    for kind in set(only) - set(KINDS):
        raise unknown("kind of calculation", kind, KINDS)
    due = [key for key, kind in plan.unfinished().items() if kind in only and (ids is None or key in ids)]
    machine, limits = load_machine(plan.campaign.path), Limits(max_steps)
    jobs = jobs or default_jobs(machine.cores)
    report, total = RunReport(plan.level.id), len(due)
    waiting, follow_ups = plan.tasks(due), deque[Task]()
    # A pool for each worker: when a process dies, its pool fails everything that it holds.
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[Outcome], tuple[ProcessPoolExecutor, str]] = {}
    try:
        while True:
            progress(report.counts.total(), total)
            while len(running) < jobs and (
                task := follow_ups.popleft() if follow_ups else next(waiting, None)
            ):
                pool, future = _start(idle, task, machine, limits)
                running[future] = pool, task.id
            if not running:
                return report
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, task_id = running.pop(future)
                idle.append(pool)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    outcome = Outcome(task_id, "failed", cause=_DIED)
                    plan.register()
                    plan.store.record_failure(task_id, _DIED)
                report.counts[outcome.state] += 1
                if outcome.state == "failed":
                    report.failures[task_id] = outcome.cause
                children = [t for t in outcome.follow_ups if t.kind in only and plan.engine.supports(t.kind)]
                follow_ups.extend(children)
                total += len(children)
    finally:
        for pool in [*idle, *(pool for pool, _ in running.values())]:
            stop_pool(pool)


def default_jobs(cores_each: int = 1) -> int:
    """As many calculations at once as the cores and the free memory allow."""
    by_memory = psutil.virtual_memory().available // _BYTES_PER_WORKER
    return max(1, min(available_cores() // cores_each, by_memory))


def _start(
    idle: list[ProcessPoolExecutor], task: Task, machine: Machine, limits: Limits
) -> tuple[ProcessPoolExecutor, Future[Outcome]]:
    """Hand a task to an idle worker that is still alive, or else to a new one."""
    while True:
        pool = idle.pop() if idle else new_pool(1, machine.cores)
        try:
            return pool, pool.submit(execute, task, machine, limits)
        except BrokenProcessPool:
            stop_pool(pool)
