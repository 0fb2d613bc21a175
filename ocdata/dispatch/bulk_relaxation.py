"""Fit the lattices of bulks to a level of theory, before surfaces are cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ocdata.calculations.result import Result
from ocdata.calculations.task import task_id
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.plan import Plan
from ocdata.dispatch.local import run_locally
from ocdata.dispatch.workflow_files import write_workflows
from ocdata.errors import OcdataError
from ocdata.progress import Progress, silent
from ocdata.structures.bulks import Bulk, find_bulk, shipped_bulks
from ocdata.structures.own_bulks import make_bulk


@dataclass
class BulkReport:
    relaxed: dict[str, float] = field(default_factory=dict)  # id -> its new volume over its old
    dropped: dict[str, str] = field(default_factory=dict)  # id -> why
    waiting: int = 0  # for the queue


def relax_bulks(
    plan: Plan,
    ids: Sequence[str] = (),
    queue: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> BulkReport:
    """Relax the bulks named, or all the campaign's own. Each takes its original's place, or is dropped.

    With `queue`, the calculations become workflow files, and a later call takes in what has finished.
    """
    own, mark = OwnStructures(plan.campaign), f", relaxed at {plan.level.id}"
    table, dropped = own.bulks(), own.dropped()
    if not ids and not len(table):
        raise OcdataError(
            f"{plan.campaign.path} has no bulks of its own, and the shipped ones are relaxed already. "
            "Run `ocdata bulks add` or `ocdata bulks fetch` first, or name shipped bulks by id."
        )
    chosen = [find_bulk(name, [table, shipped_bulks()]) for name in ids]
    chosen = chosen or [bulk for bulk in table if bulk.id not in dropped]
    bulks = {task_id(f"bulk-{bulk.key}", "relax"): bulk for bulk in chosen if not bulk.source.endswith(mark)}
    plan.campaign.create()
    plan.request(plan.task(key, "relax", "bulk", bulk.atoms) for key, bulk in bulks.items())
    if queue:
        write_workflows(plan)
    else:
        run_locally(plan, jobs=jobs, progress=progress, ids=bulks)

    report, survey, relaxed = BulkReport(), plan.store.survey(), []
    for key, bulk in bulks.items():
        if survey.is_finished(key) and (result := plan.store.load(key)):
            try:
                relaxed.append(_relaxed(bulk, result, mark))
                report.relaxed[bulk.id] = result.frames.atoms().get_volume() / bulk.atoms.get_volume()
            except OcdataError as error:
                report.dropped[bulk.id] = str(error)
        elif key in survey.failures:
            report.dropped[bulk.id] = survey.failures[key]
        else:
            report.waiting += 1
    own.save_bulks(relaxed, supersede=True, drop=report.dropped)
    return report


def _relaxed(bulk: Bulk, result: Result, mark: str) -> Bulk:
    if result.deviation or not result.converged:
        raise OcdataError(result.deviation or f"Its volume did not converge in {len(result.frames)} steps.")
    return make_bulk(result.frames.atoms(), bulk.id, bulk.source.partition(", relaxed at ")[0] + mark)
